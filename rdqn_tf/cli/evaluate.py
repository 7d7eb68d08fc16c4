"""Evaluates or renders the greedy policy of a finished or unfinished run."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rdqn_tf.cli import command
from rdqn_tf.tf_compat import importing

if TYPE_CHECKING:
    from rdqn_tf.config.gin_files import Statement
    from rdqn_tf.runs.run_directory import RunDirectory

_DEFAULT_EPISODE_COUNT = 50


def main() -> None:
    """Parses the flags and evaluates."""
    parser = command.Parser("evaluate", __doc__)
    parser.add_argument("--root_dir", required=True, metavar="DIR", help="the run directory")
    parser.add_argument(
        "--episodes",
        type=int,
        default=_DEFAULT_EPISODE_COUNT,
        help=f"default {_DEFAULT_EPISODE_COUNT}",
    )
    parser.add_argument("--best", action="store_true", help="the best policy, not the final one")
    parser.add_argument("--seed", dest="episode_seed", type=int, default=0, metavar="N")
    parser.add_binding_flags("Task.time_limit=1000")
    parser.add_argument(
        "--epsilon", dest="eval_epsilon", type=float, default=0.0, metavar="E", help="default 0"
    )
    parser.add_argument("--video", type=Path, metavar="FILE", help="an episode as .gif or .mp4")
    parser.add_argument("--render", action="store_true", help="an episode in a window")
    flags = parser.parse_args()

    from rdqn_tf.config import arguments
    from rdqn_tf.evaluation import video
    from rdqn_tf.runs.run_directory import RunDirectory

    arguments.check_evaluation(flags.episodes, flags.episode_seed, flags.eval_epsilon, prefix="--")
    changes = arguments.parse_gin_params(command.get_bindings(flags))
    directory = RunDirectory(flags.root_dir)
    directory.require_run()
    if flags.video:
        video.check_video_path(flags.video)
    importing.import_tensorflow(owns_process=True)
    _evaluate_run(directory, changes, flags)


def _evaluate_run(
    directory: RunDirectory, changes: Sequence[Statement], flags: argparse.Namespace
) -> None:
    from rdqn_tf.evaluation import video
    from rdqn_tf.evaluation.result import format_score
    from rdqn_tf.inference import loading
    from rdqn_tf.runs import episodes

    policy, step = loading.load_policy(directory, flags.best)
    export_name = "best_policy" if flags.best else "policy"
    source = export_name if step is None else f"checkpoint at step {step:,}"
    seed, epsilon = flags.episode_seed, flags.eval_epsilon
    if flags.video or flags.render:
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        with policy.open_runner(changes, 1, seed, epsilon, render=True) as runner:
            episode = video.show_episode(runner, flags.video, flags.render)
        location = f" in {flags.video}" if flags.video else ""
        cap = "".join(f", capped at {length:,} steps" for length in episode.capped_lengths)
        print(f"The episode shown{location} returned {episode.returns[0]:.5g}{cap}.")
    with policy.open_runner(changes, flags.episodes, seed, epsilon) as runner:
        result = runner.run_episodes(flags.episodes)
    training_range = None if changes else episodes.read_return_range(directory.episodes)
    score = format_score(result.returns.mean(), result.compute_interval(training_range))
    print(f"{result.task.name}, {source}: mean return {score} over {result.describe_protocol()}.")
    for name, value in result.compute_info_means().items():
        print(f"Mean {name}: {value:.5g}")
