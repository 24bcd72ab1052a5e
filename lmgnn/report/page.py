"""Rendering of report.html from the template page.html."""

from typing import Any

import numpy as np
import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from lmgnn.config import ERRORS, Config
from lmgnn.data.store import Manifest
from lmgnn.report import charts, findings
from lmgnn.report.console import BASELINES
from lmgnn.report.findings import Evidence, Sample, Similarities, indicators

EXCERPT = 160  # characters
POINTS, TARGETS = 1000, 6  # in the charts of a regression


def render(config: Config, data: Manifest, metrics: dict[str, Any], evidence: Evidence) -> str:
    pages = Environment(
        loader=PackageLoader("lmgnn.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    pages.filters["percent"] = lambda value: "" if value is None else f"{100 * value:.1f}"
    is_error = metrics["metric"] in ERRORS
    pages.filters["score"] = (
        (lambda value: "" if value is None else f"{value:.4g}") if is_error else pages.filters["percent"]
    )
    pages.filters["fixed"] = lambda value: "undefined" if value is None else f"{value:.2f}"
    trained = [phase for phase in metrics["phases"] if phase["epochs"] and not phase["variant"]]
    deconvolved = [phase for phase in trained if phase["hop_weights"] and phase["trace"]]
    return pages.get_template("page.html").render(
        config=config,
        settings=yaml.safe_dump(config.model_dump(mode="json", exclude={"tune", "cache"}), sort_keys=False),
        notes=data.description,
        metrics=metrics,
        baselines={
            name: metrics["baselines"][key] for key, name in BASELINES.items() if key in metrics["baselines"]
        },
        unit="" if is_error else ", %",
        curves=charts.curves(trained, is_error),
        roc=(curve := metrics["roc_curve"].get("valid")) and charts.roc(curve),
        weighting=(
            weighting := next((each["weighting"] for each in trained[::-1] if each["weighting"]), None)
        ),
        weights=weighting and charts.weights(weighting["counts"], weighting["edges"]),
        fits=data.regression and _fits(data, evidence),
        hop_weights=deconvolved and charts.hop_weights(deconvolved),
        predictors=list(evidence.logits),
        classes=not data.regression and data.has_labels and findings.by_class(data, evidence),
        class_count=len(data.classes),
        degrees=data.labels_nodes
        and charts.degrees(findings.by_degree(data, evidence, metrics["metric"]), is_error),
        confusions=data.train.labels.ndim == 1 and findings.confusions(data, evidence),
        map=evidence.mapped and _map(data, evidence.mapped),
        similarity=evidence.paired and len(evidence.paired.part) > 1 and _similarity(data, evidence.paired),
    )


def _fits(data: Manifest, evidence: Evidence) -> dict[str, Any]:
    rows = np.random.default_rng(0).permutation(len(data.valid))[:POINTS]
    truth, said = (each[rows, :TARGETS].T for each in (data.valid.labels, evidence.result))
    return {"chart": charts.fits(truth, said), "names": data.classes[:TARGETS].to_pylist()}


def _map(data: Manifest, sample: Sample) -> dict[str, Any]:
    """Return the t-SNE chart and its legend. A node with several labels takes its rarest coloured one."""
    has = indicators(sample.part.labels, len(data.classes))
    commonest = np.argsort(-has.sum(axis=0), kind="stable")[: len(charts.COLOURS)]
    colours = np.full(len(has), charts.OTHER)
    for number, colour in zip(commonest, charts.COLOURS, strict=False):
        colours[has[:, number]] = colour
    stages = {"Before tuning": sample.before, "After tuning": sample.after}
    points = {title: findings.flattened(vectors) for title, vectors in stages.items() if vectors is not None}
    legend = zip(data.classes.take(commonest).to_pylist(), charts.COLOURS, strict=False)
    return {"chart": charts.maps(points, colours.tolist()), "legend": list(legend), "count": len(has)}


def _similarity(data: Manifest, sample: Sample) -> dict[str, Any]:
    found = Similarities.of(sample, len(data.classes))

    def describe(node: int) -> dict[str, Any]:
        assert sample.ids is not None
        row = int(np.searchsorted(sample.part.rows, node))
        labels = indicators(sample.part.labels[[row]], len(data.classes))[0]
        text = "" if sample.texts is None else sample.texts[row].as_py()
        names = ", ".join(map(str, data.classes.filter(labels).to_pylist()))
        return {
            "id": sample.ids[row].as_py(),
            "label": names,
            "text": text[:EXCERPT] + "…" * (len(text) > EXCERPT),
        }

    return {
        "count": len(sample.part),
        "chart": charts.similarities(*found.binned()),
        "correlations": [found.correlation(found.labels), found.correlation(found.inverse)],
        "examples": [
            (list(map(describe, found.pairs[i])), [found.text[i], found.labels[i], found.inverse[i]])
            for i in found.clashes()
        ],
    }
