"""The hooks through which evaluation, logs, checkpoints and callbacks observe the training loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from rdqn_tf.envs.vector import Episode
from rdqn_tf.replay.buffer import ReplayBatch
from rdqn_tf.utils.signals import StopSignal


class EarlyStop(Exception):
    """A hook raises this to end the run as a finished run."""


class TrainingHook:
    """A subclass overrides the methods that it needs, and may raise to end training."""

    def on_episode(self, step: int, episode: Episode) -> None:
        """Is called when a training episode ends. The step is incomplete, so it must not raise."""

    def on_metrics(self, step: int, metrics: dict[str, float]) -> None:
        """Is called at each log point and after each evaluation."""

    def should_pause(self) -> bool:
        """Is polled after every environment step. True makes collection call `between_steps`."""
        return False

    def between_steps(self) -> None:
        """Is called at the start, and whenever collection pauses, which may depend on timing."""

    def before_round(self) -> None:
        """Is called when the data for a round has been collected."""

    def after_round(self, batch: ReplayBatch) -> None:
        """Is called when the learner has received `batch`. It may still be training on it."""

    def while_waiting(self, is_waiting: Callable[[], bool]) -> None:
        """May use the loop's idle time, for as long as `is_waiting` is true. It must not raise."""


class HookList(TrainingHook):
    """Forwards each call to several hooks, in order."""

    def __init__(self, hooks: Iterable[TrainingHook] = ()) -> None:
        self._hooks = list(hooks)

    def extend(self, hooks: Iterable[TrainingHook]) -> None:
        """Appends hooks."""
        self._hooks += hooks

    def on_episode(self, step: int, episode: Episode) -> None:
        for hook in self._hooks:
            hook.on_episode(step, episode)

    def on_metrics(self, step: int, metrics: dict[str, float]) -> None:
        for hook in self._hooks:
            hook.on_metrics(step, metrics)

    def should_pause(self) -> bool:
        return True in [hook.should_pause() for hook in self._hooks]  # Faster than `any`.

    def between_steps(self) -> None:
        for hook in self._hooks:
            hook.between_steps()

    def before_round(self) -> None:
        for hook in self._hooks:
            hook.before_round()

    def after_round(self, batch: ReplayBatch) -> None:
        for hook in self._hooks:
            hook.after_round(batch)

    def while_waiting(self, is_waiting: Callable[[], bool]) -> None:
        for hook in self._hooks:
            hook.while_waiting(is_waiting)


class StopHook(TrainingHook):
    """Raises `StopRequested` soon after Ctrl-C or SIGTERM."""

    def __init__(self, stop_signal: StopSignal) -> None:
        self._stop_signal = stop_signal

    def should_pause(self) -> bool:
        return self._stop_signal.is_set()

    def between_steps(self) -> None:
        self._stop_signal.raise_if_set()

    before_round = between_steps


def has_crossed_period(previous_step: int, step: int, period: int) -> bool:
    """Returns whether a multiple of `period` lies in (previous_step, step]."""
    return step // period > previous_step // period
