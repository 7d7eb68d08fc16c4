"""The episodes of an evaluation, and their reported statistics."""

from __future__ import annotations

import dataclasses
import statistics

import numpy as np

from rdqn_tf.envs.task import Task
from rdqn_tf.envs.vector import Episode
from rdqn_tf.evaluation.intervals import ReturnRange, compute_interval
from rdqn_tf.evaluation.value_errors import ValueErrors


@dataclasses.dataclass
class EvaluationResult:
    """Finished episodes, in the order of their seeds.

    Attributes:
        task: The environment that they ran in.
        seed: The seed of the first episode.
        seeds_every_episode: Whether episode i had the seed `seed + i`. Otherwise only the first
            episode was seeded.
        epsilon: The probability of a random action.
        capped_lengths: The length of each episode that was truncated at a step cap.
        value_errors: The errors of the Q-values against the returns, if they were requested.
    """

    task: Task
    seed: int = 0
    epsilon: float = 0.0
    episodes: list[Episode] = dataclasses.field(default_factory=list)
    capped_lengths: list[int] = dataclasses.field(default_factory=list)
    value_errors: ValueErrors | None = None
    seeds_every_episode: bool = True

    def clear(self) -> None:
        """Discards the episodes."""
        self.episodes.clear()
        self.capped_lengths.clear()
        if self.value_errors:
            self.value_errors.clear()

    @property
    def returns(self) -> np.ndarray:
        """The undiscounted return of each episode."""
        return np.array([episode.total_reward for episode in self.episodes])

    @property
    def step_count(self) -> int:
        """The total length of the episodes."""
        return sum(episode.length for episode in self.episodes)

    def compute_interval(self, training_range: ReturnRange | None = None) -> list[float] | None:
        """Returns the 95% interval of the mean return, as `intervals.compute_interval` does.

        Args:
            training_range: The minimum and maximum training return. It is ignored if evaluation
                used `Task.eval_kwargs` or capped an episode.
        """
        is_comparable = not self.task.eval_kwargs and not self.capped_lengths
        return compute_interval(self.returns, training_range if is_comparable else None)

    def compute_info_means(self) -> dict[str, float]:
        """Returns the mean of each scalar in the last `info`, over the episodes that have it."""
        infos = [episode.info for episode in self.episodes]
        names = dict.fromkeys(name for info in infos for name in info)
        return {
            name: statistics.fmean(info[name] for info in infos if name in info) for name in names
        }

    def describe_protocol(self) -> str:
        """Returns a phrase such as "30 greedy episodes, 2 of them capped at 2,000 steps"."""
        episode_count = len(self.episodes)
        noun = f"episode{'s' * (episode_count > 1)}"
        noun = f"{noun} at ε = {self.epsilon:g}" if self.epsilon else f"greedy {noun}"
        clauses = [f"{episode_count:,} {noun}"]
        clauses += [f"{name}={value!r}" for name, value in (self.task.eval_kwargs or {}).items()]
        if lengths := self.capped_lengths:
            caps = " to ".join(f"{length:,}" for length in sorted({min(lengths), max(lengths)}))
            clauses.append(f"{len(lengths):,} of them capped at {caps} steps")
        return ", ".join(clauses)


def format_score(mean: float, interval: list[float] | None) -> str:
    """Returns a score as the commands print it."""
    interval_text = f" (95% interval {interval[0]:.5g} to {interval[1]:.5g})" if interval else ""
    return f"{mean:.5g}{interval_text}"


def format_cap_warning(protocol: str) -> str:
    """Returns the warning for a score with capped episodes."""
    return (
        f"The score is over {protocol}, so it omits the remainder of those episodes. "
        "Task.eval_time_limit sets the cap."
    )
