"""Third-party environments train, and their scores equal those of a plain loop."""

import gymnasium
import numpy as np
import pytest

import rdqn_tf
from rdqn_tf.envs import probe
from rdqn_tf.envs.run_envs import RunEnvs
from rdqn_tf.envs.task import Task
from tests import support
from tests.envs.trait_envs import get_final_seeds, run_plain_loop

GRID_OPTIONS = {"start_loc": 0, "goal_loc": 15}
# The id, Task.kwargs, Task.reset_options and the minimum return after training.
THIRD_PARTY_ENVS = [
    ("gym_anytrading:stocks-v0", {"window_size": 5, "frame_bound": (5, 200)}, None, 0),
    ("gym_simplegrid:SimpleGrid-4x4-v0", {}, GRID_OPTIONS, 0.49),  # The shortest path.
    ("tests.envs.tic_tac_toe:TicTacToe-v0", {}, None, 0.6),  # A random policy scores 0.3.
]


@pytest.mark.parametrize(("env_id", "kwargs", "options"), [x[:3] for x in THIRD_PARTY_ENVS])
def test_env_passes_the_probe_and_validation(env_id, kwargs, options):
    with RunEnvs(Task(env_id, kwargs, reset_options=options, time_limit=20), None) as run_envs:
        rollout = list(probe.iterate_rollout(run_envs.task.make_env(), 0, 50))
        assert any(reward for _, reward in rollout)
        assert bool(run_envs.spec.action.mask_placement) == ("TicTacToe" in env_id)


@pytest.mark.slow
@pytest.mark.parametrize(("env_id", "kwargs", "options", "min_return"), THIRD_PARTY_ENVS)
def test_cli_and_learn_report_the_plain_loops_score(
    env_id, kwargs, options, min_return, tmp_path, capfd
):
    bindings = [f"Task.kwargs = {kwargs}", f"Task.reset_options = {options}"]
    flags = [f"--env={env_id}", "--steps=4000", "--deterministic", f"--root_dir={tmp_path}"]
    support.run_cli_in_process(
        capfd, "train", *flags, *(f"--gin_param={binding}" for binding in bindings)
    )
    run = rdqn_tf.learn(env_id, steps=4000, deterministic=True, gin_params=bindings, verbose=False)
    assert run.summary["eval_return"] == support.read_summary(tmp_path)["eval_return"] >= min_return

    class ResetOptionsWrapper(gymnasium.Wrapper):
        def reset(self, *, seed=None):
            return self.env.reset(seed=seed, options=options)

    def compute_returns(seeds):
        env = ResetOptionsWrapper(gymnasium.make(env_id, disable_env_checker=True, **kwargs))
        return run_plain_loop(env, lambda observation, _: run.policy(observation), seeds)

    seeds = get_final_seeds(run.summary)
    assert run.summary["eval_return"] == pytest.approx(np.mean(compute_returns(seeds)))
    np.testing.assert_allclose(run.policy.evaluate(episodes=10), compute_returns(range(10)), 1e-5)
