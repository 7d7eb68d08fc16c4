"""Replicas, multi-worker clusters and remote actors, all on the loopback interface."""

import json
import signal

import numpy as np
import pandas as pd
import pytest

from tests import support
from tests.support import (
    load_checkpoint_variables,
    make_tiny_flags,
    needs_reverb,
    read_logged_step,
    run_cli,
    run_cli_in_process,
    start_cli,
    wait_for_exit,
    wait_until,
)

# Short rounds, so that later ones have importance weights, and clipping limits that are reached.
# With so large an epsilon, an RMSProp step is proportional to the gradient.
EQUIVALENCE_BINDINGS = (
    "RDQNAgent.gradient_clipping = 0.05",
    "Replay.priority_exponent = 1.0",
    "Run.updates_per_round = 16",
    "Run.optimizer = @rmsprop",
    "rmsprop.epsilon = 1.0",
    "rmsprop.learning_rate = 0.1",
    "rmsprop.global_clipnorm = 0.08",
    "q_network.dueling_penalty = 0.1",
)

MIRRORED_AGENT_PROGRAM = """
from rdqn_tf.config.settings import Devices
from rdqn_tf.training.distributed import strategies
import numpy as np, tensorflow as tf
strategy = strategies.create_strategy(Devices(cpu_replicas=2))
from tests.agents.factories import get_kernels, make_agent, make_experience
batch = (make_experience(6), np.linspace(0.1, 1, 8, dtype=np.float32))
settings = {"gradient_clipping": 0.5, "target_update_tau": 0.5}
single_agent = make_agent(**settings)
single_agent.train(*batch)
with strategy.scope():
    mirrored_agent = make_agent(**settings)
shards = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors(batch))
tf.function(lambda shard: strategy.run(mirrored_agent.train, shard))(next(iter(shards)))
np.testing.assert_allclose(get_kernels(mirrored_agent), get_kernels(single_agent), atol=1e-6)
print(mirrored_agent.train_step_counter.numpy())
"""


def train_on_cluster(roots, *flags):
    """Runs `train` to completion on a cluster with one worker for each directory in `roots`."""
    cluster = {"worker": [f"localhost:{support.find_free_port()}" for _ in roots]}
    workers = []
    for index, root in enumerate(roots):
        tf_config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        worker_flags = (*flags, f"--root_dir={root}", "--strategy=multi_worker")
        workers.append(start_cli("train", *worker_flags, env={"TF_CONFIG": tf_config}))
    try:
        for worker in workers:
            wait_for_exit(worker)
    finally:
        for worker in workers:
            worker.kill()


@pytest.mark.slow
def test_agent_train_on_two_replicas_equals_one_device(tmp_path):
    assert support.run_program(MIRRORED_AGENT_PROGRAM, tmp_path).stdout == "1\n"


@pytest.mark.slow
def test_all_strategies_make_equal_updates_and_exchange_checkpoints(tmp_path, capfd):
    single, mirrored, chief = (tmp_path / name for name in ("single", "mirrored", "chief"))
    flags = [*make_tiny_flags("unused", *EQUIVALENCE_BINDINGS, steps=240), "--deterministic"]
    run_cli_in_process(capfd, "train", *flags, f"--root_dir={single}")
    run_cli("train", *flags, f"--root_dir={mirrored}", "--strategy=mirrored", "--cpu_replicas=2")
    train_on_cluster([chief, tmp_path / "follower"], *flags)
    assert not (tmp_path / "follower").exists()
    expected_variables = load_checkpoint_variables(single)
    assert expected_variables[-1] == 48  # The update count.
    for root in (mirrored, chief):
        assert support.read_summary(root)["replicas"] == 2
        for actual, expected in zip(
            load_checkpoint_variables(root), expected_variables, strict=True
        ):
            np.testing.assert_allclose(actual, expected, atol=1e-5)

    # Each run resumes under a different strategy.
    flags.append("--steps=300")
    run_cli("train", *flags, f"--root_dir={single}", "--cpu_replicas=2")
    run_cli_in_process(capfd, "train", *flags, f"--root_dir={chief}")
    train_on_cluster([mirrored] * 2, *flags)
    expected_variables = load_checkpoint_variables(chief)
    for root in (single, mirrored):
        for actual, expected in zip(
            load_checkpoint_variables(root), expected_variables, strict=True
        ):
            np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-4)


@pytest.mark.slow
def test_a_cluster_trains_a_network_with_batch_normalization(tmp_path):
    binding_flags = support.make_binding_flags(
        "import tests.toy_tasks",
        "Run.network = @make_batch_norm_network",
        "adam.weight_decay = 0.01",
    )
    train_on_cluster([tmp_path] * 2, "--env=CartPole-v1", "--steps=600", *binding_flags)
    moving_variance = support.load_checkpoint_state(tmp_path)["learner"]["variables"]["online"][5]
    assert np.isfinite(moving_variance).all()
    assert not np.allclose(moving_variance, 1)


@pytest.mark.slow
def test_the_cartpole_preset_learns_on_two_replicas(tmp_path):
    flags = ("--gin_file=gin/cartpole_retrace.gin", "--steps=15000", "--deterministic")
    run_cli("train", *flags, "--cpu_replicas=2", f"--root_dir={tmp_path}")
    assert support.read_summary(tmp_path)["eval_return"] > 150


@pytest.mark.slow
@needs_reverb
def test_actors_can_join_and_leave_and_survive_a_learner_restart(tmp_path):
    port, root = support.find_free_port(), tmp_path / "run"
    gate_bindings = support.make_gate_bindings(tmp_path / "gates", 3_000)
    flags = make_tiny_flags(root, *gate_bindings, "Run.num_envs = 2", steps=24_000)
    learner_flags = [*flags, f"--actor_port={port}"]
    actor_flags = [flag for flag in flags if "root_dir" not in flag]
    actor_flags.append(f"--learner=localhost:{port}")

    learner = start_cli("train", *learner_flags)
    stderr = run_cli("actor", *actor_flags, "--gin_param=RDQNAgent.horizon=4", status=2).stderr
    assert "horizon: 8 -> 4" in stderr
    killed_actor = start_cli("actor", *actor_flags)
    wait_until(lambda: read_logged_step(root) > 1_500, learner)
    killed_actor.kill()
    wait_for_exit(killed_actor, -signal.SIGKILL)

    step, uniform_actor = read_logged_step(root), start_cli("actor", *actor_flags, "--epsilon=1.0")
    wait_until(lambda: read_logged_step(root) > step + 3_000, learner)
    learner.terminate()
    wait_for_exit(learner, 128 + signal.SIGTERM)
    (tmp_path / "gates/3000").unlink()
    assert "resuming at step" in run_cli("train", *learner_flags).stdout
    actor_stdout = wait_for_exit(uniform_actor).stdout
    assert "Lost the learner" in actor_stdout
    assert "has finished" in actor_stdout

    assert support.read_summary(root)["updates"] == 24_000 - 1_000
    metrics = pd.read_csv(root / "metrics.csv").set_index("name")["value"]
    assert metrics["trace/policy_lag"].max() > 0
    assert metrics["discrepancy/eta"].iloc[-1] > 0.35  # The stored μ is the actor's, uniform one.


@needs_reverb
@pytest.mark.parametrize("command", ["train", "actor"])
def test_a_learner_or_an_actor_times_out_without_its_peer(command, tmp_path):
    port, flags = support.find_free_port(), ["--env=CartPole-v1", "--gin_param=Actors.patience=0.5"]
    if command == "train":
        flags += [f"--actor_port={port}", f"--root_dir={tmp_path}"]
    else:
        flags += [f"--learner=localhost:{port}"]
    assert "Timed out after 0.5 s" in run_cli(command, *flags, status=1).stderr
