"""Computes where QM lies between Retrace and Tree backup as the data becomes more off-policy."""

from __future__ import annotations

import numpy as np

from rdqn_tf.reporting import labels, plots, statistics, tables
from rdqn_tf.tf_compat import importing

EPSILON = 0.2
STALE_FRACTIONS = (0.0, 0.25, 0.5, 0.75, 1.0)
SAMPLE_COUNT = 20


def compute_trade_offs() -> tables.Table:
    """Returns each rule's contraction, variance and bias for randomly sampled behavior policies.

    π and μ are ε-greedy on FrozenLake. In a stale state, μ has a different greedy action.
    """
    importing.import_tensorflow()
    from rdqn_tf import rules
    from rdqn_tf.analysis import tabular_mdp, trade_off
    from rdqn_tf.analysis.return_operator import ReturnOperator
    from rdqn_tf.envs.task import Task

    mdp = tabular_mdp.read_mdp(Task("FrozenLake-v1"), gamma=0.99)
    pi, rng = mdp.make_epsilon_greedy_policy(mdp.optimal_values, EPSILON), np.random.default_rng(0)
    qm_rules = (rules.qm(None, rules.eta), rules.qm(None, rules.beta))
    rows: tables.Table = []
    for fraction in STALE_FRACTIONS:
        for sample_index in range(SAMPLE_COUNT):
            mu = pi.copy()
            for state in rng.permutation(mdp.state_count)[: round(fraction * mdp.state_count)]:
                mu[state] = np.roll(pi[state], rng.integers(1, mdp.action_count))
            for rule in (rules.retrace(), *qm_rules, rules.tree_backup()):
                result = trade_off.compute_trade_off(ReturnOperator(mdp, rule, 0.9, 8, pi, mu))
                metrics = {
                    name: round(getattr(result, name), 6)
                    for name in ("contraction", "variance", "bias")
                }
                rows.append({"rule": rule.name, "share": fraction, "draw": sample_index, **metrics})
    return rows


def plot_trade_offs(rows: tables.Table) -> plots.Figure:
    def make_series(rule: str, metric: str) -> plots.Series:
        values = np.reshape([r[metric] for r in rows if r["rule"] == rule], (-1, SAMPLE_COUNT))
        return plots.Series(
            labels.make_rule_label(rule), STALE_FRACTIONS, statistics.estimate_mean(values.T)
        )

    rule_names = dict.fromkeys(row["rule"] for row in rows)
    panels = {
        metric: [make_series(rule, metric) for rule in rule_names]
        for metric in ("contraction", "variance")
    }
    x_label = "fraction of stale states"
    return plots.plot_lines(
        "FrozenLake", panels, x_label, "", share_axes=False, mark_all_points=True
    )
