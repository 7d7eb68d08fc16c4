"""An exception in the user's code or in an export loses no training progress."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest

import rdqn_tf
from rdqn_tf.inference.loading import export_checkpoint
from rdqn_tf.inference.saved_model import Exporter
from rdqn_tf.runs.run_directory import RunDirectory
from tests.cue_envs import CUE_OBSERVATIONS, MAX_RETURN, QUICK_RUN, BinaryCueEnv


@pytest.mark.parametrize(
    ("cause", "has_root_dir"),
    [
        ("callback", False),
        pytest.param("step", False, marks=pytest.mark.slow),
        pytest.param("reset", True, marks=pytest.mark.slow),
        ("nan", True),
    ],
)
def test_a_failed_run_is_saved_and_resumes(cause, has_root_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    state = {"is_failing": False}

    def raise_if_failing(location):
        if state["is_failing"] and location == cause:
            raise SystemExit if cause == "step" else ZeroDivisionError(location)

    class FailingCueEnv(BinaryCueEnv):
        def reset(self, **kwargs):
            raise_if_failing("reset")
            return super().reset(**kwargs)

        def step(self, action):
            raise_if_failing("step")
            observation, *outcome = super().step(action)
            offset = np.nan if state["is_failing"] and cause == "nan" else 0
            return observation + offset, *outcome

    def fail_after_step_1200(event):
        state["is_failing"] = event.step > 1200
        raise_if_failing("callback")

    arguments = {**QUICK_RUN, "steps": 2000, "gin_params": ["Run.evaluations = 0"]}
    root_dir = tmp_path / "run" if has_root_dir else None
    with pytest.raises((ZeroDivisionError, SystemExit, rdqn_tf.RunError)) as caught:
        rdqn_tf.learn(FailingCueEnv, callbacks=fail_after_step_1200, root_dir=root_dir, **arguments)
    run = caught.value.run
    assert str(run.root_dir) in caught.value.__notes__[-1]
    assert run.summary["env_steps"] > 1200

    state["is_failing"] = False
    for policy in (run.policy, pickle.loads(pickle.dumps(caught.value)).run.policy):
        assert policy.action(CUE_OBSERVATIONS).tolist() == [0, 1]
    resumed = rdqn_tf.learn(FailingCueEnv, root_dir=run.root_dir, **arguments)
    assert resumed.summary["eval_return"] == MAX_RETURN
    np.testing.assert_array_equal(resumed.episodes[: len(run.episodes)], run.episodes)


def test_a_failed_export_returns_the_trained_policy(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="export failed"):
        patch.setattr(Exporter, "save", lambda *_: 1 / 0)
        run = rdqn_tf.learn(BinaryCueEnv, **QUICK_RUN)
    run.save(tmp_path)
    assert rdqn_tf.load(tmp_path).policy.action(CUE_OBSERVATIONS).tolist() == [0, 1]


def test_an_exit_while_an_export_is_replaced_preserves_the_old_export(
    cue_run, tmp_path, monkeypatch
):
    cue_run.save(tmp_path)
    rename = Path.rename

    def rename_unless_export(source, target):
        if source.name == ".policy.partial":
            raise SystemExit
        return rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "rename", rename_unless_export)
        export_checkpoint(RunDirectory(tmp_path))
    assert rdqn_tf.load(tmp_path).policy.action(CUE_OBSERVATIONS).tolist() == [0, 1]
