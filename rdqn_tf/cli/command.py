"""The flags and the error handling that the commands share. It imports no large library."""

from __future__ import annotations

import argparse
import errno
import io
import os
import shlex
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from rdqn_tf.config import shortcuts
from rdqn_tf.utils import checks
from rdqn_tf.utils.errors import ExplainedError, UsageError
from rdqn_tf.utils.signals import StopRequested

_REPEATABLE: dict[str, Any] = {"action": "append", "default": []}


class Parser(argparse.ArgumentParser):
    """An argument parser that raises `UsageError`, with a suggestion for a misspelled flag."""

    def __init__(self, command_name: str, description: str | None) -> None:
        program = f"python -m rdqn_tf.{command_name}"
        super().__init__(program, description=description, allow_abbrev=False)

    def add_gin_flags(self, steps: bool = True) -> None:
        """Adds `--gin_file`, `--gin_param`, `--env` and, if `steps` is true, `--steps`."""
        help_text = "repeatable; a later file takes precedence"
        self.add_argument("--gin_file", metavar="FILE", help=help_text, **_REPEATABLE)
        self.add_binding_flags("RDQNAgent.horizon=16")
        if steps:
            self.add_argument("--steps", type=int, metavar="N", help="environment steps")

    def add_list(self, flag: str, help_text: str) -> None:
        """Adds a flag that takes comma-separated names."""
        self.add_argument(
            flag, type=_split_names, action="extend", default=[], metavar="A,B", help=help_text
        )

    def add_grid_flags(self) -> None:
        """Adds `--rules` and `--axis`."""
        self.add_list("--rules", "names in gin/rules/, or paths")
        help_text = "a hyperparameter axis, such as 'RDQNAgent.lambda_=[0.5,0.9]'; repeatable"
        self.add_argument("--axis", metavar="KEY=[A,B]", help=help_text, **_REPEATABLE)

    def add_binding_flags(self, example: str) -> None:
        """Adds `--gin_param`, whose help shows `example`, and `--env`."""
        self.add_argument(
            "--gin_param",
            "--gin_bindings",
            metavar="BINDING",
            help=f"such as {example}; repeatable, and overrides the files",
            **_REPEATABLE,
        )
        self.add_argument("--env", metavar="ID", help="a Gymnasium id, or module:id")

    def add_pool_flags(self, seeds: int, first_seed: int) -> None:
        """Adds the flags of the commands that train many runs, with these defaults."""
        self.add_argument("--root_dir", type=Path, required=True, metavar="DIR")
        self.add_argument("--seeds", type=int, default=seeds, metavar="N", help=f"default {seeds}")
        self.add_argument(
            "--first_seed", type=int, default=first_seed, metavar="N", help=f"default {first_seed}"
        )
        self.add_argument("--workers", type=int, metavar="N", help="by default one for each core")
        self.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")

    def error(self, message: str) -> NoReturn:
        unknown_flags, hint = message.removeprefix("unrecognized arguments: "), ""
        if unknown_flags != message:
            flag = unknown_flags.split("=")[0]
            hint = checks.suggest_closest_name(flag, self._option_string_actions)
        raise UsageError(f"{message}.{hint or ' See --help.'}")


def get_bindings(flags: argparse.Namespace) -> list[str]:
    """Returns the `--gin_param` bindings, followed by those of the shortcut flags."""
    return [*flags.gin_param, *shortcuts.format_bindings(vars(flags))]


def get_seeds(flags: argparse.Namespace) -> range:
    """Returns the seeds that `--seeds` and `--first_seed` select."""
    checks.check_integer("--seeds", flags.seeds)
    checks.check_integer("--first_seed", flags.first_seed, low=0)
    return range(flags.first_seed, flags.first_seed + flags.seeds)


def format_command(module: str, **flags: Any) -> str:
    """Returns a shell-quoted command line that runs `module` on this interpreter."""
    python = os.getenv("RDQN_TF_PYTHON") or sys.executable
    arguments = (f"--{name}={shlex.quote(str(value))}" for name, value in flags.items())
    return " ".join([shlex.quote(python), "-m", module, *arguments])


def run_command(main: Callable[[], None]) -> None:
    """Calls `main`. Exits with 2 for a usage error, 1 for a failed run and 128 + n for signal n."""
    signal.signal(signal.SIGTERM, _raise_stop_requested)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A redirected stream may not encode "ε" or "λ".
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        main()
    except ExplainedError as error:
        _exit_with_message(f"Error: {error.message}", 2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt as interrupt:
        stop = interrupt if isinstance(interrupt, StopRequested) else StopRequested()
        _exit_with_message(stop.message, 128 + stop.signal_number)
    except Exception as error:
        if getattr(error, "errno", None) == errno.ENOSPC or os.strerror(errno.ENOSPC) in str(error):
            message = "Error: The disk is full. Free some space and run the same command again."
            _exit_with_message(message, 1)
        raise


def exit_on_interrupt() -> NoReturn:
    """Ends the process without cleanup, with the exit status of Ctrl-C."""
    os._exit(128 + signal.SIGINT)


def _raise_stop_requested(signal_number: int, _: Any) -> None:
    raise StopRequested(signal_number)


def _split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _exit_with_message(message: str, exit_status: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(exit_status)
