"""Runs the example notebook and every Python block in README.md and docs/."""

import functools
import re
import shlex
import subprocess
import sys

import nbclient
import nbformat
import numpy as np
import pytest

import rdqn_tf
from tests.cue_envs import QUICK_RUN, BinaryCueEnv, make_unbounded_box
from tests.support import ROOT, TINY, run_program

EXPORT_GUIDE = ROOT / "docs/guides/export.md"


def read_programs(path):
    """Returns the source of each fenced Python block in a Markdown file."""
    return re.findall(r"```python\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)


STANDALONE_PROGRAMS = [
    pytest.param(program, id=f"{path.relative_to(ROOT).as_posix()}-{index}")
    for path in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
    if path != EXPORT_GUIDE  # Its programs require a trained run, so they have their own tests.
    for index, program in enumerate(read_programs(path))
]


def make_observation(cue, dtype):
    return np.array([100 + 20 * cue, 3], dtype)


def make_env_factory(dtype):
    observation_fn = functools.partial(make_observation, dtype=dtype)
    return functools.partial(BinaryCueEnv, make_unbounded_box((2,), dtype), observation_fn)


def run_export_program(program, dtype, directory, result_expression):
    """Runs `program` on the observation for cue 1 and returns the value of `result_expression`."""
    setup = f"import numpy\nobservation = numpy.{dtype.__name__}([120, 3])"
    run_program(f"{setup}\n{program}\nnumpy.save('output.npy', {result_expression})", directory)
    return np.load(directory / "output.npy")


@pytest.mark.slow
def test_notebook_runs_and_shows_progress_bar(tmp_path):
    notebook = nbformat.read(ROOT / "examples/first_steps.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    stdout = "".join(output.get("text", "") for output in outputs)
    assert re.search(r"\r100%\|█+\|", stdout)
    assert "Actions from the left end: [1, 1, 1, 1, 1, 1]" in stdout
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert not [output for output in outputs if output.get("name") == "stderr"]


@pytest.mark.slow
@pytest.mark.parametrize("program", STANDALONE_PROGRAMS)
def test_documented_program_runs_in_new_process(program, tmp_path):
    if "SLURMCluster" in program:  # Slurm is unavailable, so the cluster and the sleep are mocked.
        mocks = "sys.modules['dask_jobqueue'] = Mock(); time.sleep = Mock()"
        program = f"import sys, time; from unittest.mock import Mock; {mocks}\n{program}"
    result = run_program(program, tmp_path)
    assert "Traceback" not in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_export_programs_match_policy_q_values(dtype, tmp_path):
    run = rdqn_tf.learn(make_env_factory(dtype), root_dir=tmp_path / "DIR", **QUICK_RUN)
    guide = EXPORT_GUIDE.read_text(encoding="utf-8")
    onnx_arguments = shlex.split(re.search(r"tools/python (-m tf2onnx.*)", guide)[1])
    subprocess.run([sys.executable, *onnx_arguments], cwd=tmp_path, check=True, capture_output=True)
    programs = [program for program in read_programs(EXPORT_GUIDE) if "values" in program]
    assert len(programs) == 3
    expected_q_values = run.policy.q_values([make_observation(1, dtype)])
    for program in programs:
        action, *q_values = run_export_program(program, dtype, tmp_path, "[action, *values[0]]")
        assert action == 1
        np.testing.assert_allclose([q_values], expected_q_values, rtol=1e-4)


@pytest.mark.slow
def test_recurrent_export_program_matches_policy_action(tmp_path):
    arguments = QUICK_RUN | {"steps": 400, "gin_params": [*TINY, "q_network.memory = 4"]}
    run = rdqn_tf.learn(make_env_factory(np.float32), root_dir=tmp_path / "DIR", **arguments)
    (program,) = (program for program in read_programs(EXPORT_GUIDE) if "values" not in program)
    action = run_export_program(program, np.float32, tmp_path, "action")
    assert action.tolist() == [run.policy(make_observation(1, np.float32))]
