import signal

import gin
import hypothesis
import pytest

import rdqn_tf
from rdqn_tf.tf_compat import importing
from tests.cue_envs import CUE_ENV_ID, QUICK_RUN

# A shell's background job ignores SIGINT, and the subprocesses under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


def pytest_sessionstart(session):
    """Imports TensorFlow silently, except in the xdist controller, which runs no test."""
    if not session.config.pluginmanager.has_plugin("dsession"):
        importing.import_tensorflow()


def pytest_collection_modifyitems(config, items):
    """Deselects the Reverb tests on Python 3.14, where runs/test_stacks.py runs them on 3.11."""
    from tests import support

    reverb_items = [item for item in items if item.get_closest_marker("reverb")]
    if not support.IS_REVERBS_PLATFORM:
        for item in reverb_items:
            item.add_marker(pytest.mark.skip(reason="Reverb has a wheel only for Linux on x86-64"))
    elif not support.IS_REVERBS_PYTHON:
        config.hook.pytest_deselected(items=reverb_items)
        items[:] = [item for item in items if item not in reverb_items]


@pytest.fixture(scope="session", autouse=True)
def large_graph_cache():
    """Tracing is most of a short run's time, so tests of one configuration share its graphs."""
    from rdqn_tf.training.graphs import DEFAULT_GRAPH_CACHE

    DEFAULT_GRAPH_CACHE.max_size = 32


@pytest.fixture(autouse=True)
def empty_gin_config():
    gin.clear_config()
    yield
    gin.clear_config()


@pytest.fixture(scope="session")
def cue_run():
    """A finished `QUICK_RUN`, shared by all tests. Its `save` method writes a private copy."""
    return rdqn_tf.learn(CUE_ENV_ID, **QUICK_RUN)
