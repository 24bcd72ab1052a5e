"""The Hugging Face Trainer, with dynamic padding, batches grouped by length and fused AdamW."""

from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.trainer_pt_utils import get_length_grouped_indices


class _Classifier(nn.Module):
    """The same model as ours: the mean of the last layer, dropout, and a linear head."""

    def __init__(self, inputs: Any, attention: str) -> None:
        super().__init__()
        self.body = transformers.AutoModel.from_pretrained(inputs.encoder, attn_implementation=attention)
        self.body.get_input_embeddings().requires_grad_(False)
        self.body.pooler = self.body.contact_head = None
        self.head = nn.Linear(inputs.width, inputs.classes)
        self.head.load_state_dict({"weight": torch.tensor(inputs.head), "bias": torch.zeros(inputs.classes)})
        self.dropout = nn.Dropout(inputs.dropout)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> dict[str, Tensor]:
        hidden, mask = self.body(input_ids, attention_mask).last_hidden_state, attention_mask[..., None]
        logits = self.head(self.dropout((hidden * mask).sum(1) / mask.sum(1)))
        return {"loss": nn.functional.cross_entropy(logits, labels)}


def finetune(inputs: Any) -> Iterator[Any]:
    if int(transformers.__version__.split(".")[0]) < 5:
        raise ImportError("needs transformers 5")
    tokenizer = transformers.AutoTokenizer.from_pretrained(inputs.encoder)
    encoded = tokenizer(inputs.texts, truncation=True, max_length=inputs.max_length)["input_ids"]
    examples = [
        {"input_ids": ids, "label": int(label)} for ids, label in zip(encoded, inputs.labels, strict=True)
    ]

    def read(model: nn.Module, done: Any) -> dict[str, Any]:
        trained = sum(p.numel() for p in model.parameters() if p.requires_grad)
        return {"loss": done.training_loss, "weights trained": trained}

    class Trainer(transformers.Trainer):
        def _get_train_sampler(self, *_: Any) -> Any:
            """Group by length over as wide a window as the whole dataset would get, not just the sample."""
            reach = min(inputs.all_texts // (4 * inputs.batch_size), 50) or 1
            return get_length_grouped_indices(list(map(len, encoded)), inputs.batch_size, reach)

    with TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=inputs.batch_size,
            learning_rate=inputs.lr,
            warmup_steps=inputs.warmup,
            weight_decay=inputs.weight_decay,
            optim="adamw_torch_fused",
            use_cpu=inputs.device == "cpu",
            bf16=inputs.bf16,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        for attention in ("sdpa", "eager"):
            model = _Classifier(inputs, attention)
            trainer = Trainer(model, arguments, transformers.DataCollatorWithPadding(tokenizer), examples)
            yield (
                f"transformers {transformers.__version__}, {attention} attention",
                trainer.train,
                partial(read, model),
            )
