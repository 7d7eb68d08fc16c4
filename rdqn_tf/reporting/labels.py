"""Display names for plots and tables. CSV files keep the identifiers that the commands accept."""

from __future__ import annotations

import re
from collections.abc import Mapping

_RULE_DISPLAY_NAMES = {
    "dqn": "DQN",
    "n_step": "n-step DQN",
    "watkins": "Watkins's Q(λ)",
    "q_star": "Q*(λ)",
    "peng": "Peng's Q(λ)",
    "general_q": "General Q(λ)",
    "importance_sampling": "Importance sampling",
    "tree_backup": "Tree backup(λ)",
    "q_pi": "Qπ(λ)",
    "retrace": "Retrace(λ)",
    "q_sigma": "Q(σ, λ)",
    "alpha_retrace": "α-Retrace(λ)",
    "gated": "Gated Q(λ)",
    "soft_watkins": "Soft Watkins's Q(λ)",
    "rbis": "RBIS(λ)",
    "recursive_retrace": "Recursive Retrace(λ)",
    "truncated_is": "Truncated IS(λ)",
}
_QM_BASE_DISPLAY_NAMES = {
    "retrace": "Retrace",
    "watkins": "Watkins",
    "peng": "Peng",
    "general_q": "General Q",
}
_GREEK_LETTERS = {
    "lambda_": "λ",
    "gamma": "γ",
    "sigma": "σ",
    "alpha": "α",
    "chi": "χ",
    "kappa": "κ",
}
_RULE_DISPLAY_NAMES |= {
    f"qm_{base}_{measurement}": f"QM(λ) {name} {letter}"
    for base, name in _QM_BASE_DISPLAY_NAMES.items()
    for measurement, letter in (("beta", "β"), ("eta", "η"))
}


class Label(str):
    """A string that equals an identifier and also carries its display text."""

    display_text: str


def make_label(identifier: str, display_text: str) -> Label:
    """Returns a label that is `identifier` in CSV files and `display_text` elsewhere."""
    label = Label(identifier)
    label.display_text = display_text
    return label


def get_display_text(value: object) -> str:
    """Returns the display text of a `Label`, or `str(value)` for any other value."""
    return value.display_text if isinstance(value, Label) else str(value)


def make_rule_label(
    rule: str, setting: str = "", display_names: Mapping[str, str] | None = None
) -> Label:
    """Returns the label of a rule.

    Args:
        rule: The rule's name in the sweep, such as "retrace".
        setting: Hyperparameter values to append, such as "lambda_=0.5".
        display_names: Overrides the built-in display names.
    """
    display_name = {**_RULE_DISPLAY_NAMES, **(display_names or {})}.get(rule, rule)
    if not setting:
        return make_label(rule, display_name)
    setting_text = make_setting_label(setting).display_text
    return make_label(f"{rule} ({setting})", f"{display_name}, {setting_text}")


def make_setting_label(setting: str) -> Label:
    """Returns a label that displays "lambda_" as "λ", and "lambda_=0.5" as "λ=0.5"."""
    parameter_pattern = r"\w+(?==|$)"
    text = re.sub(parameter_pattern, lambda name: _GREEK_LETTERS.get(name[0], name[0]), setting)
    return make_label(setting, text)
