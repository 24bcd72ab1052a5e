"""Drawing of an explanation as a PNG image, with its highest-scoring edges in red."""

from io import BytesIO
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imread

from lmgnn.data.features import scaled
from lmgnn.data.raw import Raw
from lmgnn.tools.explanation.subjects import Explanation

RED, GREY, BLUE = "#d55e00", "#c8c8c8", "#0072b2"
MAX_PAIRS, MAX_NAMED = 300, 40
# The elements and bonds behind the labels of TU's molecules, from their README files.
TU_MOLECULES = {
    "tu/MUTAG": ("C N O F I Cl Br", "AROMATIC SINGLE DOUBLE TRIPLE"),
    "tu/Mutagenicity": ("C O Cl H N F Br S P I Na K Li Ca", "SINGLE DOUBLE TRIPLE"),
}


def draw(found: Explanation, top: int, title: str, molecule: Any = None) -> bytes:
    """Return a PNG of `found` with its `top` edges highlighted, as a molecule if an RDKit one is given."""
    figure = Figure(figsize=(8, 6), layout="constrained")
    axes = figure.add_subplot()
    axes.set_axis_off()
    axes.set_title(title[:90], parse_math=False)
    if molecule is None:
        _network(found, top, axes)
    else:
        axes.imshow(imread(BytesIO(_skeleton(found, top, molecule))))
    figure.savefig(image := BytesIO(), format="png", dpi=130)
    return image.getvalue()


def molecule_of(name: str | None, smiles: str | None, raw: Raw, number: int, found: Explanation) -> Any:
    """Return graph `number` as an RDKit molecule, with its atoms in the order of the nodes.

    `name` is the dataset's, and `smiles` is the name of its SMILES column. Return None if RDKit is not
    installed or the graph is not a known molecule.
    """
    try:
        from rdkit import Chem
    except ImportError:
        return None
    if smiles and raw.graphs is not None:
        return Chem.MolFromSmiles(raw.graphs.text(smiles)[number].as_py().strip())
    if name not in TU_MOLECULES:
        return None
    if not (atoms := scaled(raw.node_features)) or not (bonds := scaled(raw.edge_features)):
        return None
    (elements, kinds), molecule = map(str.split, TU_MOLECULES[name]), Chem.RWMol()
    for element in atoms.values[found.nodes].argmax(axis=1):
        (atom := Chem.Atom(elements[element])).SetNoImplicit(True)
        molecule.AddAtom(atom)
    for edge in np.flatnonzero(np.isin(raw.src, found.nodes) & (raw.src < raw.dst)):
        first, second = (int(each[edge] - found.nodes[0]) for each in (raw.src, raw.dst))
        molecule.AddBond(first, second, getattr(Chem.BondType, kinds[bonds.values[edge].argmax()]))
    molecule.UpdatePropertyCache(strict=False)
    return molecule


def _skeleton(found: Explanation, top: int, molecule: Any) -> bytes:
    from rdkit.Chem.Draw import rdMolDraw2D

    bonds = [molecule.GetBondBetweenAtoms(*ends).GetIdx() for ends in found.ends[:top].tolist()]
    canvas: Any = rdMolDraw2D.MolDraw2DCairo(1040, 740)
    canvas.drawOptions().addAtomIndices = True
    prepared = rdMolDraw2D.PrepareMolForDrawing(molecule, kekulize=False, addChiralHs=False)
    canvas.DrawMolecule(prepared, highlightAtoms=np.unique(found.ends[:top]).tolist(), highlightBonds=bonds)
    canvas.FinishDrawing()
    return bytes(canvas.GetDrawingText())


def _network(found: Explanation, top: int, axes: Any) -> None:
    """Draw the explanation as a network. Of a large neighbourhood, draw only the highest-scoring edges."""
    shown = found.ends[: max(MAX_PAIRS, top)].tolist()
    graph = nx.Graph(shown)
    graph.add_nodes_from(range(found.seeds or min(len(found.nodes), MAX_PAIRS)))
    if nx.is_connected(graph):
        places = nx.kamada_kawai_layout(graph)
    else:
        places = nx.spring_layout(graph, seed=0, iterations=200)
    marked = dict.fromkeys(found.ends[:top].ravel().tolist())  # the highest scores first
    colours = [BLUE if node < found.seeds else RED if node in marked else GREY for node in graph]
    nx.draw_networkx_edges(graph, places, shown[top:], edge_color=GREY, ax=axes)
    nx.draw_networkx_edges(graph, places, shown[:top], edge_color=RED, width=3, ax=axes)
    nx.draw_networkx_nodes(graph, places, node_color=colours, node_size=60, ax=axes)
    for node in list(dict.fromkeys([*range(found.seeds), *marked]))[:MAX_NAMED]:
        name = str(found.ids[node].as_py())[:20]
        axes.annotate(name, places[node], (5, 5), textcoords="offset points", fontsize=8, parse_math=False)
