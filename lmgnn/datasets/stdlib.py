"""The demo graph, parsed from the source of the Python standard library. Nothing is imported or run.

A node is a documented function, method or class; its text is the docstring's first paragraph and its
label is its package. An edge is a mention of one node's name in the code of another. A name stands for
its definitions in the same module, or else for its only definition anywhere.
"""

import ast
import sys
import sysconfig
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from lmgnn.io.tables.table import Table

SMALLEST_PACKAGE = 50  # documented definitions
# Distributions ship these apart or not at all, so the graph would differ between machines.
OPTIONAL = {"distutils", "ensurepip", "idlelib", "lib2to3", "tkinter", "turtle", "turtledemo"}

Documented = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass(frozen=True)
class Definition:
    id: str
    module: str
    text: str
    mentions: frozenset[str]

    @property
    def package(self) -> str:
        return self.id.partition(".")[0]


def stdlib_tables() -> tuple[Table, Table]:
    found = {definition.id: definition for definition in _library(Path(sysconfig.get_path("stdlib")))}
    sizes = Counter(definition.package for definition in found.values())
    definitions = [
        definition for definition in found.values() if sizes[definition.package] >= SMALLEST_PACKAGE
    ]
    nodes = pa.Table.from_pylist([{"id": d.id, "text": d.text, "label": d.package} for d in definitions])
    edges = pa.Table.from_pylist([{"src": a, "dst": b} for a, b in _references(definitions) if a != b])
    return Table("stdlib nodes", nodes), Table("stdlib edges", edges)


def _references(definitions: list[Definition]) -> list[tuple[str, str]]:
    named = defaultdict(list)
    for definition in definitions:
        named[definition.id.rpartition(".")[2]].append(definition)
    references = []
    for source in definitions:
        for name in sorted(source.mentions):
            nearby = [target for target in named[name] if target.module == source.module]
            if nearby or len(named[name]) == 1:
                references += [(source.id, target.id) for target in nearby or named[name]]
    return references


def _library(root: Path) -> Iterator[Definition]:
    for package in sorted(sys.stdlib_module_names - OPTIONAL):
        for path in [*root.glob(f"{package}.py"), *sorted((root / package).rglob("*.py"))]:
            parts = path.relative_to(root).with_suffix("").parts
            if not package.startswith("_") and not {"test", "tests"} & set(parts):
                with warnings.catch_warnings(action="ignore"):
                    tree = ast.parse(path.read_bytes())
                module = ".".join(parts).removesuffix(".__init__")
                yield from _definitions(tree, module, module)


def _definitions(scope: ast.Module | ast.ClassDef, module: str, prefix: str) -> Iterator[Definition]:
    for node in scope.body:
        if isinstance(node, Documented):
            name = f"{prefix}.{node.name}"
            if docstring := ast.get_docstring(node):
                paragraph = " ".join(docstring.partition("\n\n")[0].split())
                yield Definition(name, module, paragraph, _mentions(node))
            if isinstance(node, ast.ClassDef):
                yield from _definitions(node, module, name)


def _mentions(definition: Documented) -> frozenset[str]:
    nodes = [node for node in ast.walk(definition) if isinstance(node, ast.Name | ast.Attribute)]
    return frozenset(node.id if isinstance(node, ast.Name) else node.attr for node in nodes)
