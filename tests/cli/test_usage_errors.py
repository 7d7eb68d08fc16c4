"""A usage error exits with status 2 before training, prints a short message and writes no file."""

import pytest

from tests.support import make_binding_flags, run_cli, run_cli_in_process

CARTPOLE = "--gin_file=gin/cartpole_retrace.gin"


def make_flags(*bindings):
    return [CARTPOLE, *make_binding_flags(*bindings)]


# For each case, the flags of `train` and a part of the expected message.
USAGE_ERRORS = {
    "flag": (["--gin_fil=x"], "--gin_file"),
    "file": (["--gin_file=gin/rules/retrase.gin"], "'gin/rules/retrace.gin'"),
    "syntax": (["--gin_file=broken.gin"], "broken.gin, line 2"),
    "include_cycle": (["--gin_file=loop.gin"], "includes itself"),
    "no_env": (["--gin_file=gin/rules/dqn.gin"], "--env=ID"),
    "env_id": (["--env=Cartpole-v1"], "'CartPole-v1'"),
    "env_module": (["--env=no_such_module:X-v0"], "no module 'no_such_module'"),
    "env_argument": (
        make_flags("Task.kwargs={'suton_barto_reward': True}"),
        "'sutton_barto_reward'",
    ),
    "env_value": (["--env=FrozenLake-v1", "--gin_param=Task.kwargs={'map_name': '9x9'}"], "'9x9'"),
    "continuous": (["--env=Pendulum-v1"], "continuous"),
    "rule": (make_flags("RDQNAgent.rule=@retrase()"), "'retrace'"),
    "rule_as_string": (make_flags("RDQNAgent.rule='peng'"), "such as @retrace()"),
    "network": (make_flags("Run.network=@adam"), "returns a network"),
    "optimizer": (
        make_flags("import tests.toy_tasks", "Run.optimizer=@make_no_optimizer"),
        "returns an optimizer",
    ),
    "network_as_optimizer": (make_flags("Run.optimizer=@q_network"), "returns an optimizer"),
    "init_from": ([CARTPOLE, "--init_from=nowhere"], "nowhere is not a run"),
    "callback": (make_flags("Run.callbacks=[3]"), "Each callback must be a function"),
    "called_loss": (make_flags("RDQNAgent.td_errors_loss_fn=@huber_loss()"), "without parentheses"),
    "macro_cycle": (make_flags("A=%B", "B=%A"), "defined as itself"),
    "parameter": (make_flags("RDQNAgent.lamda=0.5"), "'lambda_'"),
    "macro": (make_flags("DECAY=0.5", "RDQNAgent.lambda_=%DECAI"), "'DECAY'"),
    "lambda": (make_flags("RDQNAgent.lambda_=1.5"), "lambda_ must be a number from 0 to 1"),
    "gamma": (make_flags("RDQNAgent.gamma='high'"), "gamma must be a number"),
    "epsilon": (
        make_flags("epsilon/linear.start=2"),
        "epsilon_greedy must be a number from 0 to 1",
    ),
    "horizon": (make_flags("RDQNAgent.horizon=2.5"), "horizon must be an integer"),
    "steps": ([CARTPOLE, "--steps=0"], "Run.steps"),
    "hidden": (make_flags("q_network.hidden=64"), "a list of widths"),
    "unused": (make_flags("qm.base=@peng()"), "nothing in this run uses qm"),
    "warmup": (make_flags("Replay.capacity=500"), "larger than Replay.capacity"),
    "memory": (make_flags("Replay.capacity=100000000000"), "GB of memory"),
    "gpu": ([CARTPOLE, "--strategy=gpu"], "needs a GPU"),
    "not_a_run": ([CARTPOLE, "--root_dir=."], "is not a run"),
    "unwritable": ([CARTPOLE, "--root_dir=loop.gin/run"], "not a writable directory"),
}


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Contains two invalid gin files. The teardown asserts that the test has added no file."""
    (tmp_path / "broken.gin").write_text("Run.steps = 5\nRun.seed 3\n")
    (tmp_path / "loop.gin").write_text("include 'loop.gin'\n")
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken.gin", "loop.gin"]


def assert_short_error(output, expected_text):
    assert expected_text in output.stderr
    assert output.stdout == ""
    assert output.stderr.startswith("Error: ")
    assert len(output.stderr.splitlines()) <= 3


@pytest.mark.parametrize(
    "name",  # An unused binding is detected only after tracing.
    [
        *sorted(USAGE_ERRORS.keys() - {"gpu", "unused"}),
        pytest.param("unused", marks=pytest.mark.slow),
    ],
)
def test_a_usage_error_is_reported_briefly(name, working_directory, capfd):
    flags, expected_text = USAGE_ERRORS[name]
    assert_short_error(run_cli_in_process(capfd, "train", *flags, status=2), expected_text)


@pytest.mark.parametrize(
    "name", ["syntax", *(pytest.param(x, marks=pytest.mark.slow) for x in ("gpu", "optimizer"))]
)
def test_a_new_process_prints_only_the_error(name, working_directory):
    flags, expected_text = USAGE_ERRORS[name]
    output = run_cli("train", *flags, status=2, env={"CUDA_VISIBLE_DEVICES": ""})
    assert_short_error(output, expected_text)


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [("evaluate", "is not a run"), ("export", "is not a run"), ("report", "is not a sweep")],
)
def test_an_empty_root_dir_is_rejected(command, expected_text, tmp_path, capfd):
    output = run_cli_in_process(capfd, command, f"--root_dir={tmp_path}", status=2)
    assert expected_text in output.stderr
