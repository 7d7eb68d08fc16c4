"""A round of training as one compiled function: all its targets, and then its gradient steps.

A large round has several chunks. Their targets do not depend on the gradient steps, so TensorFlow
computes those of later chunks on a second core while it trains on the first.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rdqn_tf.agents.agent import TrainingExamples
from rdqn_tf.agents.sequence_batch import SequenceBatch
from rdqn_tf.networks.scaling import UpdateStage
from rdqn_tf.tf_compat import functions, import_order, placement
from rdqn_tf.training import batches
from rdqn_tf.training.model import Model
from rdqn_tf.utils.stderr import suppress_stderr


class RoundResult(NamedTuple):
    """The outputs of a round.

    Attributes:
        update_count: The gradient steps of the whole run so far.
        loss_sum: The sum of the losses of this round's gradient steps.
        td_errors: Each sequence's mean |TD error| afterwards. Empty without prioritized replay.
        weights: The online network's weights afterwards, followed by the target network's.
    """

    update_count: int
    loss_sum: Any
    td_errors: np.ndarray
    weights: list[np.ndarray]


class CompiledTrainStep:
    """Traces and compiles a round when it is constructed.

    Attributes:
        graph: The graph of a round.
        noop_inputs: The inputs of a round with no gradient step.
        xla: Whether XLA compiles it.
    """

    def __init__(self, model: Model) -> None:
        plan, run = model.plan, model.config.run
        self._model, self._agent, self._strategy = model, model.agent, model.strategy
        self._sequence_spec, self._chunk_count = plan.sequence_spec, plan.chunk_count
        self._index_shape = (plan.chunk_count, plan.chunk_size, plan.example_count)
        sequences = np.zeros(plan.sample_size, plan.sequence_spec.dtype)
        self.noop_inputs = self.make_inputs(sequences, 1.0, np.zeros(self._index_shape), 0, 0.0)
        specs = functions.get_specs(self.noop_inputs)
        with model.device_scope():
            self._range_function = functions.CompiledFunction(self._update_inlier_ranges, specs)
        if self._strategy.num_replicas_in_sync > 1:
            self.xla = False  # XLA cannot span the all-reduce inside the optimizer.
            concrete_function = functions.trace_function(self._run_round, specs)
            self.graph = concrete_function.graph
            self._execute = lambda x: tf.nest.map_structure(np.array, concrete_function(*x))
        else:
            self.xla = self._should_use_xla() if run.xla is None else run.xla
            compiles_round = self.xla and plan.chunk_count == 1
            with model.device_scope():
                function = functions.CompiledFunction(self._run_round, specs, compiles_round)
            if self.xla:
                function.share_executable()
            self.graph, self._execute = function.graph, function.run
            with suppress_stderr():  # This compiles it, which prints a notice.
                self.run(functions.convert_to_tensors(self.noop_inputs))

        if run.deterministic and not self.xla:
            import_order.check_onednn_selected()

    def shuffle_minibatch_indices(
        self, sequences: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Returns [chunks, gradient steps, batch] indices into the examples of each chunk."""
        examples_per_sequence = (
            1 if self._sequence_spec.state_specs else self._sequence_spec.training_length
        )
        available_count = len(sequences) // self._chunk_count * examples_per_sequence
        used_count = math.prod(self._index_shape[1:])
        indices = [rng.permutation(available_count)[:used_count] for _ in range(self._chunk_count)]
        return np.reshape(indices, self._index_shape)

    def make_inputs(
        self,
        sequences: np.ndarray,
        importance: Any,
        indices: np.ndarray,
        update_count: int,
        progress: float,
        finds_outliers: bool = False,
    ) -> list[Any]:
        """Returns the arrays that `run` takes as tensors.

        Args:
            sequences: [N] records from the replay buffer.
            importance: Their loss weights, as a scalar or [N].
            indices: A result of `shuffle_minibatch_indices`.
            update_count: The number of its leading minibatches to train on.
            progress: The completed fraction of the run.
            finds_outliers: Whether the round first updates the observations' inlier ranges.
        """
        scalars = [np.int32(update_count), np.bool_(finds_outliers), np.float32(progress)]
        importance = np.full(len(sequences), importance, np.float32)
        columns = batches.split_columns(self._sequence_spec, sequences)
        return [*scalars, indices.astype(np.int32), importance, *columns]

    def run(self, inputs: list[tf.Tensor]) -> RoundResult:
        """Runs a round. It releases the GIL, so that another thread can collect meanwhile."""
        with self._model.device_scope():
            if inputs[1].numpy():
                self._range_function.run(inputs)
            update_count, loss_sum, td_errors, *weights = self._execute(inputs)
        return RoundResult(int(update_count), loss_sum, td_errors, list(map(np.asarray, weights)))

    def _run_round(
        self,
        update_count: tf.Tensor,
        finds_outliers: tf.Tensor,
        progress: tf.Tensor,
        indices: tf.Tensor,
        importance: tf.Tensor,
        *columns: Any,
    ) -> list[tf.Tensor]:
        agent = self._agent
        update_statistics, compute_targets, train_on_chunk = map(
            self._wrap_stage, (self._update_statistics, self._compute_targets, self._train_on_chunk)
        )
        update_statistics(progress, importance, columns)
        chunks: list[TrainingExamples] = []
        sequence_count = importance.shape[0] // self._chunk_count
        for start in range(0, importance.shape[0], sequence_count):
            tensors = [x[start : start + sequence_count] for x in (importance, *columns)]
            # One chunk at a time, so that the first is ready soon and then has a core to itself.
            with tf.control_dependencies([chunk.target for chunk in chunks[-1:]]):
                chunks.append(compute_targets(tensors[0], tensors[1:]))
        chunk_size = indices.shape[1]
        losses = [
            train_on_chunk(chunk, indices[i], tf.minimum(update_count - i * chunk_size, chunk_size))
            for i, chunk in enumerate(chunks)
        ]
        loss_sum = tf.add_n(losses)
        agent.advance_train_step(update_count)
        if self._model.config.replay.priority_exponent > 0:
            td_errors = tf.concat([*map(self._wrap_stage(self._compute_td_errors), chunks)], 0)
        else:
            td_errors = tf.zeros([0])
        counter = tf.identity(agent.train_step_counter)
        weights = map(tf.identity, [*agent.q_function.weights, *agent.target_q_function.weights])
        return [counter, loss_sum, td_errors, *weights]

    def _wrap_stage(self, function: Any) -> Any:
        """With several chunks, makes `function` a subgraph that is traced and compiled once."""
        if self._chunk_count == 1:
            return function
        return tf.function(function, jit_compile=self.xla, autograph=False)

    def _make_batch(self, columns: Any) -> SequenceBatch:
        observation_spec = self._model.observation_spec
        return batches.make_sequence_batch(self._sequence_spec, observation_spec, columns)

    def _update_statistics(self, progress: tf.Tensor, importance: tf.Tensor, columns: Any) -> None:
        self._agent.progress.assign(progress)
        batch = self._make_batch(columns)
        self._agent.update_normalizer_statistics(batch, importance, UpdateStage.STATISTICS)

    def _update_inlier_ranges(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        batch = self._make_batch(inputs[5:])
        self._agent.update_normalizer_statistics(batch, stages=UpdateStage.INLIER_RANGE)
        return []

    def _compute_targets(self, importance: tf.Tensor, columns: Any) -> TrainingExamples:
        return self._agent.compute_targets(self._make_batch(columns), importance)

    def _train_on_chunk(
        self, examples: TrainingExamples, indices: tf.Tensor, update_count: tf.Tensor
    ) -> tf.Tensor:
        """Trains on the first `update_count` minibatches, and returns the sum of their losses."""
        agent, strategy = self._agent, self._strategy
        # [gradient steps, replicas, examples of one replica]
        indices = tf.reshape(indices, (indices.shape[0], strategy.num_replicas_in_sync, -1))
        gatherable = (
            examples if self.xla else tf.nest.map_structure(placement.cast_for_gather, examples)
        )

        def train_replica(index: tf.Tensor) -> tf.Tensor:
            replica_id = tf.distribute.get_replica_context().replica_id_in_sync_group
            replica_indices = indices[index, replica_id]
            minibatch = tf.nest.map_structure(
                lambda x, original: tf.cast(tf.gather(x, replica_indices), original.dtype),
                gatherable,
                examples,
            )
            return agent.apply_gradient_step(minibatch).loss

        def loop_body(index: tf.Tensor, loss_sum: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            if self.xla:
                loss_sum += _make_zero_dependency(agent.optimizer.variables())
            loss = strategy.reduce("SUM", strategy.run(train_replica, (index,)), axis=None)
            return index + 1, loss_sum + loss

        _, loss_sum = tf.while_loop(
            lambda index, _: index < update_count, loop_body, (0, 0.0), parallel_iterations=1
        )
        return loss_sum

    def _compute_td_errors(self, examples: TrainingExamples) -> tf.Tensor:
        """Returns the mean |TD error| of each sequence, on the network's value scale."""
        error_sums, valid_counts = (
            tf.reduce_sum(tf.reshape(values, (-1, self._sequence_spec.training_length)), axis=1)
            for values in (tf.abs(self._agent.compute_td_errors(examples)), examples.valid)
        )
        mean_errors = tf.math.divide_no_nan(error_sums, valid_counts)
        return self._agent.q_function.normalize_values(mean_errors)

    def _should_use_xla(self) -> bool:
        if self._model.profile.has_unseeded_random_ops:
            return False
        weights = self._agent.q_function.network.trainable_variables
        # XLA's results do not depend on whether oneDNN is enabled, as a deterministic run needs.
        is_exact = self._model.config.run.deterministic and placement.is_dense(weights)
        # On a CPU, XLA is faster while a step is mostly overhead, and oneDNN beyond that.
        return self._model.device == "GPU" or is_exact or placement.is_small(weights)


def _make_zero_dependency(variables: Any) -> tf.Tensor:
    """Returns a zero that depends on the old values of `variables`.

    XLA then cannot update them in place, which it would do with scalar instead of vector code.
    """
    elements = [tf.reshape(x, [-1])[0] for x in variables if x.dtype == tf.float32 and x.shape.rank]
    return 0.0 * tf.add_n([tf.zeros(()), *elements])
