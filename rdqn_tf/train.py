"""Trains a return-based DQN. The same command with the same --root_dir carries on."""

from __future__ import annotations

from rdqn_tf import command, quiet


def main() -> None:
    """Reads the flags and trains."""
    parser = command.Parser("train", __doc__)
    parser.add_gin_flags()
    parser.add_argument("--root_dir", metavar="DIR", help="by default a new folder under runs/")
    parser.add_argument("--seed", type=int, metavar="N")
    parser.add_argument(
        "--deterministic",
        action="store_const",
        const=True,
        help="use the seeded in-process replay, so that a seed repeats bit for bit",
    )
    parser.add_argument("--strategy", help="auto, cpu, gpu, mirrored or multi_worker")
    parser.add_argument("--cpu_replicas", type=int, metavar="N", help="mirror over logical CPUs")
    parser.add_argument("--actor_port", type=int, metavar="N", help="let remote actors collect")
    parser.add_argument("--actor_interface", metavar="NAME", help="where they connect (default lo)")
    flags = parser.parse_args()

    from rdqn_tf.training import gin_files

    statements = gin_files.read(flags.gin_file, command.bindings(flags))
    quiet.import_tensorflow()
    from rdqn_tf.training import session

    result = session.train(statements, flags.root_dir)
    if result is None:
        return
    folder, summary = result
    print(
        f"Final policy: {summary['eval_return']:.5g} over {summary['eval_protocol']}, after "
        f"{summary['env_steps']:,} steps in {summary['seconds']:.1f} s.\n"
        f"Evaluate:    {command.suggestion('rdqn_tf.evaluate', root_dir=folder.path)}\n"
        f"TensorBoard: {command.suggestion('tensorboard.main', logdir=folder.tensorboard)}"
    )


if __name__ == "__main__":
    command.run(main)
