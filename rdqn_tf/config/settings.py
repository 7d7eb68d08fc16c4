"""The groups of settings that gin binds. `Task` and `RDQNAgent` have their own modules."""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import gin
import numpy as np

from rdqn_tf import networks
from rdqn_tf.agents import optimizers, schedules
from rdqn_tf.utils import checks
from rdqn_tf.utils.constraints import (
    FiniteFloat,
    Interval,
    PositiveFloat,
    Probability,
    Seed,
    check_fields,
)
from rdqn_tf.utils.errors import UsageError

MAX_STEPS = 10**12
_StepCount = Annotated[int, Interval(ge=1, le=MAX_STEPS)]
_EpisodeCount = Annotated[int, Interval(ge=1, le=100_000)]


class RandomStream(enum.IntEnum):
    """The independent random streams that are derived from `Run.seed`."""

    WEIGHTS = 0
    COLLECTION = 1
    REPLAY = 2
    BATCHES = 3
    EVALUATION = 4
    ENV_CONSTRUCTION = 5


def check_callbacks(callbacks: Sequence[Any]) -> None:
    """Raises unless each of `callbacks` can be called with one argument."""
    for callback in callbacks:
        checks.check_callable("Each callback", callback, 1, "lambda event: print(event.step)")


@gin.register
@dataclasses.dataclass(frozen=True)
class Run:
    """The length of a run, and its rates of collection, training, evaluation and checkpoints.

    Attributes:
        steps: The environment steps, summed over all instances.
        seed: Seeds the weights, the environments, exploration and sampling.
        deterministic: Uses the seeded in-process replay buffer, so that a run repeats bit for bit.
        schedule_steps: The steps that schedules and evaluation periods span. By default `steps`.
        network: Builds a Q-network from an observation space and a number of outputs.
        optimizer: Builds an optimizer from the variable that holds the run's completed fraction.
        num_envs: The number of environment instances that are stepped together.
        batch_size: The training timesteps in each gradient step.
        updates_per_step: The gradient steps for each environment step.
        updates_per_round: The maximum number of gradient steps in one compiled call.
        warmup_steps: The steps of uniformly random actions before the first gradient step.
        overlap: Collects with the previous round's weights while the learner trains.
        xla: Whether XLA compiles the train step. By default the network's size decides.
        evaluations: The number of evaluations, evenly spaced over `schedule_steps`.
        eval_episodes: The episodes of each evaluation during training.
        eval_epsilon: The probability of a random action in evaluations.
        final_episodes: The episodes of the final score. By default its interval's width decides.
        checkpoint_seconds: The interval between checkpoints.
        keep_checkpoints: Whether a finished run keeps its checkpoints, and so can be extended.
        init_from: A run directory whose weights initialize the network.
        stop_at_return: Ends the run at the first evaluation whose mean return reaches this.
        callbacks: Functions of an `Event`.
        allow_env_changes: Resumes even if the environment's code or data has changed.
    """

    steps: _StepCount = 100_000
    seed: Seed = 0
    deterministic: bool = False
    schedule_steps: _StepCount | None = None
    network: Callable[..., Any] = networks.q_network
    optimizer: Callable[..., Any] = optimizers.adam
    num_envs: Annotated[int, Interval(ge=1, le=1024)] = 8
    batch_size: Annotated[int, Interval(ge=1, le=65_536)] = 64
    updates_per_step: Annotated[float, Interval(gt=0, le=1024)] = 1.0
    updates_per_round: Annotated[int, Interval(ge=1, le=4096)] = 128
    warmup_steps: Annotated[int, Interval(ge=0, le=MAX_STEPS)] = 1_000
    overlap: bool = True
    xla: bool | None = None
    evaluations: Annotated[int, Interval(ge=0, le=100_000)] = 10
    eval_episodes: _EpisodeCount = 10
    eval_epsilon: Probability = 0.0
    final_episodes: _EpisodeCount | None = None
    checkpoint_seconds: PositiveFloat = 30.0
    keep_checkpoints: bool = True
    init_from: str | None = None
    stop_at_return: FiniteFloat | None = None
    callbacks: Sequence[Callable[[Any], Any]] = ()
    allow_env_changes: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        checks.check_callable("Run.network", self.network, 2, "@q_network")
        checks.check_callable("Run.optimizer", self.optimizer, 1, "@adam")
        is_path = isinstance(self.init_from, str | None)
        checks.require(is_path, "Run.init_from", "a run directory in quotes", self.init_from)
        if self.stop_at_return is not None and self.evaluations < 2:
            raise UsageError(
                "Run.stop_at_return has no effect unless Run.evaluations is 2 or more, and it is "
                f"{self.evaluations}."
            )
        is_list = isinstance(self.callbacks, list | tuple)
        checks.require(is_list, "Run.callbacks", "a list of functions", self.callbacks)
        check_callbacks(self.callbacks)

    @property
    def schedule_length(self) -> int:
        """The steps that schedules and periods are fractions of. Extending a run keeps it."""
        return self.schedule_steps or self.steps

    def get_period(self, event_count: int) -> int:
        """Returns the steps between events that occur `event_count` times in `schedule_length`."""
        return math.ceil(self.schedule_length / event_count) if event_count else MAX_STEPS

    def get_seed_sequence(self, stream: RandomStream, *subkeys: int) -> np.random.SeedSequence:
        """Returns a seed sequence that is independent of every other stream, subkey and seed."""
        return np.random.SeedSequence(self.seed, spawn_key=(stream, *subkeys))

    def get_seed(self, stream: RandomStream) -> int:
        """Returns an integer seed of `stream`, for a library that takes no `SeedSequence`."""
        return int(self.get_seed_sequence(stream).generate_state(1)[0])

    def get_progress_fraction(self, step: int) -> float:
        """Returns the fraction of `schedule_length` that `step` has completed, at most 1."""
        return min(step / self.schedule_length, 1.0)


@gin.register
@dataclasses.dataclass(frozen=True)
class Actors:
    """Collection by remote actor processes.

    Attributes:
        port: Receives experience from actors on this port, instead of collecting locally.
        interface: The only network interface through which the port can be reached.
        patience: The timeout, in seconds, after which a learner or an actor stops waiting.
    """

    port: Annotated[int, Interval(ge=1, le=65_535)] | None = None
    interface: str = "lo"
    patience: PositiveFloat = 60.0

    def __post_init__(self) -> None:
        check_fields(self)
        if self.port is None and self.interface != "lo":
            raise UsageError("Actors.interface has no effect without Actors.port.")


@gin.register
@dataclasses.dataclass(frozen=True)
class Replay:
    """The replay buffer, which stores overlapping sequences of timesteps.

    Attributes:
        capacity: The maximum number of training timesteps. The oldest are evicted first.
        segment_length: The training timesteps in a sequence: 16, or fewer with short rounds.
        burn_in: The timesteps before those, which only warm up a recurrent network's state.
        priority_exponent: α of prioritized replay. At 0, sequences are sampled uniformly.
        importance_exponent: β of prioritized replay. By default it rises from 0.4 to 1.
    """

    capacity: _StepCount = 100_000
    segment_length: Annotated[int, Interval(ge=1, le=4096)] | None = None
    burn_in: Annotated[int, Interval(ge=0, le=4096)] = 0
    priority_exponent: Probability = 0.0
    importance_exponent: schedules.Scalar | None = None

    def __post_init__(self) -> None:
        check_fields(self)
        if self.importance_exponent is not None:
            name = "Replay.importance_exponent"
            schedules.check_scalar(name, self.importance_exponent, checks.check_number, high=1)
            if not self.priority_exponent:
                raise UsageError(f"{name} has no effect while Replay.priority_exponent is 0.")


@gin.register
@dataclasses.dataclass(frozen=True)
class Devices:
    """The `tf.distribute` strategy.

    Attributes:
        strategy: "auto" uses one GPU if one is visible, and otherwise the CPU.
        cpu_replicas: Splits the CPU into this many logical devices, and mirrors over them.
    """

    strategy: Literal["auto", "cpu", "gpu", "mirrored", "multi_worker"] = "auto"
    cpu_replicas: Annotated[int, Interval(ge=1, le=64)] | None = None

    def __post_init__(self) -> None:
        check_fields(self)
        if self.cpu_replicas is not None and self.strategy in ("cpu", "gpu"):
            raise UsageError(
                f"Devices.cpu_replicas has no effect with Devices.strategy = '{self.strategy}'."
            )
