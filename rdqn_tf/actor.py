"""Collects experience for a learner that was started with --actor_port and the same gin files."""

from __future__ import annotations

import re

from rdqn_tf.support import checks, command, quiet


def main() -> None:
    """Reads the flags and collects."""
    parser = command.Parser("actor", __doc__)
    parser.add_gin_flags()
    parser.add_argument("--learner", required=True, metavar="HOST:PORT")
    parser.add_argument("--epsilon", type=float, help="a fixed ε in place of the run's schedule")
    flags = parser.parse_args()
    is_address = re.fullmatch(r"\S+:\d+", flags.learner) is not None
    checks.require(is_address, "--learner", "HOST:PORT", flags.learner)

    from rdqn_tf.storage import folder

    statements = folder.read_statements(flags.gin_file, command.bindings(flags))
    quiet.import_tensorflow(owns_process=True)
    from rdqn_tf.training import stores

    if not stores.has_reverb():
        raise checks.UsageError(
            "An actor needs Reverb, which needs Python 3.11 and Linux on x86-64."
        )
    from rdqn_tf.distributed import remote_actor

    steps = remote_actor.serve(statements, flags.learner)
    print(f"The learner has finished. This actor took {steps:,} steps.")


if __name__ == "__main__":
    command.run(main)
