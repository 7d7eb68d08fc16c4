"""Writes policy/ and best_policy/ from a run's last checkpoint, as after an interruption."""

from __future__ import annotations

from rdqn_tf.cli import command
from rdqn_tf.tf_compat import importing


def main() -> None:
    """Parses the flags and exports."""
    parser = command.Parser("export", __doc__)
    parser.add_argument("--root_dir", required=True, metavar="DIR", help="the run directory")
    flags = parser.parse_args()

    from rdqn_tf.runs.run_directory import RunDirectory

    directory = RunDirectory(flags.root_dir)
    directory.require_run()
    importing.import_tensorflow(owns_process=True)
    from rdqn_tf.inference import loading

    step = loading.export_checkpoint(directory)
    print(f"Wrote {directory.policy} and {directory.best_policy} from step {step:,}.")
