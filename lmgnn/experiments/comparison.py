"""The result of a comparison: means, standard deviations and paired differences, as a table and a plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from statistics import mean, stdev
from typing import Any

from matplotlib.figure import Figure

from lmgnn.config import ERRORS
from lmgnn.report.console import BASELINES

Metrics = dict[str, Any]


@dataclass(frozen=True)
class Row:
    label: str
    runs: list[Metrics]  # by seed
    reference: "Row | None"  # the first row with the same split, or None for that row itself

    def scores(self, split: str, baseline: str | None = None) -> list[float]:
        """Return each seed's score, in percent unless the metric is an error, or [] if a run has none."""
        scores = [(run["baselines"].get(baseline, {}) if baseline else run).get(split) for run in self.runs]
        return [] if None in scores else [(1 if self.is_error else 100) * (score or 0) for score in scores]

    def differences(self, split: str) -> list[float]:
        theirs = self.reference.scores(split) if self.reference else []
        return [a - b for a, b in zip(self.scores(split), theirs, strict=False)]

    @property
    def is_error(self) -> bool:
        return self.runs[0]["metric"] in ERRORS

    @property
    def seconds(self) -> float:
        return float(mean(sum(phase["seconds"] for phase in run["phases"]) for run in self.runs))


def rows_of(results: Mapping[str, list[Metrics]]) -> list[Row]:
    """Return a row for each variant, paired with the first variant that has the same split.

    Runs with the same nodes, labels and seed have the same split, so only they are paired.
    """
    rows, first = [], dict[str, Row]()
    for label, runs in results.items():
        rows.append(Row(label, runs, first.get(split := runs[0]["digests"]["split"])))
        first.setdefault(split, rows[-1])
    return rows


def table(rows: Sequence[Row]) -> str:
    """Return the comparison as a Markdown table that also lines up as plain text."""
    splits, digits = _splits(rows), 3 if rows[0].is_error else 1
    columns = {"variant": [_as_code(row.label) for row in rows]}
    for split in splits:
        columns[split] = [_spread(row.scores(split), digits) for row in rows]
        columns[f"{split} difference"] = [_paired(row.differences(split), digits) for row in rows]
    for key, name in BASELINES.items():
        columns[name] = [_spread(row.scores(splits[-1], key), digits) for row in rows]
    columns["seconds"] = [f"{row.seconds:.0f}" for row in rows]

    shown = [[name, *cells] for name, cells in columns.items() if any(cells)]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in shown]
    head, *body = (f"| {' | '.join(cells)} |" for cells in zip(*padded, strict=True))
    rule = "|" + "|".join("-" * (len(column[0]) + 2) for column in padded) + "|"
    unit = ", where lower is better" if rows[0].is_error else " in percent"
    note = (
        f"{rows[0].runs[0]['metric']}{unit}: mean ± standard deviation of {len(rows[0].runs)} seed(s).\n"
        "A difference is to the first variant on the same split, seed by seed, ± its standard error.\n"
        f"The baselines are on {splits[-1]}. Seconds are those of the phases, without the shared embedding."
    )
    return "\n".join([head, rule, *body, "", note, ""])


def plot(rows: Sequence[Row]) -> bytes:
    splits, places = _splits(rows), range(len(rows))
    names = [row.label if len(row.label) < 60 else f"...{row.label[-57:]}" for row in rows]
    size = 3.2 * (len(splits) + 1) + 0.07 * max(map(len, names)), 1.6 + 0.35 * min(len(rows), 100)
    figure = Figure(figsize=size, layout="constrained")
    *panels, times = figure.subplots(1, len(splits) + 1, sharey=True)
    for axes, split in zip(panels, splits, strict=True):
        marks = {}
        for place, row in enumerate(rows):
            if scores := row.scores(split):
                (marks["a seed"],) = axes.plot(scores, [place] * len(scores), ".", color="0.6")
                spread = stdev(scores) if len(scores) > 1 else 0
                marks["mean ± s.d."] = axes.errorbar(mean(scores), place, xerr=spread, fmt="o", color="C0")
            for number, (key, name) in enumerate(BASELINES.items(), 1):
                if scores := row.scores(split, key):
                    (marks[name],) = axes.plot(mean(scores), place, "|", ms=12, mew=2, color=f"C{number}")
        axes.set_xlabel(f"{split} {rows[0].runs[0]['metric']}" + ", %" * (not rows[0].is_error))
        axes.grid(axis="x", color="0.9")
    times.barh(places, [row.seconds for row in rows], 0.5, color="0.6")
    times.set_xlabel("seconds")
    panels[0].set_yticks(places, names, parse_math=False)
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    figure.legend(marks.values(), marks.keys(), loc="outside upper center", ncols=len(marks), frameon=False)
    figure.savefig(image := BytesIO(), format="png", dpi=130)
    return image.getvalue()


def _splits(rows: Sequence[Row]) -> list[str]:
    return [split for split in ("valid", "test") if any(row.scores(split) for row in rows)]


def _spread(scores: list[float], digits: int) -> str:
    spread = f" ± {stdev(scores):.{digits}f}" if scores[1:] else ""
    return f"{mean(scores):.{digits}f}{spread}" if scores else ""


def _paired(differences: list[float], digits: int) -> str:
    error = f" ± {stdev(differences) / len(differences) ** 0.5:.{digits}f}" if differences[1:] else ""
    return f"{mean(differences):+.{digits}f}{error}" if differences else ""


def _as_code(text: str) -> str:
    """Wrap `text` in a code span, so that Markdown shows a user's value as it is."""
    return "`" + " ".join(text.replace("`", "'").replace("|", r"\|").split()) + "`"
