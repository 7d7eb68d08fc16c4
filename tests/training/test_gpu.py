"""GPU support that can be tested without a GPU."""

import contextlib
import functools
import os
import subprocess
import sys
from unittest import mock

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

from rdqn_tf.config import gin_files, run_config
from rdqn_tf.tf_compat import placement
from rdqn_tf.training import builder
from rdqn_tf.training.model import Model
from tests import support

# TensorFlow replaces these ops before device placement, so they need no kernel.
STRUCTURAL_OPS = {"Placeholder", "PartitionedCall", "StatefulPartitionedCall"}
KERNEL_CASES = {
    "pixels": [
        *("include 'gin/tasks/pixelcopter.gin'", "q_network.hidden = [8]"),
        *("Run.updates_per_round = 2", "Replay.priority_exponent = 0.5"),
        *("RDQNAgent.rule = @rbis()", "q_network.dueling = True"),
    ],
    "recurrent": [
        *("Task.env = 'Taxi-v4'", "Task.action_mask = True", "include 'gin/recurrent.gin'"),
        *("include 'gin/quantiles.gin'", "RDQNAgent.horizon = 2", "RDQNAgent.rule = @qm()"),
    ],
    "double_q": [
        "Task.env = 'CartPole-v1'",
        *("RDQNAgent.double_q = True", "RDQNAgent.gradient_clipping = 1.0"),
    ],
}
# Logical devices can be configured only before TensorFlow initializes, so this needs a process.
REPLICATED_PROGRAM = """
from rdqn_tf.tf_compat import importing
importing.import_tensorflow()
from tests.training import test_gpu
for bindings in test_gpu.KERNEL_CASES.values():
    test_gpu.assert_train_step_has_gpu_kernels(*bindings, "Devices.cpu_replicas = 2")
"""
# Replaces TensorFlow, and prints the setting that TensorFlow would read.
TENSORFLOW_STUB = """
import os
print(os.getenv("TF_FORCE_GPU_ALLOW_GROWTH"), flush=True)
os._exit(0)
"""
SWEEP_WORKER_PROGRAM = "from rdqn_tf.experiments import jobs; jobs.run_job(jobs.Job([]))"


@functools.cache
def list_gpu_kernels(op_name):
    registered = kernels.get_registered_kernels_for_op(op_name).kernel
    return [kernel for kernel in registered if kernel.device_type in ("GPU", "DEFAULT")]


def find_ops_without_gpu_kernel(graph):
    def get_dtypes(node, attribute):
        return set(node.attr[attribute].list.type or [node.attr[attribute].type])

    def supports_node(kernel, node):
        return all(
            get_dtypes(node, constraint.name) <= set(constraint.allowed_values.list.type)
            for constraint in kernel.constraint
            if constraint.name in node.attr
        )

    graph_def = graph.as_graph_def()
    nodes = (*graph_def.node, *(node for f in graph_def.library.function for node in f.node_def))
    return {
        f"{node.op} {[tf.as_dtype(x.type).name for x in node.attr.values() if x.type]}"
        for node in nodes
        if node.op not in STRUCTURAL_OPS
        and not any(supports_node(kernel, node) for kernel in list_gpu_kernels(node.op))
    }


def assert_train_step_has_gpu_kernels(*bindings):
    with (
        mock.patch.object(placement, "has_gpu", return_value=True),
        support.build_components(*bindings, "Run.xla = False") as components,
    ):
        unsupported_ops = find_ops_without_gpu_kernel(components.learner.train_step.graph)
    assert not unsupported_ops, unsupported_ops


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this wheel has no GPU kernels")
class TestKernels:
    def test_a_uint8_gather_has_no_gpu_kernel(self):
        gather = tf.function(lambda x: tf.gather(x, [0]), autograph=False)
        graph = gather.get_concrete_function(tf.zeros(2, tf.uint8)).graph
        (unsupported_op,) = find_ops_without_gpu_kernel(graph)
        assert "GatherV2" in unsupported_op

    @pytest.mark.parametrize(
        "case",
        ["pixels", *(pytest.param(x, marks=pytest.mark.slow) for x in ("recurrent", "double_q"))],
    )
    def test_every_op_of_the_train_step_has_a_gpu_kernel(self, case):
        assert_train_step_has_gpu_kernels(*KERNEL_CASES[case])

    @pytest.mark.slow
    def test_every_op_of_a_replicated_train_step_has_a_gpu_kernel(self):
        subprocess.run([sys.executable, "-c", REPLICATED_PROGRAM], cwd=support.ROOT, check=True)


@pytest.mark.parametrize(("width", "device"), [(64, "CPU"), (512, "GPU")])
def test_only_a_large_network_is_placed_on_the_gpu(width, device, monkeypatch):
    monkeypatch.setattr(placement, "has_gpu", lambda: True)
    bindings = ["Task.env = 'CartPole-v1'", f"q_network.hidden = [{width}, {width}]"]
    with contextlib.ExitStack() as cleanup:
        config = cleanup.enter_context(run_config.open_config(gin_files.read_config([], bindings)))
        config, envs = builder.probe_env(config, cleanup)
        assert Model(config, envs.spec).device == device


@pytest.mark.parametrize(
    ("arguments", "user_value", "expected"),
    [
        (["-m", "rdqn_tf.train", "--env=CartPole-v1"], None, "true"),
        (["-c", SWEEP_WORKER_PROGRAM], None, "true"),
        (["-c", "import rdqn_tf; rdqn_tf.learn"], None, "true"),
        (["-c", "import rdqn_tf; rdqn_tf.learn"], "false", "false"),
    ],
    ids=["train", "sweep_worker", "learn", "user_override"],
)
def test_gpu_memory_growth_is_enabled_before_tensorflow_is_imported(
    arguments, user_value, expected, tmp_path
):
    """Without memory growth, one process would allocate all of a GPU's memory."""
    (tmp_path / "tensorflow.py").write_text(TENSORFLOW_STUB)
    environ = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (tmp_path, support.ROOT)))}
    environ.pop("TF_FORCE_GPU_ALLOW_GROWTH", None)
    if user_value:
        environ["TF_FORCE_GPU_ALLOW_GROWTH"] = user_value
    stdout = subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environ)
    assert stdout.decode().strip() == expected
