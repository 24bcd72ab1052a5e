"""The encoder's part of Label Deconvolution as its authors' code runs it. This is not a tuned peer."""

from collections.abc import Iterator
from typing import Any

import torch
import transformers

LENGTH, EPOCHS = 512, 4


def passes(inputs: Any) -> Iterator[Any]:
    """Set up every encoder pass that a round makes over the texts. GNN phases and start-up count as free."""
    model = transformers.AutoModel.from_pretrained(inputs.encoder).to(inputs.device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(inputs.encoder)
    length = min(LENGTH, getattr(model.config, "max_position_embeddings", LENGTH))
    batch = tokenizer(
        inputs.texts, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
    )

    def encode() -> torch.Tensor:
        with torch.autocast(inputs.device, torch.bfloat16, inputs.bf16):
            return model(**batch.to(inputs.device)).last_hidden_state.mean()

    def work() -> float:
        model.train()
        for _ in range(EPOCHS):
            encode().backward()
        model.eval()
        with torch.no_grad():
            return sum(encode().item() for _ in ("before tuning", "after"))

    yield f"padded to {length} tokens, {EPOCHS} epochs over every node", work, lambda _: {}
