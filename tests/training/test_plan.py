"""The round sizes, the update count and the memory estimate that follow from the settings."""

import gin
import gymnasium
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rdqn_tf
from rdqn_tf.agents.target_update import TargetUpdateSchedule
from rdqn_tf.config.settings import Run
from rdqn_tf.training.plan import TrainingPlan
from tests import support
from tests.cue_envs import BinaryCueEnv

CARTPOLE = "Task.env = 'CartPole-v1'"


def list_rounds(plan, update_count):
    """Returns the rounds that remain after `update_count` gradient steps."""
    rounds = []
    while (next_round := plan.get_next_round(update_count)).update_count:
        rounds.append(next_round)
        update_count += next_round.update_count
    return rounds


@given(st.integers(1, 300), st.integers(1, 64), st.sampled_from([0.1, 0.3, 1.0, 2.5]), st.data())
def test_rounds_follow_the_update_ratio_and_never_span_a_target_update(
    period, max_round_size, ratio, data
):
    schedule, run = TargetUpdateSchedule(period, 1.0), Run(steps=1000, updates_per_step=ratio)
    plan = TrainingPlan(run, schedule, None, schedule.fit_round_size(max_round_size), 1, 1, 100)
    rounds, update_counts = list_rounds(plan, 0), [0]
    for step, round_size in rounds:
        start, end = update_counts[-1], update_counts[-1] + round_size
        assert 1 <= round_size <= max_round_size
        assert schedule.count_updates_between(start, end - 1) == 0
        assert end <= (step - 100) * ratio + 1e-6 < end + max(ratio, 1) + 1e-6
        update_counts.append(end)
    assert update_counts[-1] == int(900 * ratio)
    resume_index = data.draw(st.integers(0, len(rounds)))
    assert list_rounds(plan, update_counts[resume_index]) == rounds[resume_index:]


@pytest.mark.parametrize(
    ("ratio", "period"),
    [
        (1.0, 128),
        (0.3, 128),
        pytest.param(0.3, 77, marks=pytest.mark.slow),
        pytest.param(2.5, 1000, marks=pytest.mark.slow),
    ],
)
def test_a_run_makes_updates_per_step_updates_for_each_step(ratio, period, tmp_path):
    bindings = (CARTPOLE, f"RDQNAgent.target_update_period = {period}", *support.TINY)
    settings = {"steps": 2000, "warmup_steps": 300, "updates_per_step": ratio}
    summary = support.train(tmp_path, *bindings, **settings).summary
    assert summary["updates"] == int(1700 * ratio)
    assert summary["updates"] == support.load_checkpoint_variables(tmp_path)[-1]
    assert 2000 <= summary["env_steps"] < 2008


def test_a_large_batch_size_shortens_the_rounds():
    with support.build_model(CARTPOLE, "Run.batch_size = 65_536") as model:
        assert model.plan.round_size == 4


def test_double_q_makes_the_rounds_shorter_than_the_target_update_period():
    with support.build_model(CARTPOLE, "RDQNAgent.double_q = True") as model:
        assert model.plan.round_size < 128


@gin.configurable
def discrete_cue_env(state_count=2, action_count=2):
    return BinaryCueEnv(gymnasium.spaces.Discrete(state_count), int, actions=action_count)


@pytest.mark.parametrize(
    ("bindings", "cause"),
    [
        (["discrete_cue_env.state_count = 100_000_000"], "100,000,000 inputs"),
        (
            ["discrete_cue_env.action_count = 10_000"],
            "Replay.capacity = 100,000, with 10,000 actions",
        ),
        (["Run.batch_size = 65_536", "q_network.hidden = [8192]"], "Run.batch_size = 65,536"),
        (["Run.num_envs = 1024", "Task.workers = True"], "Run.num_envs = 1,024"),
    ],
    ids=["network", "replay", "batch", "workers"],
)
def test_an_excessive_memory_estimate_raises_with_its_cause(bindings, cause, monkeypatch, tmp_path):
    monkeypatch.setattr("rdqn_tf.utils.system.get_free_memory", lambda: 4e9)
    root = tmp_path / "run"
    with pytest.raises(rdqn_tf.UsageError, match=f"GB of memory.*{cause}"):
        rdqn_tf.learn(gin_params=["Task.env = @discrete_cue_env", *bindings], root_dir=root)
    assert not root.exists()
