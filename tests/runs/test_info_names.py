"""The CSV columns and metric names that the keys of an environment's `info` map to."""

from rdqn_tf.runs.info_names import name_info_column, name_info_metrics

KEYS = ["return", "info_return", "info_info_return", "cost (usd)", "cost [usd]", "a/../b", "a/b"]


def test_info_keys_get_distinct_columns():
    assert len({"return", *map(name_info_column, KEYS)}) == len(KEYS) + 1


def test_info_keys_get_distinct_and_valid_metric_names():
    names = list(name_info_metrics("info", dict.fromkeys(KEYS, 0)))
    assert len(names) == len(KEYS)
    assert all(name.replace("/", "_").isidentifier() for name in names)
    assert (names[0], names[-1]) == ("info/return", "info/a/b")
