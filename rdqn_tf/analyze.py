"""The entry point of `python -m rdqn_tf.analyze`."""

from rdqn_tf.cli.analyze import main
from rdqn_tf.cli.command import run_command

if __name__ == "__main__":
    run_command(main)
