"""Detects whether an environment differs from the one that a stored run was trained on."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from rdqn_tf.utils import system

_MAX_LISTED_CHANGES = 5


@dataclasses.dataclass(frozen=True)
class EnvFingerprint:
    """The content and the behavior of an environment.

    Attributes:
        digests: A result of `contents.compute_digests`, without the objects that stepping changes.
        behavior: Weighted sums of the rewards and of the observations in a seeded rollout, or None
            if two new instances do not produce the same rollout.
        python: The version that computed `digests`, which are comparable only within it.
    """

    digests: dict[str, str]
    behavior: list[float] | None = None
    python: str = system.PYTHON_VERSION

    def drop_changed_digests(self, current_digests: Mapping[str, str]) -> EnvFingerprint:
        """Returns the fingerprint without the objects whose digest differs in `current_digests`."""
        return dataclasses.replace(
            self,
            digests={
                path: digest
                for path, digest in self.digests.items()
                if current_digests.get(path) == digest
            },
        )

    def list_changes(self, stored: Mapping[str, Any]) -> list[str]:
        """Returns a phrase for each difference from a stored result of `to_json`."""
        previous, changes = EnvFingerprint(**stored), []
        if previous.python == self.python:
            changed_paths = [
                path
                for path, digest in self.digests.items()
                if previous.digests.get(path, digest) != digest
            ]
            changes += [f"{path} has changed" for path in changed_paths[:_MAX_LISTED_CHANGES]]
        if (
            previous.behavior
            and self.behavior
            and not np.allclose(previous.behavior, self.behavior, rtol=1e-5, equal_nan=True)
        ):
            changes.append("the same seed and actions produce different rewards or observations")
        return changes

    def to_json(self) -> dict[str, Any]:
        """Returns the fingerprint as a JSON value."""
        return dataclasses.asdict(self)
