import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from torch.testing import assert_close

from lmgnn.config import EncoderConfig
from lmgnn.errors import UserError
from lmgnn.nn.encoders.encoder import Encoder
from tests.support import FAMILIES

SIZE = {"vocab_size": 10_000, "hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
DEBERTA = SIZE | {"intermediate_size": 32, "relative_attention": True, "initializer_range": 0.3}
DEBERTA |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
OTHERS = {  # with texts that are longer than each one's reach
    "distilbert": transformers.DistilBertConfig(**SIZE, hidden_dim=32, dropout=0, attention_dropout=0),
    "modernbert": transformers.ModernBertConfig(
        **SIZE, intermediate_size=32, local_attention=8, pad_token_id=0
    ),
    "deberta, few positions": transformers.DebertaConfig(
        **DEBERTA, pos_att_type=["p2c"], max_relative_positions=8
    ),
    "deberta-v3": transformers.DebertaV2Config(
        **DEBERTA,
        pos_att_type=["p2c", "c2p"],
        position_buckets=8,
        share_att_key=True,
        norm_rel_ebd="layer_norm",
    ),
}
TEXTS = ["a short text", "", "word " * 40, "Ünïcode, 漢字 and\nlines", "word " * 14]


@torch.no_grad()
def test_embeddings_are_the_mean_over_real_tokens(tiny_bert):
    encoder = Encoder(EncoderConfig(name=str(tiny_bert), max_length=16, precision="fp32"))
    tokens, order = encoder.tokenizer(pa.array(TEXTS)), np.array([3, 0, 4, 1, 2])
    assert tokens.truncated == 1

    reference = transformers.AutoModel.from_pretrained(tiny_bert)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_bert)
    inputs = [tokenizer(TEXTS[i], truncation=True, max_length=16, return_tensors="pt") for i in order]
    expected = torch.cat([reference(**one).last_hidden_state.mean(1) for one in inputs])
    assert_close(encoder(tokens, order), expected)
    assert_close(encoder.run(encoder.prepare(tokens, order, sort=True)), expected)


@pytest.mark.parametrize("family", [*FAMILIES, *OTHERS])
@pytest.mark.parametrize("rate", [0, 1e-9], ids=["fused attention", "attention with dropout"])
def test_a_batch_has_the_gradients_of_transformers_on_each_text_alone(families, family, rate, tmp_path):
    if (folder := families.get(family, tmp_path)) == tmp_path:
        transformers.AutoModel.from_config(OTHERS[family]).save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(families["bert"]).save_pretrained(folder)
    encoder = Encoder(EncoderConfig(name=str(folder), precision="fp32", tune_embeddings=True)).train()
    assert encoder.packs
    for part in encoder.modules():
        if isinstance(part, torch.nn.Dropout):
            part.p = rate
    texts = ["MKV", "", "LAGHTWWACDE", "MAV"] if family == "esm" else TEXTS[:4]
    vectors = encoder(encoder.tokenizer(pa.array(texts)), np.arange(4))

    reference, tokenizer = transformers.AutoModel.from_pretrained(folder), encoder.tokenizer.pretrained
    expected = torch.cat([reference(tokenizer(t, return_tensors="pt").input_ids)[0].mean(1) for t in texts])
    assert_close(vectors, expected, atol=2e-5, rtol=1e-4)
    (vectors.sin().sum() + expected.sin().sum()).backward()
    ours = {name: p.grad for name, p in encoder.transformer.named_parameters() if p.grad is not None}
    assert_close(ours, {name: reference.get_parameter(name).grad for name in ours}, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("site", ["hidden_dropout_prob", "attention_probs_dropout_prob"])
def test_dropout_acts_in_training_and_repeats_under_checkpointing(tiny_bert, site, precision, tmp_path):
    transformers.AutoModel.from_pretrained(tiny_bert, **{site: 0.3}).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny_bert).save_pretrained(tmp_path)
    gradients = []
    for checkpointing in (False, True):
        encoder = Encoder(EncoderConfig(name=str(tmp_path), precision=precision, checkpointing=checkpointing))
        batch = encoder.tokenizer(pa.array(TEXTS)), np.arange(5)
        assert encoder(*batch).equal(encoder(*batch))  # as it is loaded
        torch.manual_seed(0)
        (noisy := encoder.train()(*batch)).sin().sum().backward()
        gradients.append([p.grad for p in encoder.parameters()])
    assert_close(*gradients)
    assert encoder.eval()(*batch).equal(encoder(*batch))
    assert (noisy - encoder(*batch)).abs().mean() > 0.01


def test_batches_need_little_padding_or_are_of_equal_size_for_each_thread(tiny_bert, monkeypatch):
    encoder = Encoder(EncoderConfig(name=str(tiny_bert)))
    lengths = np.random.default_rng(0).integers(1, 120, 600)
    tokens = encoder.tokenizer(pa.array(["word " * n for n in lengths]))
    sizes = [(lengths[batch] + 2).sum() for batch in encoder.batches(tokens, np.arange(600), threads=4)]
    assert len(sizes) % 4 == 0 and sum(sizes) == (lengths + 2).sum() and np.ptp(sizes) < 250

    monkeypatch.setattr(Encoder, "fuses", False)
    batches = encoder.batches(tokens, np.arange(600))
    assert sorted(np.concatenate(batches)) == list(range(600))
    assert sum(len(batch) * lengths[batch].max() for batch in batches) < 1.1 * lengths.sum()


@pytest.mark.parametrize(
    "config",
    [
        transformers.DistilBertConfig(dim=16, n_layers=2, n_heads=2, hidden_dim=32),
        transformers.GPT2Config(n_embd=16, n_layer=2, n_head=2),
        transformers.T5Config(d_model=16, d_kv=8, d_ff=32, num_layers=2, num_heads=2),
        transformers.DebertaConfig(**DEBERTA, talking_head=True, pos_att_type=["c2p"]),
    ],
    ids=lambda config: config.model_type,
)
def test_other_architectures_train_every_tuned_weight(config, tiny_bert, tmp_path):
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny_bert).save_pretrained(tmp_path)
    encoder = Encoder(EncoderConfig(name=str(tmp_path), max_length=16))
    vectors = encoder(encoder.tokenizer(pa.array(TEXTS)), np.arange(5))
    vectors.square().sum().backward()
    assert vectors.shape == (5, 16)
    assert all(p.grad is not None for p in encoder.parameters() if p.requires_grad)


def test_the_encoder_half_of_a_t5_loads(tiny_bert, tmp_path):
    config = transformers.T5Config(d_model=16, d_kv=8, d_ff=32, num_layers=2, num_heads=2)
    (half := transformers.T5EncoderModel(config).eval()).save_pretrained(tmp_path)
    (tokenizer := transformers.AutoTokenizer.from_pretrained(tiny_bert)).save_pretrained(tmp_path)
    encoder = Encoder(EncoderConfig(name=str(tmp_path), precision="fp32"))
    expected = half(tokenizer(TEXTS[0], return_tensors="pt").input_ids)[0].mean(1)
    assert_close(encoder(encoder.tokenizer(pa.array(TEXTS)), np.arange(5))[:1], expected)


def test_a_length_past_the_position_table_is_refused(tiny_bert):
    with pytest.raises(UserError, match="takes 512"):
        Encoder(EncoderConfig(name=str(tiny_bert), max_length=513))


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(UserError, match="Cannot load the encoder"):
        Encoder(EncoderConfig(name=str(tmp_path)))


def test_a_folder_without_a_tokenizer_is_refused(tiny_bert, tmp_path):
    transformers.AutoModel.from_pretrained(tiny_bert).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="tokenizer"):
        Encoder(EncoderConfig(name=str(tmp_path)))
