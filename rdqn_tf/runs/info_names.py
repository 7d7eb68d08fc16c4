"""Names the scalars of an environment's `info` as metrics and as CSV columns."""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping

from rdqn_tf.utils import files

FIXED_COLUMNS = ["step", "return", "length"]
_MAX_NAME_LENGTH = 200


def name_info_metrics(prefix: str, info: Mapping[str, float]) -> dict[str, float]:
    """Returns `info` under distinct names that TensorBoard and MLflow both accept."""
    return {f"{prefix}/{_sanitize_key(key)}": value for key, value in info.items()}


def name_info_column(key: str) -> str:
    """Returns a column name that no other key and no fixed column has."""
    is_reserved = re.fullmatch(f"(info_)*({'|'.join(FIXED_COLUMNS)})", key)
    return f"info_{key}" if is_reserved else files.escape_spreadsheet_text(key)


def _sanitize_key(key: str) -> str:
    is_valid = all(re.fullmatch(r"[\w. -]+", x) and x.strip(".") for x in key.split("/"))
    if is_valid and len(key) <= _MAX_NAME_LENGTH:
        return key
    # The checksum keeps "cost ($)" and "cost (%)" apart.
    name = "_".join(re.findall(r"\w+", key))[:_MAX_NAME_LENGTH]
    return f"{name}_{zlib.crc32(ascii(key).encode()) % 2**16:04x}"
