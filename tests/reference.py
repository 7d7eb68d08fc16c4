"""A slow, independent NumPy implementation of the paper's return, and random inputs for it."""

import numpy as np

from rdqn_tf import rules

# Z, the baseline, and C as a function of (λ, π, μ, whether the action is greedy).
PER_DECISION_RULES = {
    "dqn": ("max", "taken", lambda lam, pi, mu, greedy: 0),
    "n_step": ("max", "max", lambda lam, pi, mu, greedy: 1),
    "watkins": ("max", "taken", lambda lam, pi, mu, greedy: lam * greedy),
    "q_star": ("max", "taken", lambda lam, pi, mu, greedy: lam),
    "peng": ("max", "max", lambda lam, pi, mu, greedy: lam),
    "general_q": ("mean", "mean", lambda lam, pi, mu, greedy: lam),
    "importance_sampling": ("mean", "taken", lambda lam, pi, mu, greedy: lam * pi / mu),
    "tree_backup": ("mean", "taken", lambda lam, pi, mu, greedy: lam * pi),
    "q_pi": ("mean", "taken", lambda lam, pi, mu, greedy: lam),
    "retrace": ("mean", "taken", lambda lam, pi, mu, greedy: lam * min(1, pi / mu)),
    "q_sigma": ("mean", "taken", lambda lam, pi, mu, greedy: lam * (pi / mu + pi) / 2),
    "alpha_retrace": ("mix", "taken", lambda lam, pi, mu, greedy: lam * (1 + min(1, pi / mu)) / 2),
    "gated": ("max", "max", lambda lam, pi, mu, greedy: lam if greedy else lam / 2),
    "soft_watkins": ("max", "taken", None),
}
# w_j as a function of (λ, j, w_{j-1}, the importance ratios up to offset j).
TRAJECTORY_AWARE_RULES = {
    "rbis": lambda lam, j, w, ratios: min(lam**j, w * ratios[-1]),
    "recursive_retrace": lambda lam, j, w, ratios: lam * min(1, w * ratios[-1]),
    "truncated_is": lambda lam, j, w, ratios: lam**j * min(1, np.prod(ratios)),
}
QM_RULES = [
    f"qm/{base}/{measurement}"
    for base in ("retrace", "watkins", "peng", "general_q")
    for measurement in ("beta", "eta")
]
RULE_NAMES = [*PER_DECISION_RULES, *TRAJECTORY_AWARE_RULES, *QM_RULES]


def make_rule(name):
    """Returns the package's rule for an element of `RULE_NAMES`."""
    if "/" not in name:
        return getattr(rules, name)()
    _, base, measurement = name.split("/")
    return rules.qm(base=make_rule(base), measurement=getattr(rules, measurement))


def compute_targets(name, lambda_, horizon, **batch):
    """Returns [B, T − horizon] targets, with 0 at boundary timesteps."""
    batch_size, sequence_length = np.shape(batch["actions"])
    expected = np.zeros((batch_size, sequence_length - horizon))
    for index, t in np.ndindex(expected.shape):
        sequence = {key: np.asarray(value)[index] for key, value in batch.items()}
        expected[index, t] = _compute_target(name, lambda_, horizon, t, **sequence)
    return expected


def _compute_target(
    name,
    lambda_,
    horizon,
    t,
    q,
    target_probs,
    behavior_probs,
    actions,
    rewards,
    discounts,
    boundary,
    greedy_actions=None,
):
    if boundary[t]:
        return 0.0
    base, measurement = name.split("/")[1:] if "/" in name else (name, None)
    z, baseline, trace = PER_DECISION_RULES.get(base, PER_DECISION_RULES["retrace"])

    def get_value(value_name, s):
        greedy_action = np.argmax(q[s]) if greedy_actions is None else greedy_actions[s]
        mean = q[s] @ target_probs[s]
        mix = (mean + q[s] @ behavior_probs[s]) / 2
        values = {"max": q[s][greedy_action], "mean": mean, "mix": mix, "taken": q[s][actions[s]]}
        return values[value_name]

    target = rewards[t] + discounts[t] * get_value(z, t + 1)
    weight, ratios = 1.0, []
    for s in range(t + 1, t + horizon):
        if boundary[s]:
            break
        pi, mu = target_probs[s][actions[s]], behavior_probs[s][actions[s]]
        ratios.append(pi / mu)
        if name in TRAJECTORY_AWARE_RULES:
            weight = TRAJECTORY_AWARE_RULES[name](lambda_, s - t, weight, ratios)
        elif name == "soft_watkins":
            is_within_tolerance = q[s] - 0.01 * abs(q[s]) <= get_value("taken", s)
            weight *= lambda_ * target_probs[s][is_within_tolerance].sum()
        elif measurement:
            distance = np.abs(target_probs[s] - behavior_probs[s])
            is_near = distance.sum() < 1 if measurement == "beta" else distance[actions[s]] < 0.5
            weight *= lambda_ * (min(1, pi / mu) if is_near else pi)
        else:
            weight *= trace(lambda_, pi, mu, get_value("taken", s) == get_value("max", s))
        td_error = rewards[s] + discounts[s] * get_value(z, s + 1) - get_value(baseline, s)
        target += np.prod(discounts[t:s]) * weight * td_error
    return target


def make_random_batch(
    seed, sequence_length=12, action_count=3, batch_size=3, boundary_probability=0.15
):
    """Returns the array arguments of `unified_return` for `batch_size` sequences, with γ = 0.9."""
    random, shape = np.random.default_rng(seed), (batch_size, sequence_length)
    boundary = random.random(shape) < boundary_probability
    is_terminal = np.roll(boundary, -1, axis=1) & (random.random(shape) < 0.5)
    return {
        "q": random.normal(size=(*shape, action_count)),
        "target_probs": random.dirichlet(np.full(action_count, 0.7), shape),
        "behavior_probs": random.dirichlet(np.ones(action_count), shape),
        "actions": random.integers(action_count, size=shape),
        "rewards": random.normal(size=shape),
        "discounts": np.where(is_terminal, 0, 0.9),
        "boundary": boundary,
    }
