from argparse import Namespace

import esm
import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModel

from lmgnn.config import EncoderConfig
from lmgnn.errors import UserError
from lmgnn.nn.encoders.encoder import Encoder
from lmgnn.nn.encoders.esm import _rename
from tests.support import ESM2

PROTEINS = ["MKTVRQERLKSIVRILERSKEPVSGAQLAEELSVSRQVIVQDIAYLRSLGYNIVATPRGYVLAGG", "KALTARQXQEVFDLIRDBZUO", "M"]


@pytest.fixture(scope="module")
def oracle():
    """fair-esm's own model, with the published weights of ESM2-8M."""
    model = esm.model.esm2.ESM2(num_layers=6, embed_dim=320, attention_heads=20).eval()
    published = AutoModel.from_pretrained(ESM2).state_dict()
    names = [name for name in model.state_dict() if not name.startswith(("lm_head", "contact_head"))]
    model.load_state_dict({name: published[_rename(name)] for name in names}, strict=False)
    return model


def save_as_fair_esm(model, path):
    settings = Namespace(
        encoder_layers=6, encoder_embed_dim=320, encoder_attention_heads=20, token_dropout=True
    )
    weights = {
        ("encoder." if name.startswith("lm_head") else "encoder.sentence_encoder.") + name: tensor
        for name, tensor in model.state_dict().items()
        if not name.startswith("contact_head")
    }
    torch.save({"cfg": {"model": settings}, "model": weights}, path)
    with pytest.warns(UserWarning, match="Regression weights"):  # fair-esm itself accepts this layout
        esm.pretrained.load_model_and_alphabet_core(path.stem, torch.load(path, weights_only=False))
    return path


def embed(name, texts, **settings):
    encoder = Encoder(EncoderConfig(name=str(name), precision="fp32", **settings)).eval()
    with torch.no_grad():
        return encoder(encoder.tokenizer(pa.array(texts)), np.arange(len(texts))), encoder


@pytest.mark.parametrize("source", ["hub", "checkpoint"])
def test_both_sources_agree_with_fair_esm(oracle, source, tmp_path):
    vectors, encoder = embed(
        ESM2 if source == "hub" else save_as_fair_esm(oracle, tmp_path / "esm2_8M.pt"), PROTEINS
    )
    convert = oracle.alphabet.get_batch_converter()
    expected = [
        oracle(convert([("", protein)])[2], repr_layers=[6])["representations"][6] for protein in PROTEINS
    ]
    assert_close(vectors, torch.cat([hidden.mean(1) for hidden in expected]), atol=2e-5, rtol=0)
    assert encoder.tokenizer.pretrained.get_vocab() == oracle.alphabet.tok_to_idx

    encoder.save(tmp_path / "saved")
    assert_close(embed(tmp_path / "saved", PROTEINS)[0], vectors)


def test_a_checkpoint_with_code_in_it_is_refused(tmp_path):
    torch.save({"cfg": print}, tmp_path / "esm2.pt")
    with pytest.raises(UserError, match="not a whole ESM2 checkpoint"):
        embed(tmp_path / "esm2.pt", PROTEINS)


def test_case_stops_spaces_and_unknown_residues(families):
    tokenizer = embed(families["esm"], ["M"])[1].tokenizer
    tokens = tokenizer(pa.array(["skipped", "mk V\n*", "", "AJJ1é<mask>", "*"])[1:])
    pieces = np.split(tokens.values, tokens.offsets[1:-1])
    spelt = ["".join(tokenizer.pretrained.convert_ids_to_tokens(piece.tolist())) for piece in pieces]
    assert spelt == ["MKV", "", "AXXXXXMASKX", ""]
    assert tokenizer(pa.array(["", ""])).offsets.tolist() == [0, 0, 0]


def test_windows_cover_a_long_protein(families):
    long, settings = PROTEINS[0][:25], {"max_length": 12}
    vectors, encoder = embed(families["esm"], ["MK", long, PROTEINS[0]], windows=3, **settings)
    parts, _ = embed(families["esm"], ["MK", long[:8], long[8:16], long[16:]], **settings)
    assert_close(vectors[:2], torch.stack([parts[0], torch.tensor([10, 10, 11]) / 31 @ parts[1:]]))
    assert encoder.tokenizer(pa.array(["MK", long, PROTEINS[0]])).truncated == 1
