"""The batch source of online training, which collects into a replay buffer before each round."""

from __future__ import annotations

import dataclasses

import numpy as np

from rdqn_tf.collection.behavior_policy import BehaviorPolicy
from rdqn_tf.collection.collector import ExperienceSource
from rdqn_tf.envs.vector import Episode
from rdqn_tf.replay.buffer import ReplayBatch, ReplayBuffer
from rdqn_tf.training.hooks import HookList
from rdqn_tf.training.learner import Learner
from rdqn_tf.training.plan import TrainingPlan


@dataclasses.dataclass
class OnlineBatchSource:
    """A `BatchSource` that keeps the ratio `Run.updates_per_step`, and its collector's sink."""

    plan: TrainingPlan
    collector: ExperienceSource
    replay_buffer: ReplayBuffer
    behavior_policy: BehaviorPolicy
    hooks: HookList

    @property
    def step(self) -> int:
        """The environment steps so far."""
        return self.collector.step_count

    def prepare_round(self, update_count: int) -> int:
        end_step, round_size = self.plan.get_next_round(update_count)
        self.hooks.between_steps()
        while self.step < end_step:
            self.collector.collect(end_step, self, self.hooks.should_pause)
            self.hooks.between_steps()
        return round_size

    def sample(self, learner: Learner) -> ReplayBatch:
        if self.replay_buffer.is_prioritized:
            self.replay_buffer.update_priorities(learner.pop_td_errors())
        progress = self.plan.run.get_progress_fraction(self.step)
        return self.replay_buffer.sample(self.plan.sample_size, progress)

    def set_weights(self, weights: list[np.ndarray], update_count: int) -> None:
        self.behavior_policy.load(weights, self.plan.run.get_progress_fraction(self.step))
        self.collector.publish_weights(update_count)

    def get_metrics(self) -> dict[str, float]:
        size = self.replay_buffer.storage.get_size() * self.plan.sequence_spec.training_length
        return {**self.collector.get_metrics(), "replay/size": size}

    def add_sequences(self, sequences: np.ndarray) -> None:
        self.replay_buffer.add(sequences)

    def add_episode(self, step: int, episode: Episode) -> None:
        self.hooks.on_episode(step, episode)
