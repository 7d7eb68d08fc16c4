"""Collects experience for a learner that was started with --actor_port and the same gin files."""

from __future__ import annotations

import re

from rdqn_tf.cli import command
from rdqn_tf.tf_compat import importing
from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import UsageError


def main() -> None:
    """Parses the flags and runs the actor."""
    parser = command.Parser("actor", __doc__)
    parser.add_gin_flags()
    parser.add_argument("--learner", required=True, metavar="HOST:PORT")
    parser.add_argument("--epsilon", type=float, help="a constant ε instead of the run's schedule")
    flags = parser.parse_args()
    is_address = re.fullmatch(r"\S+:\d+", flags.learner) is not None
    checks.require(is_address, "--learner", "HOST:PORT", flags.learner)

    from rdqn_tf.runs import run_directory

    statements = run_directory.read_statements(flags.gin_file, command.get_bindings(flags))
    importing.import_tensorflow(owns_process=True)
    from rdqn_tf.training import replay_factory

    if not replay_factory.has_reverb():
        raise UsageError("An actor needs Reverb, which needs Python 3.11 and Linux on x86-64.")
    from rdqn_tf.training.distributed import remote_actor

    step_count = remote_actor.run_actor(statements, flags.learner)
    print(f"The learner has finished. This actor took {step_count:,} steps.")
