"""The check that `--out` never replaces an input, a training table or a file of a run."""

from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from glob import escape
from pathlib import Path

import yaml

from lmgnn.artifacts.folder import RUN_FILES, is_finished, run_files
from lmgnn.config import DataConfig
from lmgnn.config.data import PREDICTED_SETS
from lmgnn.data.layout import edge_layout, graph_layout, node_layout
from lmgnn.errors import UserError
from lmgnn.io.paths import AnyPath, each_path, to_paths, wrap_io_errors
from lmgnn.io.tables.files import read_column_names
from lmgnn.io.tables.table import bare

RESULTS = {"prediction", "embedding", "rank"}  # every output has a column that starts with one of these


def check_target(target: AnyPath, run: AnyPath, inputs: Iterable[AnyPath], config: DataConfig) -> None:
    """Raise `UserError` if writing `target` would replace an input, a training table or a file of a run."""
    kept = [*inputs, *_training_tables(run), *([run] if (run / "model.json").exists() else [])]
    for folder in (run, target.parent):
        if is_finished(folder):
            kept += [folder / name for name in RUN_FILES]
    for place in kept:
        pattern = escape(str(_full(place))).replace("[*]", "*")
        if any(fnmatchcase(str(_full(target)), pattern + end) for end in ("", "/*")):
            raise UserError(f"--out would change {place}. Choose another file.")
    if _looks_like_input(target, config):  # the tables may have moved, or have been passed in Python
        raise UserError(f"--out would replace {target}, which holds a table of input. Choose another file.")


def _training_tables(run: AnyPath) -> list[AnyPath]:
    file = run_files(run.parent if (run / "model.json").exists() else run) / "config.yaml"
    with suppress(OSError, ValueError, LookupError, TypeError, yaml.YAMLError):
        data = yaml.safe_load(file.read_bytes())["data"]
        paths = [data[key] for key in ("nodes", "edges", "graphs", "sequences") if data[key]]
        paths += list({data.get("predict_for", "all")} - set(PREDICTED_SETS))
        return [place for each in paths for place in each_path(to_paths(each))]
    return []


def _looks_like_input(target: AnyPath, config: DataConfig) -> bool:
    with wrap_io_errors("read", target):
        if not target.exists() or target.is_dir():
            return False
        for layout in (node_layout(config), edge_layout(config), graph_layout(config)):
            with suppress(UserError):
                names = read_column_names(target, layout)
                if layout.is_header(names):
                    own = {bare(name).partition(".")[0] for name in names}
                    return RESULTS.isdisjoint(own) or not own.isdisjoint(
                        map(bare, [*config.text, *config.node_features])
                    )
    return False


def _full(place: AnyPath) -> AnyPath:
    return place.resolve() if isinstance(place, Path) else place
