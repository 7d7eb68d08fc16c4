"""A job function that needs no TensorFlow, for tests of scheduling and process management."""

import os
import signal
import time

from rdqn_tf.config import gin_files
from rdqn_tf.experiments.jobs import Job, JobResult


def make_stub_job(directory=None, **options):
    """Returns a job for `run_stub_job`. Equal `options` make the same configuration."""
    text = "\n".join(f"stub.{name} = {value!r}" for name, value in options.items())
    return Job(gin_files.parse(text), directory)


def read_attempt_pids(job):
    """Returns the process id of each attempt at `job` so far."""
    path = job.directory / "attempts"
    return list(map(int, path.read_text().split())) if path.exists() else []


def run_stub_job(job):
    """Logs the attempt, and returns the options as a `JobResult`, except for these two.

    Options:
        death_count: The number of attempts that kill their process.
        blocks: Waits for SIGTERM, and then creates the file "saved".
    """

    def save_and_exit(*_):
        (job.directory / "saved").touch()
        os._exit(1)

    options = {
        statement.key.removeprefix("stub."): gin_files.parse_value(statement.value)
        for statement in job.statements
    }
    if blocks := options.pop("blocks", False):
        signal.signal(signal.SIGTERM, save_and_exit)
    if job.directory:
        job.directory.mkdir(exist_ok=True)
        with open(job.directory / "attempts", "a") as attempts:
            print(os.getpid(), file=attempts)
        if len(read_attempt_pids(job)) <= options.pop("death_count", 0):
            os._exit(1)
    while blocks:
        time.sleep(0.02)
    env_record = {"pid": os.getpid(), "gpus": os.getenv("CUDA_VISIBLE_DEVICES")}
    return JobResult(env_record=env_record, **options)
