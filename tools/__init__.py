"""Development tools. Run one from the repository root, as `tools/python -m tools.PACKAGE.NAME`."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
RESULTS_DIRECTORY = REPOSITORY_ROOT / "docs/results"
FIGURES_DIRECTORY = REPOSITORY_ROOT / "docs/figures"
