"""Scaling measurements by stage, as a Markdown table and a plot."""

from io import BytesIO

from matplotlib import colormaps
from matplotlib.figure import Figure

from lmgnn.benchmarks.scaling import Measurement
from lmgnn.io.paths import in_units

STAGES = [
    *("read data", "tokenize", "embed", "tune encoder", "hop features", "hop labels", "label votes"),
    *("train GNN", "infer", "text alone", "label propagation", "blend"),
]
USAGES = {
    "The memory of the largest worker at its peak, and of the driver.": ("worker_memory", "driver_memory"),
    "The bytes that the workers' machines have sent, and received.": ("sent", "received"),
}
TITLES = {
    "strong": "Strong scaling: one graph, more workers",
    "weak": "Weak scaling: the graph grows with the workers",
    "size": "Larger graphs on the same workers",
}
Series = dict[str, list[Measurement]]


def table(series: Series) -> str:
    lines = []
    for name, runs in series.items():
        lines += [
            f"## {TITLES[name]}",
            "",
            "Seconds, and in brackets the nodes per second against the first column.",
            "",
        ]
        rows = {}
        for stage, seconds in (_by_stage(runs) | {"whole run": [run.seconds for run in runs]}).items():
            rates = [run.nodes / max(time, 1e-9) for run, time in zip(runs, seconds, strict=True)]
            rows[stage] = [
                f"{time:.1f} ({rate / rates[0]:.2f}x)" for time, rate in zip(seconds, rates, strict=True)
            ]
        rows["peak memory"] = [
            f"{run.peak_bytes / 1e9:.1f} GB" if run.peak_bytes else "not measured" for run in runs
        ]
        rows["valid score"] = [f"{run.valid:.4f}" for run in runs]
        lines += _rows(runs, rows)
        for title, keys in USAGES.items():
            stages = [stage for stage in runs[0].usage if all(stage in run.usage for run in runs)]
            cells = {
                stage: [", ".join(in_units(run.usage[stage][key]) for key in keys) for run in runs]
                for stage in stages
            }
            lines += [title, "", *_rows(runs, cells)]
    return "\n".join(lines)


def _rows(runs: list[Measurement], rows: dict[str, list[str]]) -> list[str]:
    head = {"": [_label(run).replace("\n", ", ") for run in runs], "---": ["--:"] * len(runs)}
    return [*(f"| {' | '.join([name, *cells])} |" for name, cells in (head | rows).items()), ""]


def plot(series: Series) -> bytes:
    figure = Figure(figsize=(4.5 * len(series) + 1.5, 4), layout="constrained")
    for axes, (name, runs) in zip(
        figure.subplots(1, len(series), squeeze=False)[0], series.items(), strict=True
    ):
        bottom = [0.0] * len(runs)
        for stage, seconds in _by_stage(runs).items():
            colour = colormaps["Set3"](STAGES.index(stage)) if stage in STAGES else "0.4"
            axes.bar(list(map(_label, runs)), seconds, 0.6, bottom, label=stage, color=colour)
            bottom = [below + time for below, time in zip(bottom, seconds, strict=True)]
        axes.set_title(TITLES[name], fontsize=10)
        axes.set_ylabel("seconds")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", reverse=True, frameon=False)
    figure.savefig(image := BytesIO(), format="png", dpi=150)
    return image.getvalue()


def _by_stage(runs: list[Measurement]) -> dict[str, list[float]]:
    stages = {stage: [run.stages[stage] for run in runs] for stage in STAGES if stage in runs[0].stages}
    rest = [run.seconds - sum(run.stages[stage] for stage in stages) for run in runs]
    return stages | {"start, save and report": rest}


def _label(run: Measurement) -> str:
    return f"{run.workers} worker{'s' * (run.workers > 1)}\n{run.nodes:,} nodes"
