"""The entry point of `python -m rdqn_tf.export`."""

from rdqn_tf.cli.command import run_command
from rdqn_tf.cli.export import main

if __name__ == "__main__":
    run_command(main)
