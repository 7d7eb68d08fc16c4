"""The hook that calls the user's callbacks."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rdqn_tf.inference.policy import Policy
from rdqn_tf.training.hooks import EarlyStop, TrainingHook

EVAL_RETURN = "return/eval"


@dataclasses.dataclass(frozen=True)
class Event:
    """The argument of a callback, at each log point and after each evaluation.

    Attributes:
        step: The environment steps so far.
        metrics: The scalars that were just logged, by their TensorBoard tags.
        policy: The greedy policy at this step.
    """

    step: int
    metrics: dict[str, float]
    policy: Policy


Callback = Callable[[Event], Any]


class CallbackHook(TrainingHook):
    """Calls every callback with each set of metrics, and ends the run if one returned True.

    Attributes:
        is_in_callback: Whether a callback is running, or has raised.
    """

    def __init__(self, callbacks: Sequence[Callback], get_policy: Callable[[], Policy]) -> None:
        self._callbacks, self._get_policy = callbacks, get_policy
        self.is_in_callback = False

    def on_metrics(self, step: int, metrics: dict[str, float]) -> None:
        if not self._callbacks:
            return
        policy = self._get_policy()
        self.is_in_callback = True
        results = [callback(Event(step, dict(metrics), policy)) for callback in self._callbacks]
        self.is_in_callback = False
        if any(result is True or result is np.True_ for result in results):
            raise EarlyStop


def stop_at_return(threshold: float) -> Callback:
    """Returns a callback that ends the run when an evaluation's mean return reaches `threshold`."""
    return lambda event: event.metrics.get(EVAL_RETURN, -np.inf) >= threshold
