"""The gradients of a training step: one flat buffer, summed over the ranks in buckets."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from lmgnn.distributed.ranks import Ranks

BLAS_LIMIT = 2**30  # elements in one dot product


class Gradients:
    """One tensor that backs every parameter's `.grad`.

    During a step's last backward pass, each bucket is sent as soon as its gradients are complete, so the
    transfer overlaps the rest of that pass. Every rank sends the buckets in the same order: last layer first.
    """

    def __init__(self, parameters: Sequence[Tensor], ranks: Ranks, dtype: torch.dtype, buckets: int) -> None:
        """`parameters` are in the order of the forward pass. The gradients travel as `dtype`."""
        self.ranks, sizes = ranks, [p.numel() for p in parameters]
        self.flat = parameters[0].new_zeros(sum(sizes))
        for parameter, view in zip(parameters, self.flat.split(sizes), strict=True):
            parameter.grad = view.view_as(parameter)
        self._buckets: list[slice] = []
        self._members: list[int] = []  # how many parameters each bucket has
        self._waiting: list[int] = []  # how many of them the last backward pass has yet to reach
        self._sent: list[dist.Work] = []
        self._hooks: list[RemovableHandle] = []
        self._wire = torch.empty_like(self.flat[: None if ranks.size > 1 else 0], dtype=dtype)
        end = len(self.flat)
        for parameter in reversed(parameters) if ranks.size > 1 else ():
            if not self._buckets or self._buckets[-1].stop - end >= len(self.flat) / buckets:
                self._buckets.append(slice(end, end))
                self._members.append(0)
            end -= parameter.numel()
            self._buckets[-1] = slice(end, self._buckets[-1].stop)
            self._members[-1] += 1
            note = partial(self._note, len(self._buckets) - 1)
            self._hooks.append(parameter.register_post_accumulate_grad_hook(note))

    def zero(self) -> None:
        """Start a step, or start it again. A bucket that was sent was complete, so it is not sent twice."""
        self.flat.zero_()
        self._waiting = []

    def backward(self, loss: Tensor, is_last: bool) -> None:
        self._waiting = list(self._members) if is_last else []
        loss.backward()

    def sum_over_ranks(self) -> None:
        """Send the remaining buckets, and replace the gradients by their sums. Every rank must call this."""
        while len(self._sent) < len(self._buckets):
            self._send_next()
        for transfer in self._sent:
            transfer.wait()
        if self._sent:
            self.flat.copy_(self._wire)
        self._sent.clear()

    def clip(self, limit: float | None) -> Tensor:
        """Scale the gradients down to the norm `limit`, and return the norm that they had."""
        norm = torch.stack([part.dot(part) for part in self.flat.split(BLAS_LIMIT)]).sum().sqrt()
        if limit is not None:
            self.flat *= (limit / norm).clamp(max=1)
        return norm

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _note(self, bucket: int, parameter: Tensor) -> None:
        if self._waiting:
            self._waiting[bucket] -= 1
            while len(self._sent) < len(self._buckets) and not self._waiting[len(self._sent)]:
                self._send_next()

    def _send_next(self) -> None:
        bucket = self._buckets[len(self._sent)]
        self._sent.append(dist.all_reduce(self._wire[bucket].copy_(self.flat[bucket]), async_op=True))
