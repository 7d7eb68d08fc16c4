"""One test for each private API that `rdqn_tf.tf_compat` uses.

Private modules are imported inside the tests, so that a moved module fails only its own test.
"""

import contextlib
import importlib
import importlib.util

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.networks import q_network
from tf_agents.specs import BoundedTensorSpec

from rdqn_tf.tf_compat import forks, internals

SCALAR_SPEC = tf.TensorSpec(())


@contextlib.contextmanager
def require_private_api(name):
    """Converts any failure in the block into one that names the API."""
    try:
        yield
    except Exception as error:
        raise AssertionError(
            f"The private API {name} has changed in TensorFlow {tf.__version__} or its companion "
            f"packages. Update rdqn_tf/tf_compat. Cause: {error!r}"
        ) from error


def trace_scalar_function(function):
    return tf.function(function, autograph=False).get_concrete_function(SCALAR_SPEC)


def test_failure_message_names_the_api():
    with (
        pytest.raises(AssertionError, match=r"private API tf\._removed has changed"),
        require_private_api("tf._removed"),
    ):
        tf._removed()


@require_private_api("tensorflow.python.eager.context._context._initialized")
def test_context_reports_initialization(monkeypatch):
    monkeypatch.setattr(forks, "_is_forked_from_tensorflow", False)
    tf.ones(1)
    forks._record_fork()
    assert forks._is_forked_from_tensorflow


@require_private_api("tensorflow.python.eager.context.Context.config")
def test_context_returns_a_copy_of_its_config():
    from tensorflow.python.eager import context

    config = context.context().config
    assert isinstance(config, tf.compat.v1.ConfigProto)
    config.inter_op_parallelism_threads = -1
    assert context.context().config.inter_op_parallelism_threads != -1


@require_private_api("tensorflow.python.eager.context.Context.get_function_def/add_function_def")
def test_second_registration_outlives_the_function():
    from tensorflow.python.eager import context

    concrete_function, eager_context = trace_scalar_function(lambda x: x + 1), context.context()
    name = concrete_function.function_def.signature.name
    eager_context.add_function_def(eager_context.get_function_def(name))
    eager_context.remove_function(name)  # Garbage collection of the function does the same.
    assert eager_context.has_function(name)


@require_private_api("ConcreteFunction.function_def and its attribute _user_specified_name")
def test_function_digest_ignores_generated_names():
    from rdqn_tf.tf_compat.function_cache import _compute_digest

    first, renamed, different = (
        _compute_digest(trace_scalar_function(function).function_def, {})
        for function in (lambda x: x + 1, lambda y: y + 1, lambda x: x + 2)
    )
    assert first == renamed != different


@require_private_api("tensorflow.python.eager.execute.execute")
def test_execute_calls_a_function_by_name():
    from tensorflow.python.eager import context, execute

    variable = tf.Variable(3.0)
    concrete_function = trace_scalar_function(lambda x: x * variable)
    inputs = [tf.constant(2.0), *concrete_function.captured_inputs]
    (output,) = execute.execute(concrete_function.name, 1, inputs, None, context.context())
    assert output == 6


@require_private_api("tensorflow.python.framework.ops.EagerTensor")
def test_eager_tensor_constructor_takes_an_array():
    from tensorflow.python.framework.ops import EagerTensor

    tensor = EagerTensor(np.ones(64, np.int16), "")
    assert (tensor.dtype, tensor.numpy().sum()) == (tf.int16, 64)


@require_private_api("EagerTensor._numpy")
def test_eager_tensor_exposes_an_array():
    array = tf.constant([1, 2])._numpy()
    assert (type(array), array.tolist()) == (np.ndarray, [1, 2])


@require_private_api("FuncGraph.captures")
def test_graph_captures_a_variable_by_its_handle():
    variable = tf.Variable(3.0)
    concrete_function = trace_scalar_function(lambda x: x * variable)
    ((external, internal),) = concrete_function.graph.captures
    assert external is variable.handle
    assert internal is concrete_function.inputs[-1]


@require_private_api("tensorflow.core.protobuf.config_pb2.CallableOptions")
def test_callable_options_have_feeds_fetches_and_targets():
    from tensorflow.core.protobuf import config_pb2

    options = config_pb2.CallableOptions(feed=["a:0"], fetch=["b:0"], target=["c"])
    assert [*options.feed, *options.fetch, *options.target] == ["a:0", "b:0", "c"]


@require_private_api("tf.compat.v1.Session._make_callable_from_options")
def test_inline_session_runs_on_copies_of_variables():
    from rdqn_tf.tf_compat.functions import InlineSession

    variable = tf.Variable(3.0)
    session = InlineSession([variable])
    multiply = session.wrap_function(lambda x: [x * variable], [SCALAR_SPEC])
    session.load(np.array(5, np.float32))
    assert (multiply(np.array(2, np.float32)), variable.numpy()) == ([10], 3)


@require_private_api("tensorflow.python.distribute.distribute_lib.UpdateContext")
def test_update_context_selects_a_replica():
    from tensorflow.python.distribute import distribute_lib

    with distribute_lib.UpdateContext(0):
        assert distribute_lib.get_update_replica_id() == 0
    assert distribute_lib.get_update_replica_id() is None


@require_private_api("tensorflow.python.eager.record.stop_recording")
def test_stop_recording_hides_operations_from_a_tape():
    from tensorflow.python.eager import record

    variable = tf.Variable(3.0)
    with tf.GradientTape() as tape, record.stop_recording():
        output = 2 * variable
    assert tape.gradient(output, variable) is None


@require_private_api("tensorflow.python.eager.record.record_operation")
def test_record_operation_defines_a_gradient():
    from rdqn_tf.tf_compat.functions import call_with_gradient

    x = tf.constant(3.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        output = call_with_gradient(lambda: 2 * x, [x], lambda upstream: [7 * upstream])
    assert (output, tape.gradient(output, x)) == (6, 7)


@require_private_api("tensorflow.python.util._pywrap_util_port.IsMklEnabled")
def test_onednn_status_is_a_bool():
    from tensorflow.python.util import _pywrap_util_port

    assert isinstance(_pywrap_util_port.IsMklEnabled(), bool)


@pytest.mark.skipif(not importlib.util.find_spec("tf_keras"), reason="TensorFlow includes Keras 2")
@pytest.mark.parametrize("version", [1, 2])
@require_private_api("tf_keras.api._v1.keras and tf_keras.api._v2.keras")
def test_keras_2_has_versioned_api_packages(version):
    keras = importlib.import_module(f"tf_keras.api._v{version}.keras")
    assert keras.layers.Layer is tf.keras.layers.Layer
    assert keras.__path__[0].endswith("keras")
    assert {"losses", "metrics", "optimizers", "initializers"} <= set(dir(keras))


@pytest.mark.parametrize("xla", [False, True])
@require_private_api("tf.__internal__.get_enclosing_xla_context")
def test_xla_context_is_detected_during_tracing(xla):
    results = []
    function = tf.function(
        lambda: results.append(internals.is_in_xla_context()), jit_compile=xla, autograph=False
    )
    function.get_concrete_function()
    assert results == [xla]


@require_private_api("tf_agents.networks.Network._saved_kwargs")
def test_network_records_its_constructor_arguments():
    action_spec = BoundedTensorSpec((), tf.int32, 0, 1)
    network = q_network.QNetwork(tf.TensorSpec([1]), action_spec, fc_layer_params=(3,))
    kwargs = internals.get_network_kwargs(network)
    assert (kwargs["action_spec"], kwargs["fc_layer_params"]) == (action_spec, (3,))


@require_private_api("keras.layers.Dropout._random_generator._generator")
def test_dropout_exposes_its_generator():
    layer = tf.keras.layers.Dropout(0.5, force_generator=True)
    layer(tf.ones((1, 2)), training=True)
    assert isinstance(internals.get_random_generator(layer), tf.random.Generator)


@require_private_api("keras.optimizers.legacy.Optimizer._create_all_weights")
def test_legacy_optimizer_creates_its_slots():
    optimizer = tf.keras.optimizers.legacy.Adam()
    internals.build_optimizer(optimizer, [tf.Variable([1.0, 2.0])])
    assert [tuple(variable.shape) for variable in optimizer.variables()] == [(), (2,), (2,)]


@require_private_api("keras.optimizers.legacy.Adam._resource_apply_dense and apply_state['lr_t']")
def test_weight_decay_applies_to_kernels_but_not_biases():
    kernel, bias = tf.Variable(tf.ones((3, 2))), tf.Variable(tf.ones(2))
    optimizer = internals.AdamW(weight_decay=0.2, learning_rate=0.5)
    optimizer.apply_gradients([(tf.zeros_like(variable), variable) for variable in (kernel, bias)])
    np.testing.assert_allclose(kernel, 0.9)
    np.testing.assert_allclose(bias, 1)


@require_private_api("keras.optimizers.legacy.Adam._resource_apply_sparse")
def test_weight_decay_applies_with_sparse_gradients():
    embedding = tf.Variable(tf.ones((3, 2)))
    optimizer = internals.AdamW(weight_decay=0.2, learning_rate=0.5)
    optimizer.apply_gradients([(tf.IndexedSlices(tf.zeros((1, 2)), [0], (3, 2)), embedding)])
    np.testing.assert_allclose(embedding, 0.9)


@require_private_api("Trackable._lookup_dependency")
def test_restore_looks_attributes_up_by_name(tmp_path):
    class Renamed(internals.RenamedAttributes, tf.Module):
        renamed_attributes = {"old": "new"}  # noqa: RUF012

    path = tf.train.Checkpoint(old=tf.Variable(3.0)).write(str(tmp_path / "checkpoint"))
    module = Renamed()
    module.new = tf.Variable(0.0)
    tf.train.Checkpoint(module).read(path)
    assert module.new.numpy() == 3
