"""The report's charts, each returned as a `data:` URL of an SVG image.

No chart holds text from the user's data: the page puts that beside it, escaped.
"""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lmgnn.io.sharded import Array

COLOURS = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#6a3d9a", "#8c564b", "#bcbd22"]
OTHER = "#c8c8c8"
Phase = Mapping[str, Any]  # as in metrics.json


def curves(phases: Sequence[Phase], is_error: bool) -> str:
    figure, panels = _figure(len(phases), 2.5)
    for axes, phase in zip(panels, phases, strict=True):
        points = [(each["step"], each["loss"]) for each in phase["trace"]]
        epochs = list(enumerate(phase["epochs"], 1))
        axes.plot(
            *zip(*points or [(n, each["loss"]) for n, each in epochs], strict=True),
            ".-",
            ms=3,
            color=COLOURS[0],
        )
        axes.set(title=f"Round {phase['round']}, {phase['name']}", xlabel="step" if points else "epoch")
        axes.set_ylabel("loss", color=COLOURS[0])
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if scores := [
            (n, (1 if is_error else 100) * each["valid"]) for n, each in epochs if each["valid"] is not None
        ]:
            twin = axes.twinx()
            twin.plot(*zip(*scores, strict=True), ".-", ms=3, color=COLOURS[3])
            twin.set_ylabel("valid" if is_error else "valid, %", color=COLOURS[3])
            twin.spines["top"].set_visible(False)
    return _address(figure)


def hop_weights(phases: Sequence[Phase]) -> str:
    figure, (axes,) = _figure(1, 2.5)
    steps, weights = [0], []
    for phase in phases:
        steps += [steps[-1] + each["step"] for each in phase["trace"]]
        weights += [each["hop_weights"] for each in phase["trace"]]
    for hop, course in enumerate(np.transpose(weights)):
        axes.plot(steps[1:], course, ".-", ms=3, label=f"hop {hop}", color=COLOURS[hop % len(COLOURS)])
    axes.set(xlabel="encoder step", ylabel="weight")
    axes.ticklabel_format(useOffset=False)
    return _address(figure, axes)


def degrees(scores: Mapping[str, Mapping[str, float | None]], is_error: bool) -> str:
    figure, (axes,) = _figure(1, 2.8)
    for name, colour in zip(next(iter(scores.values())), COLOURS, strict=False):
        values = (1 if is_error else 100) * np.array([each[name] for each in scores.values()], float)
        axes.plot(list(scores), values, "o-", ms=4, label=name, color=colour)
    axes.set(xlabel="degree (validation nodes)", ylabel="valid" if is_error else "valid, %")
    return _address(figure, axes)


def roc(found: Sequence[float]) -> str:
    figure, (axes,) = _figure(1, 3.2)
    axes.plot([0, *np.linspace(0, 1, len(found))], [0, *found], color=COLOURS[0])
    axes.plot([0, 1], [0, 1], ":", color=OTHER)
    axes.set(xlabel="false positive rate", ylabel="true positive rate", box_aspect=1)
    return _address(figure)


def weights(counts: Sequence[int], edges: Sequence[float]) -> str:
    figure, (axes,) = _figure(1, 2.5)
    axes.stairs(counts, edges, fill=True, color=COLOURS[0])
    axes.set(xlabel="weight", ylabel="training examples")
    return _address(figure)


def fits(truth: Array, said: Array) -> str:
    """Plot the predictions `said` against `truth`, both [targets, examples], with a panel for each target."""
    figure, panels = _figure(len(truth), 3.2)
    for number, (axes, x, y) in enumerate(zip(panels, truth, said, strict=True), 1):
        axes.scatter(x, y, s=8, color=COLOURS[0], linewidths=0)
        axes.axline((y.mean(), y.mean()), slope=1, ls=":", color=OTHER)
        axes.set(title=f"target {number}", xlabel="true", ylabel="predicted", box_aspect=1)
    return _address(figure)


def maps(points: Mapping[str, Array], colours: Sequence[str]) -> str:
    figure, panels = _figure(len(points), 4)
    for axes, (title, places) in zip(panels, points.items(), strict=True):
        axes.scatter(*places.T, s=12, c=colours, linewidths=0)
        axes.set(title=title, box_aspect=1)
        axes.set_axis_off()
    return _address(figure)


def similarities(text: Array, labels: Array, inverse: Array) -> str:
    figure, (axes,) = _figure(1, 2.8)
    axes.plot(text, labels, "o-", ms=4, label="labels", color=COLOURS[0])
    axes.plot(text, inverse, "o-", ms=4, label="inverse labels", color=COLOURS[1])
    axes.set(xlabel="similarity of the texts", ylabel="mean similarity")
    return _address(figure, axes)


def _figure(panels: int, height: float) -> tuple[Figure, list[Any]]:
    columns = min(panels, 3)
    rows = -(-panels // columns)
    figure = Figure(figsize=(10, height * rows), layout="constrained")
    made = [figure.add_subplot(rows, columns, number + 1) for number in range(panels)]
    for axes in made:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, made


def _address(figure: Figure, legend_axes: Any = None) -> str:
    """Return the figure as a `data:` URL for an <img>, with the legend of the given axes, if any."""
    if legend_axes:
        figure.legend(*legend_axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "lmgnn"}):
        figure.savefig(image := BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(image.getvalue()).decode()}"
