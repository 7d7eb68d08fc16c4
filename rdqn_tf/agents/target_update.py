"""The schedule of target network updates, and the round sizes that it permits."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from rdqn_tf.utils.constraints import PositiveFraction, PositiveInt, check_fields


@dataclasses.dataclass(frozen=True)
class TargetUpdateSchedule:
    """Every `period` gradient steps, target ← tau × online + (1 − tau) × target."""

    period: PositiveInt
    tau: PositiveFraction

    def __post_init__(self) -> None:
        check_fields(self, prefix="RDQNAgent.target_update_")

    @property
    def is_soft(self) -> bool:
        """Whether a target update is a Polyak average rather than a copy."""
        return self.tau < 1

    def count_updates_between(self, start_step: Any, end_step: Any) -> Any:
        """Returns the number of target updates after `start_step`, up to and with `end_step`."""
        return end_step // self.period - start_step // self.period

    def fit_round_size(self, max_size: int) -> int:
        """Returns a round size of at most `max_size` that divides `period` most evenly.

        Soft updates are applied at the end of each round, so they permit `max_size`.
        """
        if self.is_soft:
            return max_size
        return math.ceil(self.period / math.ceil(self.period / max_size))

    def get_next_round_size(self, train_step: int, max_size: int) -> int:
        """Returns the size of the round from `train_step`, which ends by the next hard update."""
        return max_size if self.is_soft else min(max_size, self.period - train_step % self.period)
