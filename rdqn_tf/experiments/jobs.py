"""Runs one job in a worker process. TensorFlow is imported by the first job that needs it."""

from __future__ import annotations

import atexit
import functools
import gc
import os
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import psutil

from rdqn_tf.config.gin_files import Statement
from rdqn_tf.runs.sweep_directory import FAILURE_FILE
from rdqn_tf.tf_compat import importing
from rdqn_tf.utils.errors import ExplainedError

if TYPE_CHECKING:
    from rdqn_tf.training.graphs import GraphCache

GRAPH_CACHE_SIZE = 16


class Job(NamedTuple):
    """A training run, or a check of a configuration.

    Attributes:
        statements: The gin configuration.
        directory: The run directory. With None, the job only describes the environment.
        builds_model: With no `directory`, also builds the model, to validate the configuration.
    """

    statements: Sequence[Statement]
    directory: Path | None = None
    builds_model: bool = True


class JobResult(NamedTuple):
    """The outcome of a job, and the resource usage of its worker process.

    Attributes:
        failure: The error message, or None if the job succeeded.
        env_record: The result of `RunEnvs.describe`, for a job without a directory.
        uses_gpu: Whether the model that a check has built is placed on a GPU.
        traced_count: The number of configurations whose graphs the process has traced.
        rss_bytes: The resident memory of the process, or 0 if it was not measured.
    """

    failure: str | None = None
    env_record: dict[str, Any] | None = None
    uses_gpu: bool = False
    traced_count: int = 0
    rss_bytes: int = 0


JobFunction = Callable[[Job], JobResult]


def run_job(job: Job) -> JobResult:
    """Runs `job`, and returns any exception as `JobResult.failure`."""
    try:
        if job.directory is None and not job.builds_model:
            return JobResult(env_record=_describe_env(job.statements))
        return _run_tensorflow_job(job, _get_graph_cache())
    except KeyboardInterrupt:  # The run has saved a checkpoint, and the pool is shutting down.
        os._exit(1)
    except ExplainedError as error:
        return JobResult(error.message)
    except Exception:
        return JobResult(traceback.format_exc())


def _describe_env(statements: Sequence[Statement]) -> dict[str, Any]:
    from rdqn_tf.config import bindings, gin_files
    from rdqn_tf.envs.run_envs import RunEnvs

    env_count = gin_files.get_literal(statements, "Run.num_envs")
    with (
        bindings.open_task(statements) as task,
        RunEnvs(task, env_count, allows_running_statistics=True) as envs,
    ):
        return envs.describe()


@functools.cache
def _get_graph_cache() -> GraphCache:
    """Returns the cache of this process. The first call imports TensorFlow, with one thread."""
    importing.import_tensorflow(owns_process=True)
    from rdqn_tf.training import graphs
    from rdqn_tf.training.distributed import strategies

    strategies.limit_threads(1, 1)
    atexit.register(_get_graph_cache.cache_clear)  # Frees the graphs before TensorFlow unloads.
    return graphs.GraphCache(GRAPH_CACHE_SIZE)


def _run_tensorflow_job(job: Job, graph_cache: GraphCache) -> JobResult:
    import tensorflow as tf

    from rdqn_tf.training import session

    initial_traced_count, env_record, uses_gpu = graph_cache.miss_count, None, False
    try:
        if job.directory is None:
            components = session.check_config(job.statements, graph_cache)
            env_record, uses_gpu = components.envs.describe(), components.model.device == "GPU"
        else:
            (job.directory / FAILURE_FILE).unlink(missing_ok=True)
            session.Session(
                job.statements, job.directory, verbose=False, graph_cache=graph_cache
            ).train()
        rss_bytes = psutil.Process().memory_info().rss
        return JobResult(None, env_record, uses_gpu, graph_cache.miss_count, rss_bytes)
    finally:
        if graph_cache.miss_count > initial_traced_count:
            tf.keras.backend.clear_session()
            gc.collect()
