"""`learn`, the Python counterpart of the `train` command."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rdqn_tf.api.trained_run import TrainedRun, load
from rdqn_tf.config import arguments, bindings
from rdqn_tf.config.settings import check_callbacks
from rdqn_tf.envs.task import EnvSource
from rdqn_tf.evaluation.result import format_cap_warning
from rdqn_tf.rules import Rule
from rdqn_tf.runs.run_directory import RunDirectory, read_statements
from rdqn_tf.tf_compat.forks import check_not_forked
from rdqn_tf.training.callbacks import Callback
from rdqn_tf.training.session import TRAINING_LOCK, Session
from rdqn_tf.training.trainer import Trainer, format_final_score
from rdqn_tf.utils import progress
from rdqn_tf.utils.signals import StopSignal

PathLike = str | os.PathLike[str]


def learn(
    task: EnvSource | None = None,
    *,
    rule: Rule | str | None = None,
    network: Any = None,
    root_dir: PathLike | None = None,
    callbacks: Sequence[Callback] | Callback = (),
    gin_files: Sequence[PathLike] | PathLike = (),
    gin_params: Sequence[str] | str = (),
    verbose: bool = True,
    **settings: Any,
) -> TrainedRun:
    """Trains a policy. Ctrl-C ends training early, and the run so far is returned.

    Args:
        task: A Gymnasium id, a function that makes an environment, or one environment instance. It
            may be omitted if `gin_files` bind `Task.env`.
        rule: The trace rule, such as `rules.peng()` or "peng". Retrace by default.
        network: A function from an observation space and a number of actions to a Keras model, or
            a model to copy.
        root_dir: The run directory, from which the same call resumes. Without one, nothing remains
            on disk until `TrainedRun.save` is called.
        callbacks: Each receives an `Event` at every log point and evaluation, and may return True
            to end the run.
        gin_files: Read in order, after the defaults.
        gin_params: Bindings such as "Replay.capacity = 10000". They override `gin_files`, and the
            other arguments override them.
        verbose: Whether to print the progress and the final score.
        **settings: The hyperparameters `lambda_`, `horizon`, `gamma`, `steps`, `seed`,
            `deterministic`, `num_envs`, `batch_size`, `stop_at_return` and `init_from`, a constant
            `epsilon`, and the `train` command's flags for devices and actors, such as `strategy`.

    Returns:
        The run, with its policy, summary and logs.

    Raises:
        UsageError: If an argument or the environment is invalid.
        RunError: If training cannot continue, as when the loss is no longer finite.
        Exception: From a callback or the environment. The run so far is saved, even without a
            `root_dir`. The exception's `run` attribute holds it, and its note gives the directory.
    """
    callbacks = arguments.to_list(callbacks)
    check_callbacks(callbacks)
    statements = [
        *bindings.get_caller_bindings(),
        *read_statements(arguments.to_list(gin_files), [], Path(root_dir) if root_dir else None),
        *arguments.get_env_defaults(task),
        *arguments.parse_gin_params(gin_params),
        *(arguments.bind_env(task) if task is not None else ()),
        *(arguments.bind_rule(rule) if rule is not None else ()),
        *(arguments.bind_network(network) if network is not None else ()),
        *arguments.bind_keywords(settings),
    ]
    check_not_forked()
    stop_signal = StopSignal()
    try:
        # An interrupted run is exported through cached graphs, so the lock outlasts the session.
        with TRAINING_LOCK, contextlib.ExitStack() as cleanup:
            path = Path(root_dir or tempfile.mkdtemp(prefix="rdqn_tf_")).expanduser().absolute()
            if not root_dir:
                cleanup.callback(shutil.rmtree, path, ignore_errors=True)
            session = Session(statements, path, callbacks, verbose, stop_signal, bool(root_dir))
            try:
                return _run_session(session, RunDirectory(path), verbose, is_temporary=not root_dir)
            except (Exception, SystemExit) as error:
                if _attach_run(error, session, RunDirectory(path)):
                    cleanup.pop_all()
                raise
    finally:
        if stop_signal.signal_number == signal.SIGTERM:  # The run is saved, so the process may end.
            signal.raise_signal(signal.SIGTERM)


def _run_session(
    session: Session, directory: RunDirectory, verbose: bool, is_temporary: bool
) -> Any:
    try:
        if session.train() is None:  # The run belongs to the chief of this worker's cluster.
            return None
    except KeyboardInterrupt:
        if session.trainer is None:
            raise
        session.trainer.export_policies()
    except Exception as error:
        if not (is_temporary and session.trainer and session.trainer.is_trained):
            raise
        message = f"Training is done, but its last evaluation or export failed: {error!r}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    trainer = session.trainer  # It is None if the run had already finished.
    run = _make_run(trainer, directory, is_temporary) if trainer else load(directory.path)
    if verbose and trainer:
        stop_message = f"Stopped at step {run.summary['env_steps']:,}."
        progress.print_text(format_final_score(directory) if run.is_finished else stop_message)
    elif run.summary.get("eval_capped_episodes"):
        warnings.warn(format_cap_warning(run.summary["eval_protocol"]), RuntimeWarning, 3)
    return run


def _make_run(trainer: Trainer, directory: RunDirectory, is_temporary: bool) -> TrainedRun:
    policy, best_policy = trainer.get_policy(), trainer.get_policy(best=True)
    return TrainedRun(directory, policy, lambda: best_policy, trainer.source.step, is_temporary)


def _attach_run(error: BaseException, session: Session, directory: RunDirectory) -> bool:
    """Adds the saved run to `error`, and returns whether there is one with trained weights."""
    trainer = session.trainer
    if not trainer or not trainer.learner.update_count or not trainer.checkpointer.has_checkpoint:
        return False
    error.add_note(
        f"The run so far is saved in {directory.path}. rdqn_tf.load opens it, and the same call "
        "with that root_dir resumes it."
    )
    with contextlib.suppress(Exception):  # The latest weights may be what failed.
        error.run = _make_run(trainer, directory, is_temporary=False)  # type: ignore[attr-defined]
    return True
