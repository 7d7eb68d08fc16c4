"""A trained greedy policy, on NumPy arrays."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any

import numpy as np

from rdqn_tf.collection.stepper import Stepper
from rdqn_tf.config import arguments, bindings, differences, gin_files
from rdqn_tf.config.gin_files import Statement
from rdqn_tf.envs.spec import BOUNDS_SUFFIX, ActionSpec, EnvSpec
from rdqn_tf.envs.task import EnvSource, Task
from rdqn_tf.envs.vector import VectorEnvAdapter, read_env_spec
from rdqn_tf.evaluation.episode_runner import EpisodeRunner, StepCap, open_evaluation_envs
from rdqn_tf.evaluation.result import EvaluationResult, format_cap_warning
from rdqn_tf.inference.inputs import InputConverter
from rdqn_tf.inference.saved_model import GreedyFunctions
from rdqn_tf.tf_compat.functions import InlineSession
from rdqn_tf.utils.errors import UsageError

# Opens evaluation environments, given a task, an episode count, a seed and the gin overrides.
EnvOpener = Callable[[Task, int, int, tuple[str, ...]], AbstractContextManager[VectorEnvAdapter]]


class GreedyNetwork:
    """Runs greedy functions with any weights, so that many policies share the same graphs."""

    def __init__(self, functions: GreedyFunctions) -> None:
        self.functions = functions
        self._wrapped_functions: dict[str, Callable[..., list[np.ndarray]]] = {}
        self._loaded_weights: Any = None
        self._lock = threading.Lock()

    def make_stepper(
        self, result_name: str, weights: Sequence[np.ndarray], env_count: int
    ) -> Stepper:
        """Returns a stepper that computes "action", "q_values" or "quantiles"."""

        def compute_step(*arrays: np.ndarray) -> list[np.ndarray]:
            with self._lock:
                if self._loaded_weights is not weights:
                    self._session.load(*weights)
                    self._loaded_weights = weights
                return self._get_function(result_name)(*arrays)

        return Stepper(compute_step, self.functions.state_specs, env_count)

    @cached_property
    def _session(self) -> InlineSession:
        return InlineSession(self.functions.weights)

    def _get_function(self, result_name: str) -> Callable[..., list[np.ndarray]]:
        """Returns a function on NumPy arrays, which is traced on first use."""
        if result_name not in self._wrapped_functions:
            specs = (self.functions.observation_spec, self.functions.state_specs)
            self._wrapped_functions[result_name] = self._session.wrap_batch_function(
                getattr(self.functions, result_name), *specs
            )
        return self._wrapped_functions[result_name]


@dataclasses.dataclass(frozen=True)
class TrainingEnvInfo:
    """Describes the environment that a policy was trained on.

    Attributes:
        statements: The run's gin configuration.
        spaces: The result of `EnvSpec.describe`, or None if the run did not store it.
        action_spec: The environment's actions and action masks.
        longest_episode: The length of the longest training episode.
        open_envs: Opens evaluation environments while the run is still training.
    """

    statements: Sequence[Statement]
    spaces: dict[str, str] | None
    action_spec: ActionSpec
    longest_episode: int = 0
    open_envs: EnvOpener | None = None


def check_spaces(expected: dict[str, str], actual: EnvSpec, heading: str) -> None:
    """Raises a `UsageError` that starts with `heading` if the spaces differ, except in bounds."""
    expected = {key: value for key, value in expected.items() if BOUNDS_SUFFIX not in key}
    differences.require_same(expected, actual.describe(bounds=False), heading)


def describe_spaces(statements: Sequence[Statement]) -> dict[str, str]:
    """Opens the environment of a configuration, and returns a description of its spaces."""
    with bindings.open_task(statements) as task:
        return read_env_spec(task).describe()


def _replaces_env(stored: Sequence[Statement], changes: Sequence[Statement]) -> bool:
    previous, current = (gin_files.get_resolved_values(x) for x in (stored, [*stored, *changes]))
    return previous.get("Task.env") != current.get("Task.env")


class Policy:
    """A trained greedy policy, from `run.policy` or `event.policy`.

    It takes observations as the environment returns them after `Task.wrappers`, frame stacking and
    last actions, and applies the observation normalization itself. Its weights are a snapshot, so
    further training does not change it.

    A recurrent policy keeps its state between calls of `policy(observation)`, until `reset`. The
    methods that take a batch evaluate each observation as the first of an episode.

    In the shapes, N is the batch size and A the number of actions.
    """

    def __init__(
        self, network: GreedyNetwork, weights: Sequence[np.ndarray], trained_on: TrainingEnvInfo
    ) -> None:
        self._network, self._weights, self._trained_on = network, weights, trained_on
        self._episode_stepper = network.make_stepper("action", weights, 1)
        self._input_converter = InputConverter(
            network.functions.observation_spec, trained_on.action_spec
        )

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        """Selects the greedy action for one observation, and advances any recurrent state.

        Args:
            observation: One finite observation, without a batch dimension.
            action_mask: The valid actions, in the environment's format. A policy that was trained
                with masks requires it, unless `observation` is a dict with the key "action_mask".

        Returns:
            An element of the action space, for `env.step`.

        Raises:
            UsageError: If the observation has the wrong shape or is not finite, or if the action
                mask is missing, unexpected or allows no action.
        """
        (action,) = self._episode_stepper(
            self._input_converter.convert(observation, action_mask, False)
        )
        action = self._trained_on.action_spec.codec.decode(action)
        return action.item() if isinstance(action, np.generic) else action

    def reset(self) -> None:
        """Resets the recurrent state, if there is one. Call it at the start of each episode."""
        self._episode_stepper.reset_state()

    def action(self, observations: Any, action_mask: Any = None) -> np.ndarray:
        """Selects the greedy action for each observation of a batch.

        Args:
            observations: [N, ...], or a dict or tuple of such arrays.
            action_mask: [N, ...] masks of the valid actions, if the policy was trained with masks.

        Returns:
            [N, ...] actions. A `Tuple` or `Dict` action is flattened to a vector of integers.
        """
        return self._run_batch("action", observations, action_mask)

    def q_values(self, observations: Any, action_mask: Any = None) -> np.ndarray:
        """Computes the Q-values of a batch.

        Args:
            observations: [N, ...], or a dict or tuple of such arrays.
            action_mask: [N, ...] masks of the valid actions, if the policy was trained with masks.

        Returns:
            [N, A] values in units of the environment's reward, with −∞ for invalid actions.
        """
        return self._run_batch("q_values", observations, action_mask)

    def quantiles(self, observations: Any, action_mask: Any = None) -> np.ndarray:
        """Computes the distribution of each action's return for a batch.

        Args:
            observations: [N, ...], or a dict or tuple of such arrays.
            action_mask: [N, ...] masks of the valid actions, if the policy was trained with masks.

        Returns:
            [N, A, K] quantiles, at the levels (i + ½) / K. Invalid actions are not masked.

        Raises:
            UsageError: If the policy was not trained with a quantile head.
        """
        if self._network.functions.quantiles is None:
            raise UsageError("This policy has no quantiles. Train with gin/quantiles.gin.")
        return self._run_batch("quantiles", observations, action_mask)

    def evaluate(
        self,
        task: EnvSource | None = None,
        episodes: int = 100,
        *,
        seed: int = 0,
        epsilon: float = 0.0,
        gin_params: Sequence[str] | str = (),
    ) -> np.ndarray:
        """Runs evaluation episodes, with the results of a plain loop over one environment.

        It issues a `RuntimeWarning` if the step cap of an environment without a time limit
        truncates an episode.

        Args:
            task: A Gymnasium id, an environment or a function that returns one. None means the
                training environment. The run's wrappers, frame stack and time limit apply to it.
            episodes: The number of episodes.
            seed: Episode i starts with `reset(seed=seed + i)`.
            epsilon: The probability of a uniformly random valid action at each timestep.
            gin_params: Overrides of the environment's bindings, such as "Task.time_limit = 1000".

        Returns:
            [episodes] undiscounted returns.

        Raises:
            UsageError: If an argument is invalid, or the spaces differ from those of training.
        """
        changes = [*arguments.bind_evaluation_env(task), *arguments.parse_gin_params(gin_params)]
        with self.open_runner(changes, episodes, seed, epsilon) as runner:
            result = runner.run_episodes(episodes)
        if result.capped_lengths:
            warnings.warn(format_cap_warning(result.describe_protocol()), RuntimeWarning, 2)
        return result.returns

    @contextlib.contextmanager
    def open_runner(
        self,
        changes: Sequence[Statement],
        episode_count: int,
        seed: int,
        epsilon: float,
        render: bool = False,
    ) -> Iterator[EpisodeRunner]:
        """Opens evaluation environments, and yields an `EpisodeRunner` of this policy in them.

        Args:
            changes: Gin statements that override the run's.
            episode_count: The number of episodes that will be run.
            seed: The seed of the first episode.
            epsilon: The probability of a uniformly random valid action at each timestep.
            render: Whether the environments must be able to render.
        """
        arguments.check_evaluation(episode_count, seed, epsilon)
        trained_on, spaces = self._trained_on, self._trained_on.spaces
        if changes and not spaces:  # It opens an environment, so no other may be open yet.
            spaces = describe_spaces(trained_on.statements)
        with bindings.open_task(trained_on.statements, changes) as task:
            if changes and task.allow_copies and _replaces_env(trained_on.statements, changes):
                # The stored probe result is for the training environment.
                task = dataclasses.replace(task, allow_copies=None)
            envs_context = (
                trained_on.open_envs(task, episode_count, seed, tuple(map(str, changes)))
                if trained_on.open_envs
                else open_evaluation_envs(task, episode_count, seed, render)
            )
            with envs_context as envs:
                bindings.check_effects(changes, bindings.get_operative_statements(changes, []))
                if spaces:
                    check_spaces(spaces, envs.spec, "The policy was trained on other spaces:")
                make_q_values = partial(self._network.make_stepper, "q_values", self._weights)
                step_cap = StepCap(task.eval_time_limit, trained_on.longest_episode)
                result = EvaluationResult(task, seed, epsilon)
                yield EpisodeRunner(envs, make_q_values, result, step_cap)

    def _run_batch(self, result_name: str, observations: Any, action_mask: Any) -> np.ndarray:
        arrays = self._input_converter.convert(observations, action_mask, is_batch=True)
        stepper = self._network.make_stepper(result_name, self._weights, len(arrays[0]))
        return np.array(stepper(arrays))
