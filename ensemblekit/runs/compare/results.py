"""What a comparison found."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from ensemblekit.contracts.metric import Metric
from ensemblekit.runs.compare.statistics import Estimate, estimate

# Each figure's heading, its multiple when shown, and its format.
FIGURES = {
    "accuracy": ("accuracy, %", 100, ".2f"),
    "label_accuracy": ("labels right, %", 100, ".2f"),
    "micro_f1": ("micro F1", 1, ".4f"),
    "rmse": ("RMSE", 1, ".4g"),
    "mae": ("MAE", 1, ".4g"),
    "nll": ("NLL", 1, ".4f"),
    "ece": ("ECE", 1, ".4f"),
    "member_accuracy": ("members, %", 100, ".2f"),
    "disagreement": ("disagree, %", 100, ".1f"),
    "parameters": ("parameters", 1, ",.0f"),
    "train_seconds": ("seconds", 1, ".1f"),
}


def style_of(figure: str) -> tuple[str, int, str]:
    """As in FIGURES, for any metric."""
    return FIGURES.get(figure, (figure, 1, ".4g"))


def run_figures(metrics: Mapping[str, Any], part: str, metric: Metric | None = None) -> dict[str, float]:
    """The figures to compare, from one run's metrics."""
    found = {**metrics, **metrics[part]}
    if "oracle_accuracy" in found:
        found["member_accuracy"] = statistics.fmean(member["accuracy"] for member in found["members"])
    return {key: found[key] for key in _candidates(metric) if found.get(key) is not None}


@attrs.frozen(kw_only=True)
class Entry:
    """One recipe's `runs`, by fold and then seed. `baseline` is the entry that it is measured against."""

    label: str
    runs: Sequence[Sequence[Mapping[str, float]]]
    baseline: "Entry | None" = attrs.field(repr=False)

    def estimate(self, figure: str) -> Estimate | None:
        if figure not in self.runs[0][0]:
            return None
        return estimate([[run[figure] for run in fold] for fold in self.runs])

    def difference(self, figure: str) -> Estimate | None:
        """This entry less its baseline, paired by fold and seed."""
        if self.baseline is None or figure not in self.runs[0][0] or figure not in self.baseline.runs[0][0]:
            return None
        pairs = zip(self.runs, self.baseline.runs, strict=True)
        return estimate([[own[figure] - base[figure] for own, base in zip(*pair, strict=True)] for pair in pairs])


@attrs.frozen(kw_only=True)
class Comparison:
    """`metric` is the headline. Without one, that is accuracy or the RMSE."""

    entries: Sequence[Entry]
    on: str
    folder: Path
    metric: Metric | None = None

    @property
    def figures(self) -> list[str]:
        """Those that any entry has. The first is the headline."""
        return [key for key in _candidates(self.metric) if any(key in entry.runs[0][0] for entry in self.entries)]

    @property
    def title(self) -> str:
        folds, seeds = len(self.entries[0].runs), len(self.entries[0].runs[0])
        over = "1 seed" if seeds == 1 else f"{seeds} seeds"
        if folds > 1:
            over = f"{folds} folds of {over}"
        return f"On the {self.on} rows, over {over}: means with 95% intervals"

    def table(self) -> tuple[list[str], list[list[str]]]:
        rows = [[entry.label, *(show(key, entry.estimate(key)) for key in self.figures)] for entry in self.entries]
        return ["", *(style_of(key)[0] for key in self.figures)], rows

    def verdicts(self) -> list[str]:
        """A sentence for each entry that has a baseline, on the headline figure."""
        headline, lines = self.figures[0], []
        heading, multiple, _ = style_of(headline)
        unit = "points" if multiple == 100 else heading
        higher_is_better = self.metric.higher_is_better if self.metric else headline.endswith("accuracy")
        for entry in self.entries:
            if entry.baseline is None or (difference := entry.difference(headline)) is None:
                continue
            if math.isnan(difference.margin):
                verdict = "one run or a tie gives no interval, so no difference was shown"
            elif difference.differs_from_zero:
                verdict = "better" if (difference.mean > 0) == higher_is_better else "worse"
            else:
                verdict = "no difference was shown"
            amount = f"{show(headline, difference, signed=True)} {unit}"
            lines.append(f"{entry.label} against {entry.baseline.label}: {amount}; {verdict}.")
        return lines

    def csv_rows(self) -> Iterator[list[Any]]:
        endings = ("", "_low", "_high", "_difference", "_difference_low", "_difference_high")
        yield ["recipe", "baseline", "runs", *(key + ending for key in self.figures for ending in endings)]
        for entry in self.entries:
            estimates = [found for key in self.figures for found in (entry.estimate(key), entry.difference(key))]
            runs = sum(map(len, entry.runs))
            baseline = entry.baseline.label if entry.baseline else ""
            yield [entry.label, baseline, runs, *(cell for found in estimates for cell in _bounds(found))]


def show(figure: str, found: Estimate | None, *, signed: bool = False) -> str:
    if found is None:
        return ""
    _, multiple, form = style_of(figure)
    mean = format(found.mean * multiple, f"+{form}" if signed else form)
    return mean if math.isnan(found.margin) else f"{mean} ± {found.margin * multiple:{form}}"


def _candidates(metric: Metric | None) -> list[str]:
    return list(dict.fromkeys([metric.name, *FIGURES] if metric else FIGURES))


def _bounds(found: Estimate | None) -> list[float | str]:
    if found is None or math.isnan(found.margin):
        return [found.mean if found else "", "", ""]
    return [found.mean, found.mean - found.margin, found.mean + found.margin]
