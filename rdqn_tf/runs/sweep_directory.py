"""The files of a sweep directory: its manifest, and a run directory for each seed."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rdqn_tf.runs.run_directory import read_manifest
from rdqn_tf.utils.errors import UsageError

SWEEP_MANIFEST = "sweep.json"
FAILURE_FILE = "failure.txt"  # Holds the error of a failed run.


def get_seed_directory(variant_directory: Path, seed: int) -> Path:
    """Returns the run directory of one seed of a variant."""
    return variant_directory / f"seed_{seed}"


def read_sweep_manifest(root: Path) -> dict[str, Any] | None:
    """Returns the manifest, or None if `root` is not a sweep directory."""
    manifest = read_manifest(root / SWEEP_MANIFEST)
    return manifest if manifest and isinstance(manifest.get("variants"), dict) else None


def read_sweep_variants(root: Path, missing_ok: bool = False) -> dict[str, Any]:
    """Returns each variant's task, rule, axes, seeds and settings, by its relative path."""
    manifest = read_sweep_manifest(root)
    if not manifest and not missing_ok:
        raise UsageError(f"{root} is not a sweep: it has no {SWEEP_MANIFEST} that a sweep wrote.")
    return manifest["variants"] if manifest else {}
