"""Shows a progress bar in a terminal or a notebook, and prints plain lines elsewhere."""

from __future__ import annotations

import sys
import threading
import time

from tqdm import tqdm

_LINE_INTERVAL_SECONDS = 5.0
_BAR_FORMAT = (
    "{percentage:3.0f}%|{bar}| {n:,}/{total:,}, {rate_noinv_fmt}, {remaining} left{postfix}"
)
_LINE_FORMAT = _BAR_FORMAT.replace("|{bar}|", "")


class _ThreadlessTqdm(tqdm):
    """Starts no monitor thread, and avoids tqdm's default lock, which leaks a semaphore."""

    monitor_interval = 0
    _lock = threading.RLock()


def print_text(text: str) -> None:
    """Prints `text`, and escapes each character that standard output cannot encode."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _is_in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


class ProgressBar:
    """Shows the completed count, the rate and the remaining time.

    Args:
        total: The count at completion.
        initial_count: The count at the start, which is above 0 in a resumed run.
        unit: The plural name of what is counted, such as "steps".
        verbose: If false, nothing is printed.
    """

    def __init__(self, total: int, initial_count: int, unit: str, verbose: bool = True) -> None:
        self._total, self._unit, self._verbose = total, f" {unit}", verbose
        self._initial_count = self._completed_count = initial_count
        self._postfix = ""
        self._start_time = self._last_print_time = time.monotonic()
        self._bar = None
        if verbose and (sys.stdout.isatty() or _is_in_notebook()):
            self._bar = _ThreadlessTqdm(
                total=total,
                initial=initial_count,
                unit=self._unit,
                unit_scale=True,
                bar_format=_BAR_FORMAT,
                file=sys.stdout,
                dynamic_ncols=sys.stdout.isatty(),
                ncols=100,
                miniters=0,
            )

    def update(self, completed_count: int, postfix: str = "") -> None:
        """Sets the cumulative count, and the text that follows the bar."""
        self._completed_count, self._postfix = min(completed_count, self._total), postfix
        if self._bar is not None:
            self._bar.set_postfix_str(postfix, refresh=False)
            self._bar.update(self._completed_count - self._bar.n)
        elif time.monotonic() - self._last_print_time >= _LINE_INTERVAL_SECONDS:
            self._print_line()

    def close(self) -> None:
        """Prints the final state."""
        if self._bar is not None:
            self._bar.close()
        elif self._completed_count > self._initial_count:
            self._print_line()

    def _print_line(self) -> None:
        self._last_print_time = time.monotonic()
        if self._verbose:
            line = tqdm.format_meter(
                self._completed_count,
                self._total,
                self._last_print_time - self._start_time,
                unit=self._unit,
                unit_scale=True,
                bar_format=_LINE_FORMAT,
                postfix=self._postfix,
                initial=self._initial_count,
            )
            print(line, flush=True)
