"""Runs peer libraries in subprocesses, each in its own virtual environment under .venvs/."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from typing import Any

from tools import REPOSITORY_ROOT

_BASE_PACKAGES = ("torch==2.13.0", "stable-baselines3==2.9.2", "gymnasium==1.3.0", "pillow")
_ENV_PACKAGES = ("box2d==2.3.10", "bsuite==0.3.6", "highway-env==1.12.2", "minigrid==3.3.0")
_POPGYM = "popgym==1.0.7"
_PIP_ARGUMENTS = {
    "sb3": (*_BASE_PACKAGES, *_ENV_PACKAGES, "minatar==1.0.15", "ale-py", "opencv-python-headless"),
    "recurrent_ppo": (*_BASE_PACKAGES, "sb3-contrib==2.9.2", _POPGYM),
    # These environments require pygame-ce, which conflicts with the pygame that TF-Agents pins.
    "rdqn_tf": (
        *("-c", str(REPOSITORY_ROOT / "constraints.txt"), "-e", str(REPOSITORY_ROOT)),
        *_ENV_PACKAGES,
        _POPGYM,
    ),
    "sbx": (*_BASE_PACKAGES, "sbx-rl==0.28.0", "jax==0.10.2"),
    "pqn": ("rejax==0.1.3", "jax==0.4.38"),
}
_MODULE_NAMES = {"tf_agents": "stock_tf_agents", "pqn": "pqn"}


def ensure_venv(library: str) -> str:
    """Builds the virtual environment of `library` if necessary, and returns its interpreter.

    The library "rdqn_tf" is this project together with the third-party environments.
    """
    venv = REPOSITORY_ROOT / ".venvs" / library
    python, stamp_file = str(venv / "bin/python"), venv / "stamp"
    pip_arguments = _PIP_ARGUMENTS[library]
    if not stamp_file.exists() or stamp_file.read_text() != str(pip_arguments):
        print(f"Installing {library} into {venv}.", file=sys.stderr)
        # The pinned versions of JAX and Box2D have no wheel for a current Python.
        find_python = [str(REPOSITORY_ROOT / "tools/find_python"), "3.11"]
        base_python = subprocess.check_output(find_python, text=True).strip()
        subprocess.run([base_python, "-m", "venv", "--clear", venv], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *pip_arguments], check=True)
        stamp_file.write_text(str(pip_arguments))
    return python


def get_subprocess_environ() -> dict[str, str]:
    """Returns `os.environ` without the `XLA_FLAGS` that this process has set for TensorFlow."""
    return {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}


def run_peer(library: str, **job: Any) -> dict[str, float]:
    """Passes `job` as JSON to the module that runs `library`, and returns its measurements."""
    python = sys.executable if library == "tf_agents" else ensure_venv(library)
    module = f"{__package__}.{_MODULE_NAMES.get(library, 'baselines')}"
    process = subprocess.run(
        [python, "-m", module, json.dumps({"library": library, **job})],
        cwd=REPOSITORY_ROOT,
        env=get_subprocess_environ(),
        capture_output=True,
        text=True,
    )
    if process.returncode:
        sys.exit(process.stderr)
    return json.loads(process.stdout.splitlines()[-1])
