"""The hook that computes the training metrics, writes the logs and updates the progress bar."""

from __future__ import annotations

import collections
import statistics
import time
from typing import Any

from rdqn_tf.config.settings import Run
from rdqn_tf.envs.vector import Episode
from rdqn_tf.replay.buffer import ReplayBatch
from rdqn_tf.runs.info_names import name_info_metrics
from rdqn_tf.runs.logs import Logs
from rdqn_tf.training.hooks import TrainingHook, has_crossed_period
from rdqn_tf.training.loop import TrainingLoop
from rdqn_tf.utils.progress import ProgressBar

_LOG_POINT_COUNT = 100
_MAX_LOG_PERIOD = 10_000
_RECENT_EPISODE_COUNT = 20
_FINAL_FRACTION = 0.1


class MetricsLogger(TrainingHook):
    """Emits the training metrics about 100 times in a run, and logs every hook's metrics."""

    def __init__(self, loop: TrainingLoop, run: Run, logs: Logs) -> None:
        self._loop, self._run, self._logs = loop, run, logs
        self._period = min(run.get_period(_LOG_POINT_COUNT), _MAX_LOG_PERIOD)
        self._logged_step = self._logged_update_count = 0
        self._logged_time = time.monotonic()
        self._timed_step = 0  # The step at `_logged_time`, which differs after a resume.
        self._sums: dict[str, list[float]] = {}  # A sum and a count since the last log point.
        self._recent_returns = collections.deque[float](maxlen=_RECENT_EPISODE_COUNT)
        self.progress_bar: ProgressBar | None = None

    def on_episode(self, step: int, episode: Episode) -> None:
        info = self._logs.episodes.add(step, episode)
        self._recent_returns.append(episode.total_reward)
        self._add_sample("return/train", episode.total_reward)
        self._add_sample("episode/length", episode.length)
        for name, value in name_info_metrics("info", info).items():
            self._add_sample(name, value)

    def on_metrics(self, step: int, metrics: dict[str, float]) -> None:
        self._logs.write_scalars(step, metrics)

    def between_steps(self) -> None:
        if self.progress_bar:
            returns = self._recent_returns
            postfix = f"return {statistics.fmean(returns):.4g}" if returns else ""
            self.progress_bar.update(self._loop.source.step, postfix)

    def after_round(self, batch: ReplayBatch) -> None:
        step = self._loop.source.step
        # The last step is logged after the loop, when all its updates are complete.
        if step < self._run.steps and has_crossed_period(self._logged_step, step, self._period):
            diagnostics = self._loop.learner.compute_diagnostics(batch, step)
            age = step - float(batch.sequences["step"].mean())
            self.emit_metrics({**diagnostics, "replay/age": age})

    def emit_metrics(self, metrics: dict[str, float]) -> None:
        """Passes `metrics`, and those accumulated since the last log point, to every hook."""
        loop, step, now = self._loop, self._loop.source.step, time.monotonic()
        if self._logged_step == step:
            return
        metrics = metrics | {name: total / count for name, (total, count) in self._sums.items()}
        loss_sum, update_count = loop.learner.pop_loss()
        if update_count > self._logged_update_count:
            metrics["learning/loss"] = loss_sum / (update_count - self._logged_update_count)
        metrics["speed/steps_per_second"] = (step - self._timed_step) / (now - self._logged_time)
        metrics |= loop.source.get_metrics()
        self._sums, self._logged_time, self._timed_step = {}, now, step
        self._logged_step, self._logged_update_count = step, update_count
        loop.hooks.on_metrics(step, metrics)

    def compute_final_return(self) -> float | None:
        """Returns the mean return in the run's last tenth, or else of its last few episodes."""
        if not self._recent_returns:
            return None
        first_step = (1 - _FINAL_FRACTION) * self._loop.source.step
        returns = self._logs.episodes.read_returns_after(first_step)
        return statistics.fmean(returns or self._recent_returns)

    def get_state(self) -> dict[str, Any]:
        counters = {"step": self._logged_step, "updates": self._logged_update_count}
        return {**counters, "sums": self._sums, "recent": list(self._recent_returns)}

    def set_state(self, state: dict[str, Any]) -> None:
        self._logged_step, self._logged_update_count = state["step"], state["updates"]
        self._sums = state["sums"]
        self._recent_returns.extend(state["recent"])
        self._logged_time, self._timed_step = time.monotonic(), self._loop.source.step

    def _add_sample(self, name: str, value: float) -> None:
        total, count = self._sums.get(name, (0.0, 0))
        self._sums[name] = [total + value, count + 1]
