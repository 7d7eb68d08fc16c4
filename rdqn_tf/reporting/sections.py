"""The data types that all report sections share."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from matplotlib.figure import Figure

from rdqn_tf.reporting import labels
from rdqn_tf.reporting.labels import Label
from rdqn_tf.reporting.results import VariantResults
from rdqn_tf.reporting.tables import Table

Key = TypeVar("Key", bound=Hashable)


class ReportSection(NamedTuple):
    """One section of a report.

    Attributes:
        name: The last component of its file names, as "scores" in `TASK_scores.csv`.
        table: Displayed on the page, and saved as CSV, Markdown and LaTeX.
        plot_data: The plotted values, which are saved as CSV if there is no `table`.
    """

    name: str
    heading: str
    caption: str
    figures: tuple[Figure, ...] = ()
    table: Table | None = None
    plot_data: Table | None = None


@dataclasses.dataclass(frozen=True)
class ReportOptions:
    """The options of the `report` command.

    Attributes:
        baseline: The rule that the others are compared with.
        display_names: The text to display for a rule or a task.
        goals: The return threshold for sample efficiency, by task.
        scales: The returns that are normalized to 0 and 1, by task.
    """

    baseline: str = ""
    display_names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    goals: Mapping[str, float] = dataclasses.field(default_factory=dict)
    scales: Mapping[str, tuple[float, float]] = dataclasses.field(default_factory=dict)

    def get_rule_label(self, rule: str) -> Label:
        """Returns the label of a rule."""
        return labels.make_rule_label(rule, display_names=self.display_names)

    def get_variant_label(self, variant: VariantResults) -> Label:
        """Returns the label of a variant's rule and setting."""
        return labels.make_rule_label(variant.rule, variant.setting, self.display_names)

    def get_task_label(self, task: str) -> Label:
        """Returns the label of a task."""
        return labels.make_label(task, self.display_names.get(task, task))

    @property
    def improvement_column(self) -> Label:
        """The name of the column with the probability of improvement over the baseline."""
        display_name = self.get_rule_label(self.baseline).display_text
        return labels.make_label(f"P(beats {self.baseline})", f"P(beats {display_name})")

    def get_baseline_scores(
        self, variant: VariantResults, candidates: Iterable[VariantResults]
    ) -> list[float]:
        """Returns the baseline's scores at `variant`'s task and setting, or [] for the baseline."""
        baselines = {
            candidate.setting: candidate
            for candidate in candidates
            if (candidate.task, candidate.rule) == (variant.task, self.baseline)
        }
        baseline = baselines.get(variant.setting, baselines.get(""))
        return baseline.get_scores() if baseline and variant.rule != self.baseline else []


def group_variants(
    variants: Iterable[VariantResults], key: Callable[[VariantResults], Key]
) -> dict[Key, list[VariantResults]]:
    """Groups `variants` by `key`, preserving their order."""
    groups: dict[Key, list[VariantResults]] = {}
    for variant in variants:
        groups.setdefault(key(variant), []).append(variant)
    return groups
