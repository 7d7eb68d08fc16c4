"""The stored names of formats 1 and 2 are converted at load."""

import importlib
import pickle
import runpy

import numpy as np
import pytest
import tensorflow as tf

from rdqn_tf.config import gin_files
from rdqn_tf.config.run_config import open_config
from rdqn_tf.networks.gru import ResettableGRU
from rdqn_tf.runs.run_directory import RunDirectory
from rdqn_tf.utils import pickle_migration
from tests.support import DATA


@pytest.mark.parametrize(
    ("stored_name", "current_name"),
    [
        ("networks.copies.Blueprint", "networks.cloning.NetworkTemplate"),
        ("networks.memory.Memory", "networks.gru.ResettableGRU"),
        ("networks.dueling.PenalisedDueling", "networks.dueling.PenalisedDueling"),
        ("networks.scaling.FeatureScaler", "networks.scaling.FeatureScaler"),
        ("networks.builder.q_network", "networks.builder.q_network"),
        ("envs.pixelcopter.Cave", "envs.builtin.pixelcopter.Cave"),
        ("envs.window.Window", "envs.window.Window"),
        ("envs.copy_task.CopyEnv", "envs.builtin.copy_env.CopyEnv"),
        ("envs.last_actions.LastActions", "envs.last_actions.LastActions"),
        ("heads.ScalarHead", "agents.heads.ScalarHead"),
        ("rules.pick", "rules.gather_action_values"),
        ("support.checks.UsageError", "utils.errors.UsageError"),
    ],
)
def test_a_pickled_reference_resolves_to_the_current_object(stored_name, current_name):
    stored_module, _, name = f"rdqn_tf.{stored_name}".rpartition(".")
    pickled = pickle.GLOBAL + f"{stored_module}\n{name}\n".encode() + pickle.STOP
    module, _, name = f"rdqn_tf.{current_name}".rpartition(".")
    assert pickle_migration.load_object(pickled) is getattr(importlib.import_module(module), name)


def test_a_pickled_module_resolves_to_the_current_module():
    pickled = b"ccloudpickle.cloudpickle\nsubimport\n(Vrdqn_tf.schedules\ntR."
    assert pickle_migration.load_object(pickled).__name__ == "rdqn_tf.agents.schedules"


@pytest.mark.parametrize(("path", "version"), [("format_1/memory", 1), ("format_2/cartpole", 2)])
def test_a_stored_run_binds_the_format_that_it_started_in(path, version):
    statements = RunDirectory(DATA / path).read_statements()
    assert gin_files.get_literal(statements, "Compatibility.first_format") == version


def test_a_tf_agents_programs_checkpoint_restores_the_renamed_variables():
    directory = DATA / "format_2/tf_agents"
    program = runpy.run_path(str(directory / "program.py"))
    agent = program["make_agent"]()
    tf.train.Checkpoint(agent=agent).read(str(directory / "checkpoint")).expect_partial()
    q_values = agent.q_function(program["OBSERVATION"])[0]
    np.testing.assert_allclose(q_values, np.load(directory / "q_values.npy"), rtol=1e-5)
    gru = next(x for x in agent.q_function.network.layers if isinstance(x, ResettableGRU))
    assert gru.recurrent_kernel.numpy().min() >= 0.1  # A first timestep does not read it.


def test_a_gin_file_may_use_the_full_names_and_imports_of_release_0_2():
    bindings = [
        "import rdqn_tf.quantiles",
        "rdqn_tf.envs.task.Task.env = 'CartPole-v1'",
        "rdqn_tf.agent.RDQNAgent.head = @rdqn_tf.quantiles.quantiles()",
        "rdqn_tf.quantiles.quantiles.count = 3",
        "rdqn_tf.agent.RDQNAgent.lambda_ = @rdqn_tf.schedules.geometric()",
        "rdqn_tf.config.settings.Run.optimizer = @rdqn_tf.optimizers.rmsprop",
        "rdqn_tf.gaps.wide_gaps.limit = 2",
    ]
    with open_config(gin_files.read_config(bindings=bindings)) as config:
        assert config.agent["head"].count == 3
        assert config.agent["lambda_"].geometric
        assert config.run.optimizer.__name__ == "rmsprop"
