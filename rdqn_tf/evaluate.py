"""The entry point of `python -m rdqn_tf.evaluate`."""

from rdqn_tf.cli.command import run_command
from rdqn_tf.cli.evaluate import main

if __name__ == "__main__":
    run_command(main)
