"""A fault during `train` ends the command with an error and leaves a checkpoint that is finite."""

import traceback

import numpy as np
import pytest

from tests import support

SERVER_STOPPING_WRAPPER = """
import gc, pathlib, gin, gymnasium, reverb

@gin.register
class StopReplayServer(gymnasium.Wrapper):
    def step(self, action):
        if list(pathlib.Path("run/checkpoints").glob("0*")):
            for server in (x for x in gc.get_objects() if type(x) is reverb.Server):
                server.stop()
            StopReplayServer.step = gymnasium.Wrapper.step
        return super().step(action)
"""


def make_fault_flags(root, fault, workers=False):
    return support.make_tiny_flags(
        root,
        f"Task.kwargs = {{'fault': '{fault}', 'fault_at': 160}}",
        f"Task.workers = {workers}",
        "Run.num_envs = 2",
        "Run.checkpoint_seconds = 0.001",
        "Run.evaluations = 0",
        "Run.warmup_steps = 200",
        "Run.updates_per_round = 32",
        "RDQNAgent.reward_scale_factor = 1.0",  # Unscaled, a huge reward overflows the loss.
        env="tests.toy_tasks:Counter-v0",
    )


def assert_finite_checkpoint_and_no_export(root):
    variables = support.load_checkpoint_variables(root)
    update_count = variables[-1]
    assert update_count > 0
    assert all(np.isfinite(value).all() for value in variables)
    assert not (root / "policy").exists()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("observation", "observation that is NaN or infinite at step 3"),
        pytest.param("reward", "reward that is NaN or infinite at step 3", marks=pytest.mark.slow),
        ("loss", "loss is NaN or infinite at step "),
    ],
    ids=["observation", "reward", "loss"],
)
def test_a_non_finite_value_ends_the_run_without_a_traceback(fault, message, tmp_path, capfd):
    flags = make_fault_flags(tmp_path, fault)
    stderr = support.run_cli_in_process(capfd, "train", *flags, status=1).stderr
    assert message in stderr
    assert "Traceback" not in stderr
    assert_finite_checkpoint_and_no_export(tmp_path)


@pytest.mark.slow
def test_an_exception_in_the_env_propagates_with_its_traceback(tmp_path, capfd):
    with pytest.raises(ZeroDivisionError) as caught:
        support.run_cli_in_process(capfd, "train", *make_fault_flags(tmp_path, "raise"))
    assert "toy_tasks.py" in "".join(traceback.format_exception(caught.value))
    assert_finite_checkpoint_and_no_export(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"), [("raise", "toy_tasks.py"), ("exit", "worker process died")]
)
def test_a_fault_in_an_env_worker_ends_all_processes(fault, message, tmp_path):
    process = support.start_cli("train", *make_fault_flags(tmp_path, fault, workers=True))
    stderr = support.wait_for_exit(process, 1).stderr
    assert message in stderr
    assert ("Traceback" in stderr) == (fault == "raise")
    support.wait_until(lambda: not support.list_live_processes(process))
    assert_finite_checkpoint_and_no_export(tmp_path)


@pytest.mark.slow
@support.needs_reverb
def test_a_stopped_replay_server_ends_the_run(tmp_path):
    (tmp_path / "faulty_wrapper.py").write_text(SERVER_STOPPING_WRAPPER)
    bindings = ("import faulty_wrapper", "Task.wrappers = [@StopReplayServer]")
    flags = support.make_tiny_flags("run", *bindings, "Run.checkpoint_seconds = 0.5", steps=10**7)
    stderr = support.run_cli("train", *flags, status=1, cwd=tmp_path).stderr
    assert stderr.splitlines()[-1].startswith("Error: The Reverb replay server disconnected")
    assert support.load_checkpoint_state(tmp_path / "run")["source"]["steps"] > 0
