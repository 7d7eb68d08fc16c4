"""Converts Gymnasium spaces to and from JSON values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gymnasium import spaces


def serialize_space(space: Any) -> dict[str, Any]:
    """Returns a space as strict JSON, with its bounds, dtypes, key order and `is_stacked` marker.

    Args:
        space: A `Box`, `Discrete`, `MultiDiscrete` or `MultiBinary`, or a `Tuple` or `Dict` of
            those.
    """
    if isinstance(space, spaces.Dict):
        return {"dict": [[key, serialize_space(subspace)] for key, subspace in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"tuple": [serialize_space(subspace) for subspace in space]}
    record: dict[str, Any] = {"shape": list(space.shape), "dtype": str(space.dtype)}
    if getattr(space, "is_stacked", False):
        record["is_stacked"] = True
    if isinstance(space, spaces.MultiBinary):
        # Gymnasium distinguishes MultiBinary(3) from MultiBinary([3]).
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist(), **record}
    if isinstance(space, spaces.Box):
        type_name, arrays = "Box", {"low": space.low, "high": space.high}
    elif isinstance(space, spaces.Discrete):
        type_name, arrays = "Discrete", {"sizes": space.n, "start": space.start}
    else:
        type_name, arrays = "MultiDiscrete", {"sizes": space.nvec, "start": space.start}
    record |= {name: _serialize_array(array) for name, array in arrays.items()}
    return {"type": type_name, **record}


def deserialize_space(record: dict[str, Any]) -> spaces.Space[Any]:
    """Returns the space that `serialize_space` converted to `record`."""
    if "dict" in record:
        return spaces.Dict([(key, deserialize_space(child)) for key, child in record["dict"]])
    if "tuple" in record:
        return spaces.Tuple(map(deserialize_space, record["tuple"]))
    # A stored action space may have only the keys "sizes", "start" and "dtype".
    shape = record["shape"] if "shape" in record else np.shape(record["start"])
    type_name, dtype = record.get("type", "MultiDiscrete" if shape else "Discrete"), record["dtype"]

    def read_array(name: str) -> Any:
        return np.resize(np.array(record[name], dtype), shape)

    space: Any
    if type_name == "Box":
        space = spaces.Box(read_array("low"), read_array("high"), dtype=dtype)
    elif type_name == "Discrete":
        space = spaces.Discrete(read_array("sizes")[()], start=read_array("start")[()], dtype=dtype)
    elif type_name == "MultiDiscrete":
        space = spaces.MultiDiscrete(read_array("sizes"), dtype, start=read_array("start"))
    else:
        space = spaces.MultiBinary(record["n"])
    if record.get("is_stacked"):
        space.is_stacked = True
    return space


def _serialize_array(array: Any) -> list[Any]:
    """Returns the shortest trailing sub-array whose repetition gives `array`, flattened.

    A uniform array has one element, and the bounds of a frame stack have those of one frame. JSON
    has no infinity, so infinite values become the strings "inf" and "-inf".
    """
    array = np.asarray(array)
    while array.ndim and array.size and array.tobytes() == array[:1].tobytes() * len(array):
        array = array[0]
    return [x if math.isfinite(x) else str(x) for x in array.ravel().tolist()]
