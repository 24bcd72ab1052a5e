"""The two modes of `lmgnn explain`: draw one explanation, or score many against the true motifs."""

from collections.abc import Iterator, Sequence
from statistics import mean

import numpy as np
import yaml

from lmgnn.artifacts.folder import run_files
from lmgnn.artifacts.saved import NodeModel
from lmgnn.config import Config
from lmgnn.config.recipes import validate
from lmgnn.data.inputs import read_inputs
from lmgnn.data.metrics import score
from lmgnn.data.raw import Raw
from lmgnn.errors import UserError
from lmgnn.io.paths import AnyPath, wrap_io_errors, write_whole
from lmgnn.io.sharded import Array
from lmgnn.report.console import ConsoleLog
from lmgnn.serving.run import Run
from lmgnn.tasks.graph.examples import GraphBuilder
from lmgnn.tasks.loading import assemble, read_source
from lmgnn.tools.explanation.drawing import draw, molecule_of
from lmgnn.tools.explanation.subjects import WholeGraphs, explain_nodes

TOP = 6
AS_TABLES = "Give the graph by --graphs, or by --nodes and --edges."


def explain(
    run: Run, ids: Sequence[str], files: Sequence[list[str] | None], top: int | None, out: AnyPath
) -> Iterator[str]:
    """Explain the prediction for a node, a pair or a graph. Draw it in `out`, and yield the lines to print.

    `files` holds the paths of new node, edge and graph tables. Without any, `ids` refer to the training data.
    """
    molecule = None
    if isinstance(run.model, NodeModel):
        if any(files):
            raise UserError("Nodes and pairs are explained within the training graph, so no table is read.")
        found = explain_nodes(run.model, ids, run.here)
    else:
        if len(ids) != 1:
            raise UserError("task=graph needs one id.")
        config, raw = _new_graphs(run, files) if any(files) else _training_graphs(run)
        graphs = WholeGraphs(run.model, raw, run.here)
        found = graphs.explain(number := graphs.find(ids[0]))
        molecule = molecule_of(config.data.name, config.data.smiles, graphs.raw, number, found)
    top, title = top or found.chosen or TOP, f"{' and '.join(ids)}: predicted {found.prediction}"
    if isinstance(run.model, NodeModel) and run.model.ensembles:
        title += " by the GNN, before the blend"
    if not len(found.ends):
        raise UserError(f"{title}. It has no edge that could explain that.")
    with wrap_io_errors("write", out):
        write_whole(out, draw(found, top, title, molecule))
    yield f"{title}. By {'GNNExplainer' if found.chosen is None else 'CIGA'}, from these edges:"
    for (src, dst), value in zip(found.ends[:top], found.scores, strict=False):
        yield f"  {value:.3f}  {found.ids[src].as_py()!r} - {found.ids[dst].as_py()!r}"
    if found.chosen is None and found.scores[0] < 0.5:
        yield "None reaches one half: the prediction holds without their messages, so they explain little."
    yield f"Drawn in {out}"


def score_explanations(run: Run, count: int, display: ConsoleLog) -> Iterator[str]:
    """Score explanations against the true motifs, and yield the lines to print.

    It explains the first `count` test graphs with a motif, and scores those that also have edges outside it.
    """
    if isinstance(run.model, NodeModel) or (raw := _training_graphs(run)[1]).motifs is None:
        raise UserError(
            "The true motifs are known for spmotif-struc, spmotif-mixed, house-star and tu/Mutagenicity."
        )
    assert raw.batch is not None
    graphs, rows = WholeGraphs(run.model, raw, run.here), []
    tested = np.flatnonzero(np.array(run.predictions["split"]) == "test")
    with display.stage("explain") as watch:
        for number in np.intersect1d(tested, raw.batch[raw.motifs[0]])[:count]:
            truth = graphs.in_motif(found := graphs.explain(number))
            if truth is not None and not truth.all():
                area = score("roc_auc", found.scores[:, None], truth[:, None])
                rows.append((area or 0.0, share_of_top(found.scores, truth), float(truth.mean())))
            watch(len(rows) / count, "")
    if not rows:
        raise UserError("No test graph has a motif.")
    area, precision, chance = map(mean, zip(*rows, strict=True))
    yield f"Over {len(rows)} test graphs, the edges' scores have a ROC-AUC of {area:.3f} against the motif."
    yield f"Of as many top edges as the motif has, {precision:.1%} are in it; by chance, {chance:.1%}."


def share_of_top(scores: Array, truth: Array) -> float:
    """Return the precision of the top `truth.sum()` of `scores`. Ties at the cutoff are averaged."""
    count = int(truth.sum())
    last = np.sort(scores)[-count]
    above = truth[scores > last]
    return float(above.sum() + (count - len(above)) * truth[scores == last].mean()) / count


def _training_graphs(run: Run) -> tuple[Config, Raw]:
    """Return the run's config and its training graphs. A run does not store them, so they are read again."""
    with wrap_io_errors("read", file := run_files(run.folder) / "config.yaml"):
        config = validate({"format": 1} | yaml.safe_load(file.read_bytes()))  # format 1 has no `format` key
    if config.data.name == "python":
        raise UserError(f"{run.folder} was trained on tables that were passed in Python. {AS_TABLES}")
    raw = read_source(config)
    assert isinstance(raw, Raw)  # as every dataset of whole graphs is
    if assemble(raw, config).digest() != run.metrics["digests"]["data"]:
        raise UserError(f"The data that {run.folder} names has changed since it was trained. {AS_TABLES}")
    return config, raw


def _new_graphs(run: Run, files: Sequence[list[str] | None]) -> tuple[Config, Raw]:
    config, (nodes, edges, graphs) = run.model.config, files
    return config, GraphBuilder.read(read_inputs(config.data, nodes, edges, graphs), config, labelled=False)
