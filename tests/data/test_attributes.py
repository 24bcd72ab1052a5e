import gzip
import json
from io import BytesIO

import pyarrow as pa
import pytest

from lmgnn.data.attributes import join_by_id, read_fasta, read_products
from lmgnn.errors import UserError

FASTA = ">b second protein\nMKV\nlaa*\n\n>sp|P12345|NAME_YEAST x\nAC DE\n>empty\n>b again\nMKVlaa*\n>7\nW"


def join(tmp_path, content, ids):
    (tmp_path / "p.fasta").write_bytes(content.encode())
    notes = []
    return join_by_id(pa.array(ids), [read_fasta(tmp_path / "p.fasta")], "p.fasta", notes).to_pylist(), notes


@pytest.mark.parametrize(
    "content", [FASTA, "\ufeff\n" + FASTA.replace("\n", "\r\n")], ids=["clean", "windows"]
)
def test_sequences_are_joined_by_id_or_accession(tmp_path, content):
    sequences, notes = join(tmp_path, content, ["P12345", "absent", "b", "empty", "sp|P12345|NAME_YEAST"])
    assert sequences == ["ACDE", "", "MKVlaa*", "", "ACDE"]
    assert notes == ["1 nodes, such as 'absent', are missing from p.fasta."]
    assert join(tmp_path, content, [7]) == (["W"], [])


@pytest.mark.parametrize(
    ("content", "message"),
    [("id,text\na,MKV", "not FASTA"), (">a\nMKV\n>a\nMKA", "different sequences"), (">z\nMKV", "No node id")],
)
def test_a_wrong_file_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        join(tmp_path, content, ["a"])


def test_product_titles_lose_only_the_quotes_around_them():
    lines = [
        {"uid": "01", "title": '"A book"\n', "content": ""},
        {"uid": "02", "title": 'Screen 24"', "content": "x"},
    ]
    table = read_products(BytesIO(gzip.compress("\n".join(map(json.dumps, lines)).encode())))
    assert table.to_pydict() == {"id": ["01", "02"], "text": ["A book", 'Screen 24". x']}
