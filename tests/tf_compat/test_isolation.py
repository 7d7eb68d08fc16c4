"""Only `rdqn_tf.tf_compat` may use the private modules of TensorFlow and Keras."""

import ast
import re
from pathlib import Path

import pytest

import rdqn_tf

PACKAGE_DIRECTORY = Path(rdqn_tf.__file__).parent
PRIVATE_NAME_PATTERN = re.compile(
    r"(tensorflow|tf)\.(python|core)\b|(tf_)?keras\.src\b|[\w.]*\b__internal__\b"
)


def iterate_referenced_names(source):
    """Yields each import, attribute access and string, which `import_module` might receive."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute):
            yield f"{getattr(node.value, 'id', '')}.{node.attr}"
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def find_private_names(source):
    return list(filter(PRIVATE_NAME_PATTERN.match, iterate_referenced_names(source)))


@pytest.mark.parametrize(
    "source",
    [
        "import tensorflow.python.eager",
        "from tensorflow import python",
        "from tensorflow.core.protobuf import config_pb2",
        "from tf_keras.src import backend",
        "importlib.import_module('tensorflow.python.eager')",
        "tf.__internal__.FuncGraph",
        "tf.compat.v2.__internal__",
    ],
)
def test_private_names_are_detected(source):
    assert find_private_names(source)


def test_only_tf_compat_uses_private_modules():
    violations = {
        str(path.relative_to(PACKAGE_DIRECTORY)): names
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if not path.is_relative_to(PACKAGE_DIRECTORY / "tf_compat")
        and (names := find_private_names(path.read_text(encoding="utf-8")))
    }
    assert not violations, f"Move these uses of private APIs to rdqn_tf/tf_compat: {violations}"
