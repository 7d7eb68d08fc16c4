"""Converts the defaults, summaries and checkpoints of earlier formats, as they are loaded."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rdqn_tf.config import gin_files
from rdqn_tf.config.compatibility import FORMAT_VERSION
from rdqn_tf.config.gin_files import Statement
from rdqn_tf.utils import system
from rdqn_tf.utils.variables import get_values, upgrade_weights

# The keys of format 2 that have other names now, by the key of their parent.
_RENAMED_KEYS = {
    "source": {"acting_state": "policy_state", "can_go_on": "is_resumable"},
    "evaluator": {
        "unscored_weights": "pending_weights",
        "unscored_longest_episode": "pending_longest_episode",
    },
    None: {"acting": "behavior_policy", "reporter": "metrics_logger"},
}


def get_format_defaults(first_format: int) -> list[Statement]:
    """Returns the defaults of `first_format` that differ from the current ones."""
    # Each file holds the defaults that the next format changed.
    versions = reversed(range(first_format, FORMAT_VERSION))
    paths = (Path(__file__).with_name(f"format_{version}.gin") for version in versions)
    statements = (statement for path in paths for statement in gin_files.read_file(path))
    return [dataclasses.replace(s, is_builtin=True, is_default=True) for s in statements]


def is_summary_outdated(
    summary: dict[str, Any], read_statements: Callable[[], list[Statement]]
) -> bool:
    """Returns whether format 1 left this summary in place while the run was being extended."""
    if summary.get("format_version") != 1:
        return False
    return bool(summary["env_steps"] < gin_files.get_literal(read_statements(), "Run.steps"))


def migrate_state(state: dict[str, Any]) -> dict[str, Any]:
    """Returns a checkpoint's state in the current layout. `complete_migration` does the rest."""
    if "counters" in state:
        state = _convert_format_1(state)
    if "largest_rewards" not in state["replay"]:
        state = _convert_format_2(state)
    for parent_key, new_keys in _RENAMED_KEYS.items():
        parent = state[parent_key] if parent_key else state
        for key in new_keys.keys() & parent.keys():
            parent[new_keys[key]] = parent.pop(key)
    return state


def complete_migration(state: dict[str, Any], variables: Mapping[str, Sequence[Any]]) -> None:
    """Converts in place what needs the built network or the environment's code.

    Args:
        state: A result of `migrate_state`.
        variables: The learner's variables, by group.
    """
    groups, evaluator = state["learner"]["variables"], state["evaluator"]
    groups.setdefault("generators", get_values(variables["generators"]))
    for parent, key in (
        *((groups, "online"), (groups, "target"), (state["behavior_policy"], "weights")),
        *((evaluator, "best_weights"), (evaluator, "pending_weights")),
    ):
        parent[key] = upgrade_weights(variables["online"], parent[key])
    source = state["source"]
    if pickled_envs := source.pop("pickled_envs", None):
        from rdqn_tf.runs.snapshot_migration import convert_snapshot

        source["envs"] = convert_snapshot(pickled_envs, source["episodes"])


def _convert_format_2(state: dict[str, Any]) -> dict[str, Any]:
    """Format 2 pickled complete environments, and gave every reward its full weight."""
    source = {"python": system.FIRST_PYTHON_VERSION, "pending_states": []} | state["source"]
    is_readable = source["python"] == system.PYTHON_VERSION
    source |= {"pickled_envs": source.get("envs") if is_readable else None, "envs": None}
    replay = state["replay"]
    replay |= {"outlier_weights": np.ones(len(replay["keys"])), "largest_rewards": [math.inf] * 2}
    evaluator: dict[str, Any] = {"unscored_weights": [], "unscored_longest_episode": 0}
    evaluator |= {"longest_episode": 0, "is_endless": False} | state["evaluator"]
    return state | {"source": source, "evaluator": evaluator}


def _convert_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept all variables in one list, and the hooks' state among the loop's counters."""
    counters, values, replay = state["counters"], state["learner"], dict(state["experience"])
    *policy_weights, progress = state["acting"]
    weight_count = len(policy_weights)
    variables = {
        "online": values[:weight_count],
        "target": values[weight_count : 2 * weight_count],
        "optimizer": values[2 * weight_count : -1],
        "counter": values[-1:],
    }
    episode_count, return_sum, length_sum = state["logs"]["unreported"]
    sums = {
        "return/train": [return_sum, episode_count],
        "episode/length": [length_sum, episode_count],
    }
    return {
        "learner": {
            "variables": variables,
            "loss": counters["loss_since_log"],
            "errors": replay.pop("errors"),
            "random": state["random"],
        },
        "acting": {"weights": policy_weights, "progress": progress},
        "source": _convert_format_1_source(state["source"]),
        "replay": replay,
        "logs": {"sizes": state["logs"]["sizes"], "episodes": None},
        "reporter": {
            "step": counters["logged_step"],
            "updates": counters["logged_updates"],
            "sums": sums if episode_count else {},
            "recent": state["logs"]["recent"],
        },
        "evaluator": {
            "step": counters["evaluated_step"],
            "best_return": counters["best_return"],
            "best_weights": state["best_weights"],
        },
        "clock": {"seconds": counters["seconds"]},
    }


def _convert_format_1_source(source: dict[str, Any]) -> dict[str, Any]:
    if "pending" not in source:  # Remote actors collected.
        return source
    return source | {
        "episodes": {key: source[key] for key in ("observation", "ended", "returns", "lengths")},
        "global_random": None,
        "acting_state": [],
        "can_go_on": source["envs"] is not None,
    }
