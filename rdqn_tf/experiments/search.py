"""Hyperparameter search over gin bindings with Optuna, with several seeds per trial."""

from __future__ import annotations

import dataclasses
import importlib.util
import math
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rdqn_tf.config import gin_files
from rdqn_tf.experiments import sweeps
from rdqn_tf.experiments.jobs import Job
from rdqn_tf.experiments.pool import WorkerPool
from rdqn_tf.reporting import results
from rdqn_tf.runs import migrations, run_directory
from rdqn_tf.runs.sweep_directory import FAILURE_FILE, get_seed_directory
from rdqn_tf.utils import checks, files
from rdqn_tf.utils.errors import RunError, UsageError

OBJECTIVES = ("eval_return", "train_return", results.AREA_UNDER_CURVE)
_MANIFEST_FILE = "search.json"
_RANGE_PATTERN = re.compile(r"\s*([^=\s]+)\s*=\s*(uniform|log|int)\(([^,]+),([^,]+)\)\s*")


@dataclasses.dataclass(frozen=True)
class Search:
    """The specification of a hyperparameter search.

    Attributes:
        files: Gin files for every run.
        bindings: Gin bindings for every run.
        space: Each is "KEY=[a, b]", "KEY=uniform(a, b)", "KEY=log(a, b)" or "KEY=int(a, b)".
        trial_count: The total number of trials, including those of earlier calls.
        seeds: The seeds of each trial.
        objective: The column of a report's `runs.csv` whose mean over the seeds is maximized.
        first_format: The format version that created the search, whose defaults apply.
    """

    files: Sequence[str]
    bindings: Sequence[str]
    space: Sequence[str]
    trial_count: int
    seeds: range
    objective: str = "eval_return"
    first_format: int = run_directory.FORMAT_VERSION

    def make_statements(self, params: dict[str, Any]) -> list[gin_files.Statement]:
        """Returns the configuration of a trial with the hyperparameters `params`."""
        statements = gin_files.read_config(self.files, [*self.bindings, *_format_bindings(params)])
        defaults = sweeps.get_sweep_defaults(self.first_format)
        return defaults + [statement for statement in statements if not statement.is_default]


def run_search(search: Search, root: Path, pool: WorkerPool) -> Path:
    """Runs the remaining trials under `root`, and returns the path of the best trial's gin file.

    Raises:
        UsageError: A configuration is invalid, or differs from the one stored under `root`.
        RunError: Every trial failed.
    """
    if not importlib.util.find_spec("optuna"):
        raise checks.make_missing_extra_error("Tuning", "tune")
    checks.check_integer("--trials", search.trial_count, high=sweeps.MAX_RUNS // len(search.seeds))
    checks.check_choice("--objective", search.objective, OBJECTIVES)
    distributions = dict(map(_parse_distribution, search.space))
    root = root.expanduser().absolute()
    manifest = run_directory.read_manifest(root / _MANIFEST_FILE)
    search = dataclasses.replace(search, first_format=run_directory.get_first_format(manifest))
    settings = {
        **gin_files.get_bound_values(search.make_statements({})),
        **{key: str(distribution) for key, distribution in distributions.items()},
        "--seeds": list(search.seeds),
        "--objective": search.objective,
    }
    boundary_configs = list(map(search.make_statements, _list_boundary_params(distributions)))
    if manifest and "settings" in manifest:
        sweeps.check_unchanged(root, manifest, search.first_format, settings)
        (env_record,) = pool.check_configs([Job(boundary_configs[0], builds_model=False)])
        sweeps.check_unchanged(root, manifest, search.first_format, settings, env_record)
    else:
        files.check_empty_directory(root, "a search")
        env_record = pool.check_configs([Job(config) for config in boundary_configs])[0]

    with files.lock_directory(root):
        run_directory.write_manifest(
            root / _MANIFEST_FILE, search.first_format, settings=settings, **env_record
        )
        study = _open_study(root / "study.log")
        while trials := _get_next_trials(study, distributions, search, pool.worker_count):
            _run_trials(study, trials, search, root, pool)
        if all(trial.value is None for trial in study.trials):
            raise RunError(f"Every trial failed. See {FAILURE_FILE} under {root}.")
        return _write_best_config(study.best_trial, search, root)


class _NullLock:
    """Replaces the journal's lock file, which a killed process would leave behind."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def _open_study(journal_file: Path) -> Any:
    """Returns the `optuna.Study` in `journal_file`. The caller must hold the directory's lock."""
    import optuna
    from optuna.storages.journal import JournalFileBackend

    # A crash may leave a partial line, and Optuna cannot read what it appends after one.
    if journal_file.exists() and not (content := journal_file.read_bytes()).endswith(b"\n"):
        files.write_atomically(journal_file, content[: content.rfind(b"\n") + 1])
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    lock: Any = _NullLock()
    return optuna.create_study(
        storage=optuna.storages.JournalStorage(JournalFileBackend(str(journal_file), lock)),
        study_name="rdqn_tf",
        direction="maximize",
        load_if_exists=True,
    )


def _get_next_trials(
    study: Any, distributions: dict[str, Any], search: Search, worker_count: int
) -> list[Any]:
    """Returns the interrupted trials, or else enough new ones to give each worker two runs."""
    import optuna

    interrupted_trials = []
    for trial in study.trials:
        if trial.state.is_finished():
            continue
        if trial.params.keys() == distributions.keys():
            interrupted_trials.append(trial)
        else:  # It was interrupted while its hyperparameters were sampled.
            study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
    if interrupted_trials:
        return interrupted_trials
    done_count = len(study.trials)
    study.sampler = optuna.samplers.TPESampler(seed=done_count, constant_liar=True)
    batch_size = math.ceil(2 * worker_count / len(search.seeds))
    remaining_count = search.trial_count - done_count
    return [study.ask(distributions) for _ in range(min(batch_size, remaining_count))]


def _run_trials(
    study: Any, trials: list[Any], search: Search, root: Path, pool: WorkerPool
) -> None:
    """Trains every seed of `trials`, and reports each trial's score to `study` and to stdout."""
    import optuna

    jobs = [
        sweeps.make_job(search.make_statements(trial.params), _get_directory(root, trial), seed)
        for trial in trials
        for seed in search.seeds
    ]
    sweeps.run_jobs(jobs, pool, verbose=False)
    for trial in trials:
        summaries = [
            _read_summary(get_seed_directory(_get_directory(root, trial), seed))
            for seed in search.seeds
        ]
        scores: list[Any] = [summary.get(search.objective) for summary in summaries]
        if None in scores:
            study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
            outcome = "failed"
        else:
            study.tell(trial.number, statistics.fmean(scores))
            outcome = f"{statistics.fmean(scores):.5g}"
            if any(summary.get("eval_capped_episodes") for summary in summaries):
                outcome += " (with capped episodes)"
        params = ", ".join(_format_bindings(trial.params))
        print(f"Trial {trial.number + 1}/{search.trial_count}: {outcome} with {params}", flush=True)


def _get_directory(root: Path, trial: Any) -> Path:
    return root / f"trial_{trial.number}"


def _read_summary(directory: Path) -> dict[str, Any]:
    """Returns the summary of a run, which is empty if the run is unfinished or damaged."""
    try:
        run = results.read_run(directory)
    except UsageError as error:
        print(error.message)
        return {}
    return run.summary if run else {}


def _write_best_config(trial: Any, search: Search, root: Path) -> Path:
    """Writes `trial`'s configuration as a self-contained file, without the sweep defaults."""
    statements = gin_files.read_config(
        search.files,
        [*search.bindings, *_format_bindings(trial.params)],
        migrations.get_format_defaults(search.first_format),
    )
    first_run = get_seed_directory(_get_directory(root, trial), search.seeds[0])
    used_keys = gin_files.get_bound_values(run_directory.RunDirectory(first_run).read_statements())
    lines = [
        f"# Mean {search.objective} {trial.value:.5g} on seeds {search.seeds[0]} to "
        f"{search.seeds[-1]}. Selection biases this score upward: report other seeds.",
        *dict.fromkeys(str(statement) for statement in statements if statement.key == "import"),
        *(
            f"{statement.key} = {statement.value}"
            for statement in gin_files.get_final_statements(statements).values()
            if statement.key in used_keys or not statement.is_builtin
        ),
    ]
    files.write_atomically(root / "best.gin", "\n".join(lines) + "\n")
    return root / "best.gin"


def _parse_distribution(text: str) -> tuple[str, Any]:
    """Returns the gin key and the Optuna distribution of an entry of `Search.space`."""
    from optuna import distributions

    if not (match := _RANGE_PATTERN.fullmatch(text)):
        key, choices = gin_files.parse_alternatives(text)
        return key, distributions.CategoricalDistribution(choices)
    key, range_type, low, high = match.groups()
    try:
        if range_type == "int":
            return key, distributions.IntDistribution(int(low), int(high))
        is_log = range_type == "log"
        return key, distributions.FloatDistribution(float(low), float(high), log=is_log)
    except ValueError as error:
        raise UsageError(f"The search range {text!r} is not valid: {error}") from None


def _list_boundary_params(distributions: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns hyperparameter sets that cover every choice and both bounds of every range."""
    values_by_key = {
        key: getattr(distribution, "choices", None) or (distribution.low, distribution.high)
        for key, distribution in distributions.items()
    }
    return [
        {key: values[index % len(values)] for key, values in values_by_key.items()}
        for index in range(max(map(len, values_by_key.values())))
    ]


def _format_bindings(params: dict[str, Any]) -> list[str]:
    """Returns a gin binding per hyperparameter, with floats rounded to three significant digits."""
    return [
        f"{key} = {float(f'{value:.3g}') if isinstance(value, float) else value}"
        for key, value in params.items()
    ]
