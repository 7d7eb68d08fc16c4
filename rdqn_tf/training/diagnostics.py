"""Computes the trace and target metrics on a copy of the weights, while the learner trains."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rdqn_tf.agents import schedules
from rdqn_tf.agents.trace_metrics import compute_masked_std, compute_trace_metrics
from rdqn_tf.tf_compat import functions
from rdqn_tf.training import batches
from rdqn_tf.training.model import Model

# Limits on the leading sequences of a batch that the metrics are computed from.
_MAX_TIMESTEPS, _MAX_BYTES = 1024, 2**19


class Diagnostics:
    """A graph that runs in the calling thread."""

    def __init__(self, model: Model) -> None:
        agent, spec = model.agent, model.plan.sequence_spec
        max_count = min(_MAX_TIMESTEPS // spec.training_length, _MAX_BYTES // spec.dtype.itemsize)
        self._sequence_spec = spec
        self._sequence_count = min(max(max_count, 1), model.plan.sample_size)
        self._names: list[str] = []

        def compute_values(*columns: Any) -> list[tf.Tensor]:
            metrics = _compute_metrics(model, columns)
            self._names = list(metrics)
            return list(metrics.values())

        variables = [*agent.q_function.weights, *agent.target_q_function.weights, agent.progress]
        first_replicas = [model.strategy.experimental_local_results(x)[0] for x in variables]
        self._session = functions.InlineSession(first_replicas)
        columns = batches.split_columns(spec, np.zeros(self._sequence_count, spec.dtype))
        self._function = self._session.wrap_function(compute_values, functions.get_specs(columns))

    def compute_metrics(
        self, weights: Sequence[np.ndarray], sequences: np.ndarray, progress: float
    ) -> dict[str, float]:
        """Returns scalars by tag. `weights` are the online network's and then the target's."""
        self._session.load(*weights, np.float32(progress))
        columns = batches.split_columns(self._sequence_spec, sequences[: self._sequence_count])
        values = self._function(*map(np.ascontiguousarray, columns))
        return dict(zip(self._names, map(float, values), strict=True))


def _compute_metrics(model: Model, columns: Any) -> dict[str, tf.Tensor]:
    agent, batch_size = model.agent, model.config.run.batch_size
    batch = batches.make_sequence_batch(model.plan.sequence_spec, model.observation_spec, columns)
    steps = agent.compute_rule_inputs(batch)
    metrics = compute_trace_metrics(
        agent.rule, agent.horizon, steps, batch.discount, batch.boundary, batch_size
    )
    examples = agent.compute_targets(batch)
    targets, td_errors = agent.head.mean(examples.target), agent.compute_td_errors(examples)
    metrics["spread/target"] = compute_masked_std(targets, examples.valid)
    metrics["spread/td_error"] = compute_masked_std(td_errors, examples.valid)
    if isinstance(agent.lambda_, schedules.Schedule):
        metrics["learning/lambda"] = agent.lambda_.get_value(agent.progress)
    return metrics | agent.exploration.get_metrics(agent.progress)
