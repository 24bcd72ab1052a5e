"""Made-up data in the exact layouts of OGB and of the three sources of text, and a server for it."""

import gzip
import io
import json
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from lmgnn.config.catalogue import TAXA
from tests.support import TOPICS, topic_graph

COUNT, MISSING = 48, 5  # the node MISSING has no attribute
NODES, EDGES = topic_graph(COUNT)
LABELS = np.array([list(TOPICS).index(label or "food") for label in NODES["label"]])
PAIRS = np.array([EDGES["src"], EDGES["dst"]], int).T
SPLITS = {
    part: [i for i in range(COUNT) if NODES["split"][i] == part][::-1] for part in ("train", "valid", "test")
}
IDS = {
    "arxiv": [str(9_000_000 - 7 * i) for i in range(COUNT)],
    "products": [f"{i:010}" if i % 2 else f"B{i:09}" for i in range(COUNT)],
    "proteins": [f"{TAXA[i % 8]}.P{i}" for i in range(COUNT)],
}
SEQUENCES = [
    "M" + ["KRH", "DE", "LIV"][label] * (3 + i % 20) + "A" * (i // 20) for i, label in enumerate(LABELS)
]
FUNCTIONS = (LABELS[:, None] == np.arange(112) % 3).astype(int)
NODE_FEATURES = np.eye(3)[LABELS]
EDGE_FEATURES = np.random.default_rng(0).integers(1, 1000, (len(PAIRS), 8)) / 1000
SHUFFLED = [i for i in np.random.default_rng(0).permutation(COUNT) if i != MISSING]


def rows(table, header=None):
    lines = [",".join(map(str, np.atleast_1d(row))) for row in table]
    return gzip.compress("".join(f"{line}\n" for line in ([header] if header else []) + lines).encode())


def zipped(top, files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(f"{top}/{name}", content)
    return buffer.getvalue()


def graph_files(name):
    kind, ids, id_column, classes = {
        "arxiv": ("time", "nodeidx2paperid", "paper id", "labelidx2arxivcategeory"),
        "products": ("sales_ranking", "nodeidx2asin", "asin", "labelidx2productcategory"),
        "proteins": ("species", "nodeidx2proteinid", "protein id", "labelidx2GO"),
    }[name]
    is_proteins = name == "proteins"
    names = [f"GO:{i:07}" for i in range(112)] if is_proteins else ['"Food, fresh"', "", "sport", "unused"]
    return {
        "RELEASE_v1.txt": b"",
        "raw/edge.csv.gz": rows(PAIRS),
        "raw/num-node-list.csv.gz": rows([COUNT]),
        "raw/num-edge-list.csv.gz": rows([len(PAIRS)]),
        "raw/node-label.csv.gz": rows(FUNCTIONS if is_proteins else LABELS),
        f"raw/{'edge' if is_proteins else 'node'}-feat.csv.gz": rows(
            EDGE_FEATURES if is_proteins else NODE_FEATURES
        ),
        f"mapping/{ids}.csv.gz": rows(enumerate(IDS[name]), f"node idx,{id_column}"),
        f"mapping/{classes}.csv.gz": rows(enumerate(names), "label idx,name"),
        **{f"split/{kind}/{part}.csv.gz": rows(nodes) for part, nodes in SPLITS.items()},
    }


def titles_and_abstracts():
    lines = ["200971\tnot a node\tof the graph"] + [
        f'{IDS["arxiv"][i]}\t"{i}\t{NODES["text"][i]}' for i in SHUFFLED
    ]
    return "".join(f"{line}\n" for line in lines).encode()


def papers_files(order="C"):
    def npz(**arrays):
        np.savez_compressed(
            buffer := io.BytesIO(), **{k: np.asarray(v, order=order) for k, v in arrays.items()}
        )
        return buffer.getvalue()

    is_labelled = np.isin(np.arange(COUNT), np.concatenate(list(SPLITS.values())))
    counts = {"num_nodes_list": [COUNT], "num_edges_list": [len(PAIRS)]}
    graph = {
        "raw/data.npz": npz(edge_index=PAIRS.T, node_feat=NODE_FEATURES.astype("f4"), **counts),
        "raw/node-label.npz": npz(node_label=np.where(is_labelled, LABELS, np.nan).astype("f4")[:, None]),
        **{f"split/time/{part}.csv.gz": rows(nodes) for part, nodes in SPLITS.items()},
    }
    texts = {
        "idx_title.tsv": "".join(f'{i}\t"{i}\n' for i in SHUFFLED),
        "idx_abs.tsv": "".join(f"{i}\t{NODES['text'][i]}\r\n" for i in SHUFFLED[::-1] if i),
    }
    return {
        "papers100M-bin.zip": zipped("papers100M-bin", graph),
        "paperinfo.zip": zipped("paperinfo", texts),
    }


def published_files():
    """Every file by the name under which it is published."""
    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("titleabs.tsv")
        member.size = len(titles_and_abstracts())
        archive.addfile(member, io.BytesIO(titles_and_abstracts()))
    products = [
        json.dumps(
            {"uid": IDS["products"][i], "title": f'"{i}"\n', "content": NODES["text"][i], "target_ind": [1]}
        )
        for i in SHUFFLED
    ]
    halves = {"trn.json.gz": products[:30], "tst.json.gz": products[30:]}
    records = {i: f">{IDS['proteins'][i]}\n{SEQUENCES[i][:9]}\n{SEQUENCES[i][9:]}\n" for i in SHUFFLED}
    return {
        **{f"{name}.zip": zipped(name, graph_files(name)) for name in IDS},
        **papers_files(),
        "titleabs.tsv.gz": tar.getvalue(),
        "Amazon-3M.raw.zip": zipped("Amazon-3M.raw", {name: rows(lines) for name, lines in halves.items()}),
        **{
            f"{taxon}.protein.sequences.v11.0.fa.gz": rows(
                [text for i, text in records.items() if i % 8 == place]
            )
            for place, taxon in enumerate(TAXA)
        },
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, asked = self.server, self.headers["Range"]
        server.requests.append((self.path, asked))
        content = server.files.get(self.path[1:])
        start = int(asked.removeprefix("bytes=").rstrip("-")) if asked and server.ranges else 0
        if content is None or start >= len(content):
            return self.send_error(404 if content is None else 416)
        self.send_response(206 if start else 200)
        if server.lengths:
            self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        return self.wfile.write(content[start:][: server.cut_after])

    def log_message(self, *arguments):
        pass


@contextmanager
def serve(files):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.url = files, [], f"http://127.0.0.1:{server.server_port}"
        server.ranges, server.lengths, server.cut_after = True, True, None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
