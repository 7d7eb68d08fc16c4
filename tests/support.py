"""Helpers that several test modules share."""

import collections
import contextlib
import hashlib
import importlib.util
import json
import os
import platform
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
import tensorflow as tf
from tf_agents.trajectories import time_step, trajectory

from rdqn_tf.cli import command as commands
from rdqn_tf.config import gin_files, run_config
from rdqn_tf.runs import checkpoints
from rdqn_tf.runs.run_directory import read_statements
from rdqn_tf.tf_compat import functions
from rdqn_tf.training import batches, builder
from rdqn_tf.training.model import Model
from rdqn_tf.training.session import Session

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "tests/data"
# Bindings for a small network and few evaluation episodes.
TINY = [
    "q_network.hidden = [16]",
    "Run.evaluations = 2",
    "Run.eval_episodes = 2",
    "Run.final_episodes = 2",
]

IS_REVERBS_PLATFORM = (sys.platform, platform.machine()) == ("linux", "x86_64")
IS_REVERBS_PYTHON = sys.version_info[:2] == (3, 11)
needs_reverb = pytest.mark.reverb


TrainResult = collections.namedtuple("TrainResult", "directory summary")


def require_module(module, extra):
    """Returns a marker that skips a test unless `module`, which `extra` installs, is present."""
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {extra}")


def train(root, *bindings, files=(), **run_settings):
    """Trains in this process. Keywords bind parameters of `Run`, by default deterministic."""
    run_settings = {"deterministic": True, **run_settings}
    settings = [f"Run.{name} = {value!r}" for name, value in run_settings.items()]
    statements = read_statements(files, [*bindings, *settings], root)
    directory = Session(statements, root, verbose=False).train()
    return TrainResult(directory, directory.read_summary())


@contextlib.contextmanager
def build_components(*bindings, files=()):
    """Yields the `TrainingComponents` of a configuration, with all graphs traced."""
    with (
        run_config.open_config(gin_files.read_config(files, bindings)) as config,
        contextlib.ExitStack() as cleanup,
    ):
        yield builder.build_components(config, cleanup)


@contextlib.contextmanager
def build_model(*bindings, files=()):
    """Yields the `Model` of a configuration. It traces no train step, and so is much faster."""
    with (
        run_config.open_config(gin_files.read_config(files, bindings)) as config,
        contextlib.ExitStack() as cleanup,
    ):
        config, envs = builder.probe_env(config, cleanup)
        yield Model(config, envs.spec)


def make_trajectory(sequences, index):
    """Returns the timesteps at `index` of replay records, as a [B, T] TF-Agents `Trajectory`."""
    columns = {name: sequences[name][index] for name in set(sequences.dtype.names) - {"step"}}
    step_type = np.where(columns["boundary"], time_step.StepType.LAST, time_step.StepType.MID)
    return trajectory.Trajectory(
        step_type=step_type,
        observation=columns["observation_0"],
        action=columns["action"],
        policy_info={"behavior_probs": columns["behavior_probs"]},
        next_step_type=step_type,
        reward=columns["reward"],
        discount=columns["discount"],
    )


def make_sequence_batch(model, sequences):
    """Converts sequences from replay storage to the `SequenceBatch` that the agent reads."""
    sequence_spec = model.plan.sequence_spec
    arrays = functions.convert_to_tensors(batches.split_columns(sequence_spec, sequences))
    return batches.make_sequence_batch(sequence_spec, model.observation_spec, arrays)


def make_binding_flags(*bindings):
    return [f"--gin_param={binding}" for binding in bindings]


def make_tiny_flags(root, *bindings, env="CartPole-v1", steps=3000):
    """Returns the flags of `train` for a short run with the `TINY` bindings."""
    params = make_binding_flags(*TINY, *bindings)
    return [f"--env={env}", f"--steps={steps}", f"--root_dir={root}", *params]


def make_gate_bindings(directory, *steps):
    """Returns bindings that throttle each environment from its Nth step, for each N in `steps`.

    The run then cannot finish before the test interrupts it. Deleting `directory/N` ends that.
    """
    directory.mkdir()
    for step in steps:
        (directory / str(step)).touch()
    return (
        "import tests.toy_tasks",
        "Task.wrappers = [@GateWrapper]",
        f"GateWrapper.directory = '{directory}'",
    )


def start_cli(command, *flags, env=None, **options):
    """Starts a command as a subprocess in a new process group. `env` adds variables."""
    return subprocess.Popen(
        [sys.executable, "-m", f"rdqn_tf.{command}", *map(str, flags)],
        env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )


def wait_for_exit(process, status=0):
    """Waits for a command, checks its exit status unless that is None, and returns its output."""
    try:
        stdout, stderr = process.communicate(timeout=180)
    finally:
        process.kill()
    assert status is None or process.returncode == status, stdout + stderr
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_cli(command, *flags, status=0, **options):
    """Runs a command as a subprocess, checks its exit status, and returns its output."""
    return wait_for_exit(start_cli(command, *flags, **options), status)


def run_cli_in_process(capfd, command, *flags, status=0):
    """Runs a command's `main` in this process, which avoids a second TensorFlow import."""
    handler, exit_code = signal.getsignal(signal.SIGTERM), 0
    capfd.readouterr()
    with mock.patch.object(sys, "argv", [command, *map(str, flags)]):
        try:
            commands.run_command(importlib.import_module(f"rdqn_tf.{command}").main)
        except SystemExit as error:
            exit_code = error.code
        finally:
            signal.signal(signal.SIGTERM, handler)
    stdout, stderr = capfd.readouterr()
    assert exit_code == status, stdout + stderr
    return subprocess.CompletedProcess(flags, exit_code, stdout, stderr)


def wait_until(condition, process=None):
    """Returns the first true value of `condition()`. Fails on a timeout or if `process` exits."""
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, "Timed out after 120 s."
        time.sleep(0.02)
    return value


def read_logged_step(root):
    """Returns the last step in the metrics.csv of a running command, or 0."""
    path = Path(root, "metrics.csv")
    lines = path.read_text().splitlines()[1:-1] if path.exists() else []
    return int(lines[-1].split(",")[0]) if lines else 0


def read_tensorboard_steps(root):
    """Returns the logged steps of each TensorBoard tag, in the order in which they were written."""
    steps_by_tag = collections.defaultdict(list)
    for path in sorted(Path(root, "tensorboard").iterdir()):
        for event in tf.compat.v1.train.summary_iterator(str(path)):
            for value in event.summary.value:
                steps_by_tag[value.tag].append(event.step)
    return steps_by_tag


def list_live_processes(process):
    """Returns the processes in the process group of `process` that have not exited."""
    live_processes = []
    for candidate in psutil.process_iter(["status"]):
        with contextlib.suppress(ProcessLookupError):
            if os.getpgid(candidate.pid) == process.pid and candidate.info["status"] != "zombie":
                live_processes.append(candidate)
    return live_processes


def copy_stored_run(format_version, name, directory):
    """Copies a directory of tests/data/format_N into `directory`, and returns the copy's path."""
    return shutil.copytree(DATA / f"format_{format_version}" / name, directory / name)


def hash_directory(root):
    files = (path for path in root.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: hashlib.sha1(path.read_bytes()).digest() for path in files}


def read_summary(root):
    return json.loads(Path(root, "summary.json").read_text())


def load_checkpoint_state(root):
    return checkpoints.load_latest_checkpoint(Path(root, "checkpoints")).state


def load_checkpoint_variables(root):
    """Returns the variables of both networks and the optimizer, followed by the update count."""
    groups = load_checkpoint_state(root)["learner"]["variables"]
    return [
        value for name in ("online", "target", "optimizer", "counter") for value in groups[name]
    ]


def assert_same_run(first, second):
    """Asserts that two runs have bit-identical episodes, variables and best weights."""
    assert Path(first, "episodes.csv").read_bytes() == Path(second, "episodes.csv").read_bytes()
    arrays_by_run = [
        load_checkpoint_variables(root) + load_checkpoint_state(root)["evaluator"]["best_weights"]
        for root in (first, second)
    ]
    for first_array, second_array in zip(*arrays_by_run, strict=True):
        np.testing.assert_array_equal(first_array, second_array)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_program(source, directory):
    """Runs Python source in a new process, without this process's TensorFlow settings."""
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("TF_", "XLA_"))}
    Path(directory, "program.py").write_text(source, encoding="utf-8")
    result = subprocess.run(
        [sys.executable, "program.py"],
        cwd=directory,
        env=variables | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result
