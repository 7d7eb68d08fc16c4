"""`compare`, the Python interface to the command `sweep`."""

from __future__ import annotations

import contextlib
import os
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from rdqn_tf.config import arguments, bindings
from rdqn_tf.config.gin_files import Statement
from rdqn_tf.envs.task import EnvSource, get_source_name
from rdqn_tf.experiments import pool, sweeps
from rdqn_tf.reporting import html_report, results
from rdqn_tf.rules import Rule
from rdqn_tf.utils import checks, progress
from rdqn_tf.utils.errors import UsageError

PathLike = str | os.PathLike[str]


def compare(
    tasks: Sequence[EnvSource] | EnvSource = (),
    rules: Sequence[Rule | str] | Rule | str = (),
    *,
    seeds: int | Iterable[int] = 10,
    axes: Sequence[str] | str = (),
    network: Any = None,
    root_dir: PathLike | None = None,
    gin_files: Sequence[PathLike] | PathLike = (),
    gin_params: Sequence[str] | str = (),
    workers: int | None = None,
    scheduler: str | None = None,
    verbose: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Trains every combination of tasks, rules, hyperparameter values and seeds, in parallel.

    Args:
        tasks: Names in `gin/tasks/`, gin files, Gymnasium ids, environment factories or
            environments.
        rules: Names in `gin/rules/`, gin files or `Rule` objects.
        seeds: The number of seeds, starting at 0, or an iterable of seeds.
        axes: Hyperparameter values to sweep, such as "RDQNAgent.lambda_=[0.5, 0.9]".
        network: The Q-network, as in `learn`.
        root_dir: The directory for the runs and `report/index.html`. Repeating the call resumes
            from it. With None, a temporary directory is used and deleted.
        gin_files: Gin files for every run, read after the task's file and before the rule's.
        gin_params: Gin bindings for every run.
        workers: The number of worker processes, by default one per core.
        scheduler: The address of a Dask scheduler, whose workers replace the local ones.
        verbose: Whether to show a progress bar and the report's path.
        **settings: The keyword arguments of `learn`, except `seed`.

    Returns:
        A row for each run, as in the report's `runs.csv`. A failed or damaged run has no scores,
        and causes a `RuntimeWarning`.

    Raises:
        UsageError: A configuration is invalid, or differs from the one stored in `root_dir`.
    """
    grid = sweeps.Grid(
        [os.fspath(path) for path in arguments.to_list(gin_files)],
        [
            *bindings.get_caller_bindings(),
            *arguments.parse_gin_params(gin_params),
            *_require_picklable(arguments.bind_network(network) if network is not None else []),
            *arguments.bind_keywords(settings),
        ],
        [_make_task_entry(task) for task in arguments.to_list(tasks)],
        [_make_rule_entry(rule) for rule in arguments.to_list(rules)],
        arguments.to_list(axes),
        _resolve_seeds(seeds),
    )
    with contextlib.ExitStack() as cleanup:
        path = root_dir or cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rdqn_tf_"))
        root = Path(path).expanduser()
        with pool.WorkerPool(workers, scheduler) as worker_pool:
            sweeps.run_sweep(grid, root, worker_pool, verbose)
        variants = results.load_sweep(root)
        report_message = html_report.write_report(root, variants=variants) if root_dir else ""
    if verbose and report_message:
        progress.print_text(report_message)
    if reasons := [reason for variant in variants for reason in variant.failures.values()]:
        message = f"{len(reasons)} of the runs failed. The first error: {reasons[0]}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    for reason in (reason for variant in variants for reason in variant.damaged.values()):
        warnings.warn(f"A damaged run has no scores: {reason}", RuntimeWarning, stacklevel=2)
    return pd.DataFrame(results.tabulate_runs(variants))


def _make_task_entry(task: Any) -> str | sweeps.AxisEntry:
    task = os.fspath(task) if isinstance(task, os.PathLike) else task
    if isinstance(task, str) and not sweeps.is_gymnasium_id(task):
        return task
    statements = _require_picklable([*arguments.get_env_defaults(task), *arguments.bind_env(task)])
    return sweeps.AxisEntry(get_source_name(task), statements, is_env_only=True)


def _make_rule_entry(rule: Any) -> str | sweeps.AxisEntry:
    if isinstance(rule, str | os.PathLike):
        return os.fspath(rule)
    statements = _require_picklable(arguments.bind_rule(rule))
    return sweeps.AxisEntry(rule.name, statements)


def _require_picklable(statements: list[Statement]) -> list[Statement]:
    for payload in (statement.payload for statement in statements):
        if payload and payload.pickle_error:
            raise UsageError(
                f"The workers need a copy of {payload!r}, and it cannot be pickled: "
                f"{payload.pickle_error}. Pass a function that creates the unpicklable object."
            )
    return statements


def _resolve_seeds(seeds: Any) -> Sequence[int]:
    if not isinstance(seeds, Iterable):
        checks.check_integer("seeds", seeds, high=sweeps.MAX_RUNS)
        return range(seeds)
    unique_seeds = list(dict.fromkeys(seeds))
    checks.require(bool(unique_seeds), "seeds", "at least one seed", seeds)
    for seed in unique_seeds:
        checks.check_integer("Each seed", seed, low=0)
    return [int(seed) for seed in unique_seeds]
