"""The training loop: Algorithm 1 of Meng et al. 2018, one round of gradient steps at a time."""

from __future__ import annotations

import dataclasses
from typing import Protocol

import numpy as np

from rdqn_tf.replay.buffer import ReplayBatch
from rdqn_tf.training.hooks import HookList
from rdqn_tf.training.learner import Learner


class BatchSource(Protocol):
    """Supplies the training batches, from environments or from fixed data."""

    @property
    def step(self) -> int:
        """The position in the run, which schedules, logs and evaluations are timed by."""

    def prepare_round(self, update_count: int) -> int:
        """Gathers the data that the next round needs, after `update_count` gradient steps.

        Returns:
            The number of gradient steps in that round, or 0 if the run is over.
        """

    def sample(self, learner: Learner) -> ReplayBatch:
        """Returns the sequences of one round. It may read the learner's last TD errors."""

    def set_weights(self, weights: list[np.ndarray], update_count: int) -> None:
        """Receives the online network's weights, for a source that acts with them."""

    def get_metrics(self) -> dict[str, float]:
        """Returns scalars to log."""


@dataclasses.dataclass
class TrainingLoop:
    """Runs rounds until the source has no more. Evaluation, logs and checkpoints are hooks."""

    source: BatchSource
    learner: Learner
    hooks: HookList = dataclasses.field(default_factory=HookList)

    def run(self) -> None:
        """Trains to the end, unless a hook raises `EarlyStop` or `StopRequested`."""
        source, learner, hooks = self.source, self.learner, self.hooks
        while round_size := source.prepare_round(learner.update_count):
            hooks.before_round()
            batch = source.sample(learner)
            weights = learner.start_round(batch, round_size, source.step, hooks.while_waiting)
            source.set_weights(weights, learner.update_count)
            hooks.after_round(batch)
