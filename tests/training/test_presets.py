"""The gin files that ship with the package."""

import dataclasses
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

from rdqn_tf.config import gin_files
from rdqn_tf.config.bindings import check_effects
from rdqn_tf.config.run_config import open_config
from tests import support

REQUIRED_MODULES = {
    "atari": "ale_py",
    "lunar_lander": "Box2D",
    "minatar": "minatar",
    "minatar_quick": "minatar",
}
PRESETS = [
    path.relative_to(support.ROOT).as_posix()
    for path in sorted((support.ROOT / "gin").rglob("*.gin"))
]
RULE_PRESETS = [preset for preset in PRESETS if preset.startswith("gin/rules/")]
SHORT_RUN_BINDINGS = [
    "Run.steps = 200",
    "Run.warmup_steps = 0",
    "Run.num_envs = 2",
    "Run.batch_size = 4",
    "Run.evaluations = 0",
    "Run.eval_episodes = 1",
    "Run.final_episodes = 1",
    "Run.xla = False",
    "Replay.capacity = 2000",
    "Task.time_limit = 60",
]
EXTENSION_BINDINGS = [
    "q_network.hidden = [32]",
    "q_network.dueling = True",
    "q_network.layer_norm = True",
    "adam.weight_decay = 0.01",
    "learning_rate/linear.start = 3e-3",
    "RDQNAgent.double_q = True",
    "RDQNAgent.td_errors_loss_fn = @huber_loss",
    "RDQNAgent.gradient_clipping = 10",
    "RDQNAgent.target_update_tau = 0.02",
    "RDQNAgent.target_update_period = 1",
    "RDQNAgent.epsilon_greedy = None",
    "RDQNAgent.boltzmann_temperature = @geometric()",
    "Replay.priority_exponent = 0.6",
]


def parametrize_presets(presets, slow_presets=()):
    """Returns a marker that runs a test for each preset whose environment is installed."""
    parameters = []
    for preset in presets:
        marks = [pytest.mark.slow] if preset in slow_presets else []
        if module := REQUIRED_MODULES.get(Path(preset).stem):
            marks.append(support.require_module(module, module))
        parameters.append(pytest.param(preset, marks=marks))
    return pytest.mark.parametrize("preset", parameters)


def make_overrides(preset):
    """Returns the bindings for a short run of `preset`. A rule gets every extension."""
    bindings = list(SHORT_RUN_BINDINGS)
    if "Task.env" not in gin_files.get_bound_values(gin_files.read_config([preset])):
        bindings.append("Task.env = 'CartPole-v1'")
    if preset in RULE_PRESETS:
        bindings += EXTENSION_BINDINGS
    if preset == "gin/recurrent.gin":
        bindings.append("Replay.segment_length = 4")
    return bindings


def compute_initial_loss(model):
    """Returns the loss on a batch of zero observations, unit rewards and a uniform μ."""
    sequences = np.zeros(1, model.plan.sequence_spec.dtype)
    sequences["behavior_probs"] = 1 / model.env_spec.action_count
    sequences["reward"] = sequences["discount"] = 1
    examples = model.agent.compute_targets(support.make_sequence_batch(model, sequences))
    return model.agent.compute_loss(examples).loss


@parametrize_presets(RULE_PRESETS)
def test_a_rule_preset_selects_the_rule_of_its_name(preset):
    with open_config(gin_files.read_config([preset], make_overrides(preset))) as config:
        assert config.agent["rule"].name == Path(preset).stem


@parametrize_presets(PRESETS, slow_presets=set(RULE_PRESETS) - {"gin/rules/qm_retrace_beta.gin"})
def test_a_preset_builds_and_each_of_its_bindings_has_an_effect(preset):
    overrides = make_overrides(preset)
    with support.build_model(*overrides, files=[preset]) as model:
        assert 0 < compute_initial_loss(model) < np.inf
        model.config.check_effects()
        operative_statements = model.config.get_operative_statements()
    # `check_effects` exempts shipped files, so this presents the preset as a user's file.
    statements = [
        dataclasses.replace(statement, is_builtin=not statement.source.endswith(preset))
        for statement in gin_files.read_config([preset], overrides)
    ]
    check_effects(statements, operative_statements)


@pytest.mark.slow
@parametrize_presets(
    [
        "gin/algorithm1.gin",
        "gin/quantiles.gin",
        "gin/recurrent.gin",
        "gin/paper/pixelcopter.gin",
        "gin/rules/qm_retrace_beta.gin",
        "gin/tasks/atari.gin",
        "gin/tasks/lunar_lander.gin",
        "gin/tasks/minatar.gin",
    ]
)
def test_a_preset_of_each_family_trains(preset, tmp_path):
    summary = support.train(tmp_path, *make_overrides(preset), files=[preset]).summary
    assert summary["updates"] > 0
    assert np.isfinite(summary["eval_return"])


@pytest.mark.slow
@pytest.mark.parametrize("deterministic", [True, pytest.param(False, marks=support.needs_reverb)])
def test_all_extensions_together_learn_cartpole(deterministic, tmp_path):
    bindings = ["Task.env = 'CartPole-v1'", "Task.time_limit = 100", "RDQNAgent.rule = @rbis()"]
    bindings += EXTENSION_BINDINGS
    summary = support.train(tmp_path, *bindings, steps=10_000, deterministic=deterministic).summary
    assert summary["eval_return"] > 60  # A random policy's mean return is 22.


@pytest.mark.slow
def test_the_cartpole_preset_solves_cartpole(tmp_path):
    """About four seeds in five succeed, and which ones depends on the CPU's rounding."""
    files = ["gin/cartpole_retrace.gin"]
    for seed in range(5):
        directory, summary = support.train(tmp_path / str(seed), files=files, seed=seed)
        if summary["eval_return"] >= 475:
            break
    assert summary["eval_return"] >= 475

    env, export = gymnasium.make("CartPole-v1"), tf.saved_model.load(directory.policy)
    observation, _ = env.reset(seed=0)
    for _ in range(200):
        observation, _, terminated, _, _ = env.step(export.action(observation[None]).numpy()[0])
        assert not terminated
