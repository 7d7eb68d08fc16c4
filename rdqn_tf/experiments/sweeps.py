"""Trains every combination of tasks, rules, hyperparameter values and seeds, resumably."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rdqn_tf.config import differences, gin_files
from rdqn_tf.config.differences import Settings
from rdqn_tf.config.gin_files import Statement
from rdqn_tf.experiments.jobs import Job
from rdqn_tf.experiments.pool import WorkerPool
from rdqn_tf.runs import env_changes, migrations, run_directory
from rdqn_tf.runs.sweep_directory import (
    FAILURE_FILE,
    SWEEP_MANIFEST,
    get_seed_directory,
    read_sweep_manifest,
    read_sweep_variants,
)
from rdqn_tf.utils import checks, files
from rdqn_tf.utils.errors import UsageError
from rdqn_tf.utils.progress import ProgressBar

MAX_RUNS = 100_000
_MAX_DIRECTORY_NAME_LENGTH = 80
_ALLOW_ENV_CHANGES = "Run.allow_env_changes"
# A sweep's runs are reproducible, open no port, and delete their checkpoints when they finish.
_SWEEP_BINDINGS = "Run.deterministic = True\nRun.keep_checkpoints = False"


class AxisEntry(NamedTuple):
    """A task or a rule of a sweep.

    Attributes:
        name: Its label and directory name.
        statements: The gin statements that select it.
        is_env_only: It selects an environment without hyperparameters, and so overrides the
            environment of `Grid.files`.
    """

    name: str
    statements: Sequence[Statement]
    is_env_only: bool = False


class Variant(NamedTuple):
    """One configuration of a sweep, which is trained on several seeds.

    Attributes:
        path: The parent of its run directories, relative to the sweep's root.
        task: The task's label.
        rule: The rule's label.
        axes: The gin value of each key in `Grid.axes`.
        statements: The complete configuration, except `Run.seed`.
    """

    path: str
    task: str
    rule: str
    axes: dict[str, str]
    statements: list[Statement]


@dataclasses.dataclass(frozen=True)
class Grid:
    """The specification of a sweep.

    Attributes:
        files: Gin files for every run, read after the task's file and before the rule's.
        bindings: Gin bindings for every run, read after all the files.
        tasks: Names in `gin/tasks/`, "paper/NAME", paths or Gymnasium ids. If it is empty, `files`
            or `bindings` select the task.
        rules: Names in `gin/rules/`, or paths. If it is empty, the other files select the rule.
        axes: Hyperparameter values, such as "RDQNAgent.lambda_=[0.5, 0.9]".
        seeds: The seeds of every variant.
    """

    files: Sequence[str] = ()
    bindings: Sequence[str | Statement] = ()
    tasks: Sequence[str | AxisEntry] = ()
    rules: Sequence[str | AxisEntry] = ()
    axes: Sequence[str] = ()
    seeds: Sequence[int] = range(10)

    def list_variants(self, first_format: int = run_directory.FORMAT_VERSION) -> list[Variant]:
        """Reads the gin files, and returns every combination of task, rule and axis values.

        Args:
            first_format: The format version that created the sweep, whose defaults apply.

        Raises:
            UsageError: There are over `MAX_RUNS` runs, two variants have the same path, or a later
                statement overrides the task or the rule that labels a variant.
        """
        axes = dict(map(gin_files.parse_alternatives, self.axes))
        shape = (max(len(self.tasks), 1), max(len(self.rules), 1), *map(len, axes.values()))
        run_count = math.prod(shape) * len(self.seeds)
        checks.require(run_count <= MAX_RUNS, "A sweep", f"at most {MAX_RUNS:,} runs", run_count)
        variants = list(self._iterate_variants(axes, get_sweep_defaults(first_format)))
        for path, variant_count in collections.Counter(v.path for v in variants).items():
            if variant_count > 1:
                raise UsageError(
                    f"{variant_count} variants of the sweep would share the directory {path}. Give "
                    "each task and each rule a unique name."
                )
        return variants

    def _iterate_variants(
        self, axes: dict[str, list[str]], defaults: list[Statement]
    ) -> Iterator[Variant]:
        tasks = [_read_entry(task, "tasks") for task in self.tasks] or [AxisEntry("", [])]
        rules = [_read_entry(rule, "rules") for rule in self.rules] or [AxisEntry("", [])]
        file_statements = [s for name in self.files for s in gin_files.read_file(name)]
        binding_statements = [
            statement
            for binding in self.bindings
            for statement in (gin_files.parse(binding) if isinstance(binding, str) else [binding])
        ]
        value_combinations = itertools.product(*axes.values())
        for task, rule, values in itertools.product(tasks, rules, value_combinations):
            axis_values = dict(zip(axes, values, strict=True))
            axis_text = "\n".join(f"{key} = {value}" for key, value in axis_values.items())
            overrides = [*binding_statements, *gin_files.parse(axis_text)]
            overridden_keys = gin_files.get_bound_values(overrides)
            if "Run.seed" in overridden_keys:
                raise UsageError("A sweep sets Run.seed itself. Use --seeds and --first_seed.")
            if task.is_env_only:
                preset = [*file_statements, *task.statements]
            else:
                preset = [*task.statements, *file_statements]
            statements = [*defaults, *preset, *rule.statements, *overrides]
            # With a single task, --env may replace its environment, which then is the label.
            replaces_env = len(tasks) == 1 and "Task.env" in overridden_keys
            _check_not_overridden(task, "Task.env", preset if replaces_env else statements, axes)
            _check_not_overridden(rule, "RDQNAgent.rule", statements, axes)
            task_name = task.name or _infer_task_name(statements)
            rule_name = rule.name or _infer_rule_name(statements)
            names = [task_name, rule_name, *(f"{k}={v}" for k, v in axis_values.items())]
            path = "/".join(map(_sanitize_directory_name, names))
            task_label = _infer_task_name(statements) if replaces_env else task_name
            yield Variant(path, task_label, rule_name, axis_values, statements)


def get_sweep_defaults(first_format: int) -> list[Statement]:
    """Returns the statements that precede all others in a run of a sweep or a search."""
    format_defaults = migrations.get_format_defaults(first_format)
    return gin_files.parse(_SWEEP_BINDINGS) + gin_files.read_config(defaults=format_defaults)


def run_sweep(grid: Grid, root: Path, pool: WorkerPool, verbose: bool = True) -> int:
    """Validates every variant, and then trains the runs that have not finished.

    Args:
        grid: May add tasks, rules, axis values and seeds to those of an earlier call.
        root: The sweep's directory.
        pool: Runs the jobs.
        verbose: Shows a progress bar.

    Returns:
        The number of runs that failed.

    Raises:
        UsageError: A configuration is invalid, or differs from the one stored under `root`.
    """
    root = root.expanduser().absolute()
    manifest = read_sweep_manifest(root)
    if not manifest:
        files.check_empty_directory(root, "a sweep")
    first_format = run_directory.get_first_format(manifest)
    records = read_sweep_variants(root, missing_ok=True)
    variants = grid.list_variants(first_format)
    for variant in variants:
        if record := records.get(variant.path):
            settings = gin_files.get_bound_values(variant.statements)
            check_unchanged(root, record, first_format, settings)
    env_records = pool.check_configs(
        [Job(v.statements, builds_model=v.path not in records) for v in variants]
    )
    with files.lock_directory(root):
        # Another process may have added variants before this one acquired the lock.
        records = read_sweep_variants(root, missing_ok=True)
        for variant, env_record in zip(variants, env_records, strict=True):
            settings = gin_files.get_bound_values(variant.statements)
            if stored_record := records.get(variant.path, {}):
                check_unchanged(root, stored_record, first_format, settings, env_record)
            labels = {"task": variant.task, "rule": variant.rule, "axes": variant.axes}
            # The record of an earlier format gains the environment's fingerprint here.
            record = {**labels, "seeds": [], "settings": settings, **env_record, **stored_record}
            records[variant.path] = record | {"seeds": sorted({*record["seeds"], *grid.seeds})}
        run_directory.write_manifest(root / SWEEP_MANIFEST, first_format, variants=records)
        # The seed is the outer loop, so an interrupted sweep covers its variants evenly.
        jobs = [
            make_job(v.statements, root / v.path, seed) for seed in grid.seeds for v in variants
        ]
        return run_jobs(jobs, pool, verbose)


def make_job(statements: Sequence[Statement], parent_directory: Path, seed: int) -> Job:
    """Returns the job that trains one seed in a subdirectory of `parent_directory`."""
    directory = get_seed_directory(parent_directory, seed)
    return Job([*statements, *gin_files.parse(f"Run.seed = {seed}")], directory)


def run_jobs(jobs: Sequence[Job], pool: WorkerPool, verbose: bool = True) -> int:
    """Trains the unfinished jobs, and returns how many failed. A failure writes `FAILURE_FILE`."""
    pending = [job for job in jobs if job.directory and not _is_finished(job.directory)]
    done_count, failure_count = len(jobs) - len(pending), 0
    with contextlib.closing(ProgressBar(len(jobs), done_count, "runs", verbose)) as progress_bar:
        for job, result in pool.iterate_results(pending):
            assert job.directory
            if result.failure:
                job.directory.mkdir(parents=True, exist_ok=True)
                files.write_atomically(job.directory / FAILURE_FILE, result.failure + "\n")
                failure_count += 1
            done_count += 1
            progress_bar.update(done_count, f"{failure_count} failed" if failure_count else "")
    return failure_count


def check_unchanged(
    root: Path,
    record: dict[str, Any],
    first_format: int,
    settings: Settings,
    env_record: dict[str, Any] | None = None,
) -> None:
    """Raises `UsageError` if new runs would differ from the stored ones in more than the seed.

    Args:
        root: The directory of the sweep or the search.
        record: The manifest's entry for the stored runs.
        first_format: The format version that created `root`.
        settings: The gin values of the new runs, by key.
        env_record: `RunEnvs.describe` for the new runs. With None, only `settings` are compared.
    """
    format_defaults = gin_files.get_bound_values(migrations.get_format_defaults(first_format))
    stored = env_changes.strip_env_checksum(format_defaults | record["settings"], record)
    current = env_changes.strip_env_checksum(settings, record)
    allows_env_changes = current.pop(_ALLOW_ENV_CHANGES, None) == "True"
    stored.pop(_ALLOW_ENV_CHANGES, None)
    if env_record and "spaces" in record:
        stored, current = stored | record["spaces"], current | env_record["spaces"]
    heading = f"{root} holds runs with other settings:"
    differences.require_same(stored, current, heading, "Choose a new root_dir.")
    if env_record and not allows_env_changes:
        env_changes.require_same_env(root, record, env_record)


def is_gymnasium_id(name: str) -> bool:
    """Returns whether an entry of `Grid.tasks` is an environment id, not a preset or a file."""
    is_file = (
        name.endswith(".gin") or Path(name).is_file() or name in gin_files.list_presets("tasks")
    )
    return not is_file and re.search(r"-v\d+$|:|^[A-Z]", name) is not None


def _is_finished(directory: Path) -> bool:
    try:
        return run_directory.RunDirectory(directory).read_summary() is not None
    except UsageError:  # The summary is corrupt. The report lists the run as damaged.
        return True


def _read_entry(entry: str | AxisEntry, preset_directory: str) -> AxisEntry:
    if isinstance(entry, AxisEntry):
        return entry
    if preset_directory == "tasks" and is_gymnasium_id(entry):
        return AxisEntry(entry, gin_files.parse(f"Task.env = {entry!r}"), is_env_only=True)
    path = gin_files.locate_preset(entry, preset_directory)
    return AxisEntry(Path(path).stem, gin_files.read_file(path))


def _check_not_overridden(
    entry: AxisEntry, key: str, statements: Sequence[Statement], axes: Settings
) -> None:
    """Raises if `statements` override `entry`'s value of `key`, which would make its label wrong.

    That includes the references that the value depends on, unless the label shows them as `axes`.
    Overriding a plain number only tunes the entry, and is allowed.
    """
    final_statements = gin_files.get_final_statements(statements)
    for statement in gin_files.find_reachable(entry.statements, [key]):
        final = final_statements[statement.key]
        defines_label = statement.key == key or (statement.references and statement.key not in axes)
        if defines_label and not differences.are_equal(statement.value, final.value):
            raise UsageError(
                f"The sweep's entry '{entry.name}' sets {statement}, but {final.location} "
                f"overrides it with {final.value}. Remove one of the two."
            )


def _infer_task_name(statements: Sequence[Statement]) -> str:
    """Returns the stem of the file that binds `Task.env`, or else the bound value."""
    statement = gin_files.get_final_statements(statements).get("Task.env")
    if statement is None:
        return "task"
    return Path(statement.source).stem if statement.is_from_file else statement.value.strip("'")


def _infer_rule_name(statements: Sequence[Statement]) -> str:
    return gin_files.get_bound_values(statements)["RDQNAgent.rule"].strip("@()")


def _sanitize_directory_name(name: str) -> str:
    return re.sub(r"[^\w.=,+-]+|^\.", "_", name)[:_MAX_DIRECTORY_NAME_LENGTH]
