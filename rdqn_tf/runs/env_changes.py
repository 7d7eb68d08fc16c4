"""Prevents the results of two different environments from sharing a directory."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rdqn_tf.config import gin_files
from rdqn_tf.config.gin_files import Statement
from rdqn_tf.config.objects import PythonObject
from rdqn_tf.envs import contents
from rdqn_tf.envs.fingerprint import EnvFingerprint
from rdqn_tf.envs.task import Task
from rdqn_tf.utils.errors import UsageError

_ENV_KEYS = ("Task.env", PythonObject.get_macro_name("Task.env"))


def require_same_env(path: Path, stored: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    """Raises if two results of `RunEnvs.describe` differ, unless `stored` has no fingerprint."""
    if "env_fingerprint" not in stored:
        return
    changes = EnvFingerprint(**current["env_fingerprint"]).list_changes(stored["env_fingerprint"])
    if changes:
        raise UsageError(
            f"{path} was trained on a different environment: {'; '.join(changes)}. Choose a new "
            "root_dir, or bind Run.allow_env_changes = True to resume regardless."
        )


def fingerprint_pickled_env(statements: Sequence[Statement]) -> dict[str, Any]:
    """Returns a record for a run of format 2, from its pickled environment if that loads."""
    statement = gin_files.get_final_statements(statements).get(_ENV_KEYS[1])
    try:
        env: Any = statement and copy.deepcopy(statement.payload)
    except UsageError:
        return {}
    digests = contents.compute_digests({"env": Task(env).get_sources()["env"]}) if env else {}
    return {"env_fingerprint": EnvFingerprint(digests).to_json()}


def strip_env_checksum(settings: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `settings` without the environment object's checksum, if `stored` has a fingerprint.

    That checksum also changes with a docstring, or with a counter that the environment reads.
    """
    keys = _ENV_KEYS if "env_fingerprint" in stored else ()
    return {k: re.sub(r", fingerprint \w+", "", v) if k in keys else v for k, v in settings.items()}
