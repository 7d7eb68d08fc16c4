"""Trains a return-based DQN. The same command with the same --root_dir resumes the run."""

from __future__ import annotations

from rdqn_tf.cli import command
from rdqn_tf.tf_compat import importing
from rdqn_tf.utils.signals import StopSignal


def main() -> None:
    """Parses the flags and trains."""
    parser = command.Parser("train", __doc__)
    parser.add_gin_flags()
    parser.add_argument("--root_dir", metavar="DIR", help="by default a new directory under runs/")
    parser.add_argument("--seed", type=int, metavar="N")
    parser.add_argument(
        "--deterministic",
        action="store_const",
        const=True,
        help="use the seeded in-process replay buffer, so that a seed repeats bit for bit",
    )
    parser.add_argument("--init_from", metavar="DIR", help="start from this run's weights")
    parser.add_argument("--strategy", help="auto, cpu, gpu, mirrored or multi_worker")
    parser.add_argument("--cpu_replicas", type=int, metavar="N", help="mirror over logical CPUs")
    parser.add_argument("--actor_port", type=int, metavar="N", help="let remote actors collect")
    parser.add_argument("--actor_interface", metavar="NAME", help="where they connect (default lo)")
    flags = parser.parse_args()

    from rdqn_tf.runs import run_directory

    statements = run_directory.read_statements(
        flags.gin_file, command.get_bindings(flags), flags.root_dir
    )
    importing.import_tensorflow(owns_process=True)
    from rdqn_tf.training.session import Session
    from rdqn_tf.training.trainer import format_final_score

    stop_signal = StopSignal(on_second_interrupt=command.exit_on_interrupt)
    directory = Session(statements, flags.root_dir, stop_signal=stop_signal).train()
    if directory:
        tensorboard_command = command.format_command(
            "tensorboard.main", logdir=directory.tensorboard
        )
        print(
            f"{format_final_score(directory)}\n"
            f"Evaluate:    {command.format_command('rdqn_tf.evaluate', root_dir=directory.path)}\n"
            f"TensorBoard: {tensorboard_command}"
        )
