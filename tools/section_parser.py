"""The command line of a tool whose sections can be run separately."""

from __future__ import annotations

import argparse
from collections.abc import Collection


def make_section_parser(
    description: str | None, names: Collection[str], opt_in_names: Collection[str] = ()
) -> argparse.ArgumentParser:
    """Returns a parser with the positional argument `sections`.

    Args:
        description: The text of `--help`.
        names: The valid sections. They all run by default, except `opt_in_names`.
        opt_in_names: The sections that run only when the command line names them.
    """

    def parse_section(name: str) -> str:
        if name not in names:
            raise argparse.ArgumentTypeError(f"expected one of {', '.join(names)}, got '{name}'")
        return name

    exceptions = f" except {', '.join(opt_in_names)}" if opt_in_names else ""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "sections",
        nargs="*",
        type=parse_section,
        default=[name for name in names if name not in opt_in_names],
        help=f"any of {', '.join(names)}; by default all{exceptions}",
    )
    return parser
