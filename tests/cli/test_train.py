"""A new user's workflow on the command line: train, inspect the logs, evaluate and export."""

import collections
import json
import re
import subprocess
import sys
import urllib.error
import urllib.request

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from rdqn_tf.utils.variables import assign_values
from tests import support

CliRun = collections.namedtuple("CliRun", "working_directory root output")

CUSTOM_RULE_MODULE = """
import gin
from rdqn_tf import rules

@gin.configurable
def capped(cap=2.0):
    return rules.Rule("capped", lambda steps: steps.lambda_ * steps.pi * cap)
"""

EXPORT_PROGRAM = """
import json, sys, numpy as np, tensorflow as tf
policy = tf.saved_model.load(sys.argv[1])
observations = np.float32(json.loads(sys.argv[2]))
outputs = [policy.q_values(observations), policy.action(observations)]
print(json.dumps([output.numpy().tolist() for output in outputs]))
assert not {"rdqn_tf", "tf_agents", "tensorflow_probability"} & set(sys.modules)
"""

SCALAR_TAGS = {
    *("return/eval", "return/train", "learning/loss", "learning/q", "learning/epsilon"),
    *("replay/age", "trace/length", "trace/share_cut", "trace/ratio_mean", "correct/eta"),
    *("discrepancy/beta", "discrepancy/eta", "discrepancy/share_near_eta"),
    "speed/steps_per_second",
}


@pytest.fixture(scope="module")
def cli_run(tmp_path_factory):
    """A run without --root_dir, from a non-ASCII gin file with a BOM, CRLF and a custom rule."""
    working_directory = tmp_path_factory.mktemp("run") / "mes expériences"
    temporary_directory = working_directory / "tmp"
    temporary_directory.mkdir(parents=True)
    (working_directory / "my_rules.py").write_text(CUSTOM_RULE_MODULE)
    lines = ["# Réglages", "import my_rules", "include 'gin/cartpole_retrace.gin'", *support.TINY]
    lines += ["RDQNAgent.rule = @capped()", "capped.cap = 0.5"]
    (working_directory / "ma règle.gin").write_bytes("\r\n".join(lines).encode("utf-8-sig"))

    flags, variables = ("--gin_file=ma règle.gin", "--steps=3000"), {"TMPDIR": temporary_directory}
    process = support.start_cli("train", *flags, cwd=working_directory, env=variables)
    output = support.wait_for_exit(process)
    assert not support.list_live_processes(process)
    assert not list(temporary_directory.iterdir())
    (root,) = (working_directory / "runs").iterdir()
    return CliRun(working_directory, root, output)


def test_train_prints_its_progress_its_score_and_the_next_commands(cli_run):
    name, lines = cli_run.root.name, cli_run.output.stdout.splitlines()
    assert cli_run.output.stderr == ""
    start_pattern = rf"Training capped on CartPole-v1 \| CPU \| \S+ replay \| runs/{name}"
    assert re.fullmatch(start_pattern, lines[0])
    assert re.search(r"100% 3,000/3,000, .*steps/s, .* left, return ", lines[-4])
    assert f"{support.read_summary(cli_run.root)['eval_return']:.5g}" in lines[-3]
    assert f"-m rdqn_tf.evaluate --root_dir=runs/{name}" in lines[-2]


def test_train_writes_the_summary_the_config_and_the_logs(cli_run):
    summary = support.read_summary(cli_run.root)
    assert summary.keys() >= {"format_version", "versions", "replicas"}
    assert summary.keys() >= {"updates", "seconds", "train_return"}
    assert "capped.cap = 0.5" in (cli_run.root / "config.gin").read_text()
    assert 0 < pd.read_csv(cli_run.root / "episodes.csv")["length"].sum() <= summary["env_steps"]
    assert support.read_tensorboard_steps(cli_run.root).keys() >= SCALAR_TAGS


@support.needs_reverb
def test_reverb_is_the_default_replay_storage(cli_run):
    assert support.read_summary(cli_run.root)["replay"] == "Reverb"


@pytest.mark.slow
def test_the_export_needs_only_tensorflow_and_matches_the_agent(cli_run, monkeypatch):
    observations = np.linspace(-1, 1, 20, dtype=np.float32).reshape(5, 4)
    arguments = [cli_run.root / "policy", json.dumps(observations.tolist())]
    stdout = subprocess.check_output([sys.executable, "-c", EXPORT_PROGRAM, *arguments])
    q_values, actions = json.loads(stdout)

    monkeypatch.syspath_prepend(cli_run.working_directory)
    with support.build_model(files=[cli_run.root / "config.gin"]) as model:
        q_function = model.agent.q_function
    variables = support.load_checkpoint_state(cli_run.root)["learner"]["variables"]
    assign_values(q_function.weights, variables["online"])
    expected = q_function(observations)[0]
    np.testing.assert_allclose(q_values, expected, rtol=1e-5)
    assert actions == np.argmax(expected, axis=1).tolist()


def test_evaluate_prints_a_confidence_interval(cli_run, capfd):
    flags = (f"--root_dir={cli_run.root}", "--episodes=12")
    stdout = support.run_cli_in_process(capfd, "evaluate", *flags).stdout
    interval = re.search(r"return (\S+) \(95% interval (\S+) to (\S+)\) over 12", stdout)
    mean, low, high = map(float, interval.groups())
    assert 8 <= low <= mean <= high <= 500


def test_evaluate_renders_and_writes_a_video(tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    root = support.copy_stored_run(1, "memory", tmp_path)  # Its episodes are short.
    video_path = tmp_path / "épisode 1.gif"
    flags = (f"--root_dir={root}", "--episodes=2", f"--video={video_path}", "--render")
    stdout = support.run_cli_in_process(capfd, "evaluate", *flags).stdout
    video_return = int(re.search(r"returned (\d+)", stdout)[1])
    with Image.open(video_path) as video:
        assert (video.size, video.n_frames) == ((600, 400), video_return + 1)


@pytest.mark.slow
def test_tensorboard_serves_the_run(cli_run):
    port = support.find_free_port()
    flags = [f"--logdir={cli_run.root / 'tensorboard'}", f"--port={port}", "--host=127.0.0.1"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def fetch_tags(plugin):
        try:
            with opener.open(f"http://127.0.0.1:{port}/data/plugin/{plugin}/tags") as response:
                return json.load(response).get(".", ())
        except urllib.error.URLError:
            return ()

    command = [sys.executable, "-m", "tensorboard.main", *flags]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            support.wait_until(lambda: "return/eval" in fetch_tags("scalars"), server)
            scalar_tags, text_tags = fetch_tags("scalars"), fetch_tags("text")
        finally:
            server.terminate()
    assert text_tags == ["configuration"]
    assert scalar_tags.keys() >= SCALAR_TAGS


@pytest.mark.parametrize(
    "command", ["train", "evaluate", "export", "sweep", "report", "tune", "analyze", "actor"]
)
def test_help_imports_neither_numpy_nor_tensorflow(command):
    output = support.run_cli(command, "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert f"rdqn_tf.{command}" in output.stdout
    assert "numpy" not in output.stderr


@pytest.mark.slow
@support.require_module("ale_py", "the atari extra")
def test_evaluate_closes_its_envs(tmp_path):
    """At exit, the Atari emulator writes every instance that still exists to stderr."""
    bindings = ("Task.env = 'ALE/Pong-v5'", "Task.kwargs = {'obs_type': 'ram'}")
    support.train(tmp_path, *bindings, "Task.time_limit = 20", *support.TINY, steps=100, num_envs=1)
    output = support.run_cli("evaluate", f"--root_dir={tmp_path}", "--episodes=1")
    assert "mean return 0" in output.stdout
    assert output.stderr == ""
