"""The Hugging Face Trainer, with dynamic padding, batches grouped by length and fused AdamW."""

from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import accelerate  # noqa: F401
import transformers
from torch import Tensor, nn


class _Classifier(nn.Module):
    """The same model as ours: the mean of the last layer, dropout, and a linear head."""

    def __init__(self, inputs: Any, attention: str) -> None:
        super().__init__()
        self.body = transformers.AutoModel.from_pretrained(inputs.encoder, attn_implementation=attention)
        self.body.get_input_embeddings().requires_grad_(False)
        self.body.pooler = self.body.contact_head = None
        self.head = nn.Linear(self.body.config.hidden_size, inputs.classes)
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

    def work(model: _Classifier) -> dict[str, Any]:
        with TemporaryDirectory() as folder:
            arguments = transformers.TrainingArguments(
                folder,
                num_train_epochs=1,
                per_device_train_batch_size=inputs.batch_size,
                learning_rate=inputs.lr,
                warmup_steps=inputs.warmup,
                weight_decay=inputs.weight_decay,
                optim="adamw_torch_fused",
                train_sampling_strategy="group_by_length",
                use_cpu=inputs.device == "cpu",
                bf16=inputs.bf16,
                save_strategy="no",
                logging_strategy="no",
                report_to="none",
                disable_tqdm=True,
            )
            collate = transformers.DataCollatorWithPadding(tokenizer)
            loss = transformers.Trainer(model, arguments, collate, examples).train().training_loss
        return {
            "loss": loss,
            "weights trained": sum(p.numel() for p in model.parameters() if p.requires_grad),
        }

    for attention in ("sdpa", "eager"):
        label = f"transformers {transformers.__version__}, {attention} attention"
        yield label, partial(work, _Classifier(inputs, attention)), dict
