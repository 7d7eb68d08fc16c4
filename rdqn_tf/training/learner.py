"""The learner, which runs each round of gradient steps on a background thread.

Weights are exchanged only at fixed points of the loop, so a run does not depend on timing.
"""

from __future__ import annotations

import concurrent.futures
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rdqn_tf.config.settings import RandomStream
from rdqn_tf.networks import inspection
from rdqn_tf.replay.buffer import ReplayBatch
from rdqn_tf.tf_compat.functions import convert_to_tensors
from rdqn_tf.training.diagnostics import Diagnostics
from rdqn_tf.training.distributed import strategies
from rdqn_tf.training.distributed.cluster import Cluster
from rdqn_tf.training.model import Model
from rdqn_tf.training.train_step import CompiledTrainStep, RoundResult
from rdqn_tf.utils.errors import RunError
from rdqn_tf.utils.variables import assign_values, get_values

# The observations' inlier ranges are updated in each of this many first rounds, and then at this
# period.
_OUTLIER_PERIOD = 16


class DivergenceError(RunError):
    """The loss or the weights are no longer finite."""

    def __init__(self, subject: str, step: int) -> None:
        super().__init__(
            f"{subject} NaN or infinite at step {step:,}: training diverged. Try a lower learning "
            "rate, @huber_loss or a shorter horizon."
        )


class Learner:
    """Trains the agent of a `Model`.

    Attributes:
        update_count: The gradient steps so far, including those of a pending round.
        variables: Every variable that training changes, by group.
        cluster: The other workers, under the `multi_worker` strategy.
    """

    def __init__(
        self, model: Model, train_step: CompiledTrainStep, diagnostics: Diagnostics
    ) -> None:
        agent, self._run = model.agent, model.config.run
        self.train_step, self._diagnostics, self._agent = train_step, diagnostics, agent
        self.variables: dict[str, list[tf.Variable]] = {
            "online": agent.q_function.weights,
            "target": agent.target_q_function.weights,
            "optimizer": list(agent.optimizer.variables()),
            "counter": [agent.train_step_counter],
            "generators": inspection.get_generator_states(agent.q_function.network),
        }
        self.cluster = None
        if strategies.is_cluster(model.strategy):
            self.cluster = Cluster(model.strategy, train_step.run, train_step.noop_inputs)
        self.update_count = self._completed_update_count = self._step = 0
        self._round_size = model.plan.round_size
        self._loss_sum, self._td_errors = 0.0, np.zeros(0)
        self._weights = self._target_weights = get_values(self.variables["online"])
        self._rng = np.random.default_rng(self._run.get_seed_sequence(RandomStream.BATCHES))
        self._executor = concurrent.futures.ThreadPoolExecutor(1, "learner")
        self._pending_round: concurrent.futures.Future[RoundResult] | None = None

    def start_round(
        self,
        batch: ReplayBatch,
        update_count: int,
        step: int,
        while_waiting: Callable[[Callable[[], bool]], None] = lambda _: None,
    ) -> list[np.ndarray]:
        """Starts `update_count` gradient steps on `batch`.

        Args:
            batch: `TrainingPlan.sample_size` sequences.
            update_count: At most `TrainingPlan.round_size`.
            step: The position in the run, for the schedules.
            while_waiting: May use the time until the previous round ends, as a hook's method does.

        Returns:
            The weights to act with: from before this round under `Run.overlap`, and otherwise from
            after it.
        """
        indices = self.train_step.shuffle_minibatch_indices(batch.sequences, self._rng)
        round_index = self.update_count // self._round_size
        finds_outliers = round_index < _OUTLIER_PERIOD or round_index % _OUTLIER_PERIOD == 0
        progress = self._run.get_progress_fraction(step)
        arrays = self.train_step.make_inputs(
            *batch, indices, update_count, progress, finds_outliers
        )
        run_round = self.cluster.lead_round if self.cluster else self.train_step.run
        self.update_count, self._step = self.update_count + update_count, step
        if not self._run.overlap:
            self._record_result(run_round(convert_to_tensors(arrays)))
            return self._weights
        # It is submitted before the previous round is awaited, so that the thread is never idle.
        next_round = self._executor.submit(run_round, convert_to_tensors(arrays))
        if previous_round := self._pending_round:
            while_waiting(lambda: not previous_round.done())
        self._wait_for_round()
        self._pending_round = next_round
        return self._weights

    def get_weights(self) -> list[np.ndarray]:
        """Returns the online network's weights, after any pending round."""
        self._wait_for_round()
        return self._require_finite(self._weights)

    def initialize_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Assigns both networks `weights`, whose normalizer statistics may have other scales."""
        for q_function in (self._agent.q_function, self._agent.target_q_function):
            assign_values(q_function.weights, weights)
            q_function.mark_statistics_provisional()
        self._weights = self._target_weights = get_values(self.variables["online"])

    def pop_td_errors(self) -> np.ndarray:
        """Returns the mean |TD error| of each sequence of the last round, once, as priorities."""
        self._wait_for_round()
        td_errors, self._td_errors = self._td_errors, np.zeros(0)
        return td_errors

    def pop_loss(self) -> tuple[float, int]:
        """Returns the sum of the losses since the last call, and the completed gradient steps.

        It excludes a pending round, so it is deterministic only directly after `start_round`.
        """
        loss_sum, self._loss_sum = self._loss_sum, 0.0
        return loss_sum, self._completed_update_count

    def compute_diagnostics(self, batch: ReplayBatch, step: int) -> dict[str, float]:
        """Returns the trace and target metrics of `batch`, under the last completed round."""
        weights = [*self._weights, *self._target_weights]
        progress = self._run.get_progress_fraction(step)
        return self._diagnostics.compute_metrics(weights, batch.sequences, progress)

    def get_state(self) -> dict[str, Any]:
        """Returns what a checkpoint stores, after any pending round."""
        self._wait_for_round()
        groups = self.variables.items()
        return {
            "variables": {name: self._require_finite(get_values(x)) for name, x in groups},
            "loss": self._loss_sum,
            "errors": self._td_errors,
            "random": self._rng.bit_generator.state,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Restores a result of `get_state`, and raises if its shapes differ."""
        values = state["variables"]
        for name, variables in self.variables.items():
            assign_values(variables, values[name])
        self.update_count = self._completed_update_count = int(values["counter"][0])
        self._weights, self._target_weights = values["online"], values["target"]
        self._loss_sum, self._td_errors = state["loss"], state["errors"]
        self._rng.bit_generator.state = state["random"]

    def join_cluster(self) -> None:
        """Copies the chief's variables to any other workers. Every worker must call it."""
        if self.cluster:
            self.cluster.broadcast_variables(tf.nest.flatten(self.variables))

    def release_cluster(self) -> None:
        """Lets any other workers exit."""
        if self.cluster:
            self._wait_for_round()
            self.cluster.release_followers()

    def close(self) -> None:
        """Waits for any pending round, and ends the thread."""
        self._executor.shutdown()

    def _wait_for_round(self) -> None:
        if self._pending_round is not None:
            future, self._pending_round = self._pending_round, None
            self._record_result(future.result())

    def _record_result(self, result: RoundResult) -> None:
        if not math.isfinite(result.loss_sum) or not np.isfinite(result.td_errors).all():
            raise DivergenceError("The loss is", self._step)
        self._loss_sum += float(result.loss_sum)
        online_count = len(self._weights)
        self._weights = result.weights[:online_count]
        self._target_weights = result.weights[online_count:]
        self._td_errors, self._completed_update_count = result.td_errors, result.update_count

    def _require_finite(self, values: list[np.ndarray]) -> list[np.ndarray]:
        if not all(np.isfinite(value).all() for value in values):
            raise DivergenceError("The weights are", self._step)
        return values
