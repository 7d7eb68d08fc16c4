"""The behavior that a run keeps from the format version in which it started."""

from __future__ import annotations

import dataclasses
from typing import Annotated

import gin

from rdqn_tf.utils.constraints import Interval, check_fields

FORMAT_VERSION = 3


@gin.register
@dataclasses.dataclass(frozen=True)
class Compatibility:
    """The migration of an earlier run binds this, together with that format's defaults.

    Attributes:
        first_format: The format version in which the run started.
    """

    first_format: Annotated[int, Interval(ge=1, le=FORMAT_VERSION)] = FORMAT_VERSION

    def __post_init__(self) -> None:
        check_fields(self)

    @property
    def adapts_round_size(self) -> bool:
        """Whether the network's width and double Q-learning may shorten a round."""
        return self.first_format >= 2

    @property
    def allows_running_statistics(self) -> bool:
        """Whether a wrapper may normalize observations by running statistics."""
        return self.first_format < 2

    @property
    def requires_linear_output(self) -> bool:
        """Whether a network that ends in a bounded activation is rejected."""
        return self.first_format >= 3
