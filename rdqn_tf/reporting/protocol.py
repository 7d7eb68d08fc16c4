"""Describes the experimental protocol of the runs on one task."""

from __future__ import annotations

from collections.abc import Sequence

from rdqn_tf.config import gin_files
from rdqn_tf.reporting.results import FinishedRun


def describe_protocol(runs: Sequence[FinishedRun]) -> dict[str, str]:
    """Returns descriptions of the environment, training length and evaluation, by heading."""
    evaluation_groups: dict[tuple[str, str, bool], list[FinishedRun]] = {}
    for run in runs:
        key = (
            run.settings.get("Run.eval_epsilon", "0.0"),
            run.settings.get("Task.eval_kwargs", "None"),
            run.summary["eval_capped_episodes"] is None,
        )
        evaluation_groups.setdefault(key, []).append(run)
    return {
        "Environment": "; or ".join(dict.fromkeys(run.summary["env"] for run in runs)),
        "Training length": f"{_format_range([run.summary['env_steps'] for run in runs])} steps",
        "Final evaluation": "; or ".join(
            _describe_evaluation(group, epsilon, eval_kwargs)
            for (epsilon, eval_kwargs, _), group in evaluation_groups.items()
        ),
    }


def format_shared_settings(runs: Sequence[FinishedRun]) -> str:
    """Returns the gin bindings that all runs share, except for the seed."""
    return "\n".join(
        f"{key} = {value}"
        for key, value in runs[0].settings.items()
        if key != "Run.seed" and all(run.settings.get(key) == value for run in runs)
    )


def _describe_evaluation(runs: Sequence[FinishedRun], epsilon: str, eval_kwargs: str) -> str:
    """Returns a phrase such as "30 to 40 greedy episodes, 0 to 2 of them capped at 2,000 steps".

    Args:
        runs: Runs with the same evaluation settings.
        epsilon: The gin source text of `Run.eval_epsilon`.
        eval_kwargs: The gin source text of `Task.eval_kwargs`.
    """
    episode_counts = [run.summary["eval_episodes"] for run in runs]
    noun = "episodes" if max(episode_counts) > 1 else "episode"
    noun = f"{noun} at ε = {epsilon}" if gin_files.parse_value(epsilon) else f"greedy {noun}"
    phrases = [f"{_format_range(episode_counts)} {noun}"]
    if isinstance(kwargs := gin_files.parse_value(eval_kwargs), dict):
        phrases += [f"{name}={value!r}" for name, value in kwargs.items()]
    elif kwargs:  # A reference to a configurable.
        phrases.append(f"eval_kwargs={eval_kwargs}")
    capped_counts = [run.summary["eval_capped_episodes"] for run in runs]
    lengths = [length for run in runs for length in run.summary["eval_capped_lengths"]]
    if any(capped_counts) or lengths:
        subject = "each" if None in capped_counts else f"{_format_range(capped_counts)} of them"
        limit = f" at {_format_range(lengths)} steps" if lengths else ""
        phrases.append(f"{subject} capped{limit}")
    return ", ".join(phrases)


def _format_range(values: Sequence[int]) -> str:
    """Returns "MIN to MAX", or one number if all values are equal."""
    return " to ".join(f"{value:,}" for value in sorted({min(values), max(values)}))
