"""Queries the CPU cores, GPUs and memory that are available to this process."""

from __future__ import annotations

import math
import os
import re
import subprocess
import sys
from collections.abc import Mapping

import proclimits
import psutil

from rdqn_tf.utils.errors import UsageError

# A pickle of code or of a random generator loads only on the Python version that wrote it.
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
FIRST_PYTHON_VERSION = "3.11"  # Assumed for a pickle that records no version.


def get_core_count() -> int:
    """Returns the usable cores, as limited by CPU affinity, a container's quota and Slurm."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits = [
        len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count(),
        math.ceil(proclimits.get_cpu_limit() or 0),
        _read_slurm_limit("CPUS_ON_NODE"),
        _read_slurm_limit("CPUS_PER_TASK"),
    ]
    return min(filter(None, limits), default=1)


def list_gpus() -> list[str]:
    """Returns the usable NVIDIA GPUs, as identifiers for `CUDA_VISIBLE_DEVICES`."""
    if (visible_devices := os.getenv("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in visible_devices.split(",") if name.strip() not in ("", "-1")]
    try:
        stdout = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    except OSError:
        return []
    return re.findall(r"^GPU (\d+):", stdout, re.MULTILINE)


def get_free_memory() -> int:
    """Returns the bytes that this process can still allocate, within any container's limit."""
    free_bytes = int(psutil.virtual_memory().available)
    if budget := proclimits.get_memory_budget():
        free_bytes = min(free_bytes, budget.available)
    return free_bytes


def require_memory(bytes_by_cause: Mapping[str, float]) -> None:
    """Raises a `UsageError` that names the largest cause if the total exceeds the free memory."""
    total_bytes, free_bytes = sum(bytes_by_cause.values()), get_free_memory()
    if total_bytes > free_bytes:
        cause = max(bytes_by_cause, key=bytes_by_cause.__getitem__)
        raise UsageError(
            f"This run needs about {total_bytes / 1e9:,.1f} GB of memory, and "
            f"{free_bytes / 1e9:,.1f} GB is free. {bytes_by_cause[cause] / 1e9:,.1f} GB of that is "
            f"for {cause}."
        )


def _read_slurm_limit(name: str) -> int:
    """Returns `$SLURM_<name>` or 0. Slurm sets it even on a cluster that does not enforce it."""
    value = os.getenv(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0
