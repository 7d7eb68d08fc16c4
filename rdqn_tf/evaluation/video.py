"""Renders one episode of a policy to a window or a video file."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import imageio_ffmpeg
import numpy as np

from rdqn_tf.envs.window import Window
from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import UsageError

if TYPE_CHECKING:
    from rdqn_tf.evaluation.episode_runner import EpisodeRunner
    from rdqn_tf.evaluation.result import EvaluationResult

_DEFAULT_FRAME_RATE = 15
_TARGET_FRAME_SIZE = 320  # A small frame is enlarged to at most this many pixels per side.
_ENCODER_OPTIONS: dict[str, dict[str, Any]] = {
    ".mp4": {"macro_block_size": 2, "quality": 7},
    # A palette for each frame lets the encoder stream, so memory does not grow with the episode.
    ".gif": {
        "codec": "gif",
        "pix_fmt_out": "pal8",
        "macro_block_size": 1,
        "quality": None,
        "output_params": [
            "-vf",
            "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1",
        ],
    },
}


def check_video_path(path: Path) -> None:
    """Raises a `UsageError` unless `path` is a writable .gif or .mp4 file."""
    checks.require(
        path.suffix.lower() in _ENCODER_OPTIONS, "--video", "a .gif or .mp4 file", str(path)
    )
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise UsageError(f"Cannot write --video={path}: expected a file in a writable directory.")


def show_episode(
    runner: EpisodeRunner, video_path: Path | None, shows_window: bool
) -> EvaluationResult:
    """Runs and renders one episode, and returns its result.

    Args:
        runner: Runs the policy in an environment with the render mode "rgb_array".
        video_path: The video file to write, or None.
        shows_window: Whether to display the frames in a window.
    """
    # Otherwise the runner would first render a discarded episode, to test whether episodes end.
    runner.step_cap.is_endless = True
    frame_sinks: list[Callable[[np.ndarray], Any]] = []
    with contextlib.ExitStack() as cleanup:

        def open_frame_sinks(first_frame: np.ndarray, frame_rate: float) -> None:
            if video_path:
                encoder = _open_encoder(video_path, first_frame, frame_rate)
                frame_sinks.append(cleanup.enter_context(encoder))
            if shows_window:
                window = Window(runner.envs.task.name, frame_rate)
                frame_sinks.append(cleanup.enter_context(contextlib.closing(window)).show)

        def render_frame() -> None:
            raw_frame, frame_rate = runner.envs.render()
            frame = _convert_frame(raw_frame)
            if not frame_sinks:
                open_frame_sinks(frame, frame_rate or _DEFAULT_FRAME_RATE)
            for write_frame in frame_sinks:
                write_frame(frame)

        return runner.run_episodes(1, render_frame)


def _convert_frame(frame: Any) -> np.ndarray:
    """Returns a result of `render` as an [H, W, 3] uint8 array, enlarged if it is small."""
    if not isinstance(frame, np.ndarray):
        raise UsageError(
            f"The environment's render() returned {type(frame).__name__}, not an array. It must "
            "support the render mode 'rgb_array'."
        )
    if frame.dtype.kind == "f":  # MinAtar's colors are in [0, 1].
        frame = frame * 255
    scale = max(_TARGET_FRAME_SIZE // max(frame.shape[:2]), 1)
    return np.ascontiguousarray(frame.repeat(scale, axis=0).repeat(scale, axis=1), np.uint8)


@contextlib.contextmanager
def _open_encoder(
    path: Path, first_frame: np.ndarray, frame_rate: float
) -> Iterator[Callable[[np.ndarray], Any]]:
    """Yields a function that encodes a frame. Only a complete video replaces an existing file."""
    suffix, frame_size = path.suffix.lower(), (first_frame.shape[1], first_frame.shape[0])
    options = {"fps": frame_rate, "ffmpeg_log_level": "error", **_ENCODER_OPTIONS[suffix]}
    with tempfile.TemporaryDirectory(dir=path.absolute().parent) as temporary_directory:
        partial_path = Path(temporary_directory) / f"video{suffix}"
        writer = imageio_ffmpeg.write_frames(str(partial_path), frame_size, **options)
        with contextlib.closing(writer):
            writer.send(None)
            yield writer.send
        partial_path.replace(path)
