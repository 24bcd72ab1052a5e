"""A device that stands in for a GPU. It computes on the CPU by CUDA's rules, and counts what is slow.

It refuses to mix its tensors with the host's. It has no real streams, autocast or memory limit, and it
cannot be removed from a process again. It rests on torch's experimental support for backends in Python.
"""

import math
import threading
from collections import Counter
from contextlib import nullcontext
from functools import cache, partial
from itertools import pairwise
from unittest.mock import MagicMock

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
COPYING = {aten.copy_, aten._to_copy, aten._has_compatible_shallow_copy_type}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}  # which accept host indices
# The host must wait for these, since it needs their result or its size.
READING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.bincount, aten.equal}
READING |= {aten._unique2, aten.unique_dim, aten.unique_consecutive}
counts = Counter()  # of the training thread; the prefetcher may wait as it likes
rows_multiplied = []  # the height of each matrix product of a linear layer
room = [math.inf]  # the most rows that such a product may have, before memory runs out


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {
            "strides": values.stride(),
            "storage_offset": values.storage_offset(),
            "dtype": values.dtype,
        }
        tensor = cls._make_wrapper_subclass(cls, values.shape, device=torch.device("standin", 0), **layout)
        tensor.values_on_host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return execute(operator, *args, **kwargs or {})

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __repr__(self):
        return f"on the stand-in: {self.values_on_host}"

    def tolist(self):
        return self.detach().cpu().tolist()


def execute(operator, *args, **kwargs):
    if operator.overloadpacket is aten._copy_from:
        return execute(aten.copy_.default, args[1], args[0], *args[2:])
    name, tensors = operator.overloadpacket, [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
    operands = [] if name in COPYING else [args[0], *args[2:3]] if name in INDEXING else tensors
    if any(x.is_cpu and x.ndim for x in operands):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operator}")
    leaves = kwargs.get("device") == torch.device("cpu") or (name is aten.copy_ and args[0].is_cpu)
    if not threading.current_thread().name.startswith("lmgnn-prefetch"):
        tally(operator, args, kwargs, tensors, leaves)
    with torch.no_grad():
        results = KERNELS.get(name, operator)(*tree_map(on_host, args), **tree_map(on_host, kwargs))
    written = {id(on_host(x)): x for x in tensors} if operator._schema.is_mutable else {}
    return results if leaves else tree_map(partial(on_device, written), results)


def tally(operator, args, kwargs, tensors, leaves):
    name = operator.overloadpacket
    counts["operations"] += not operator.is_view
    is_masked = name in INDEXING and any(x is not None and x.dtype == torch.bool for x in args[1])
    is_unsized = name is aten.repeat_interleave and kwargs.get("output_size") is None
    counts["host reads"] += leaves or name in READING or is_masked or is_unsized
    if name in COPYING | INDEXING and not leaves and name is not aten._has_compatible_shallow_copy_type:
        is_waited_for = not (kwargs.get("non_blocking") or (name is aten.copy_ and args[2:] == (True,)))
        counts["blocking copies"] += any(
            x.is_cpu and (is_waited_for or not pinned(x)) for x in tensors if x.ndim or name in COPYING
        )
    counts["flash attention"] += name is aten._flash_attention_forward
    if name is aten.addmm:
        rows_multiplied.append(len(args[1]))
        if len(args[1]) > room[0]:
            raise torch.OutOfMemoryError("the stand-in has no room")


def on_host(x):
    return (
        x.values_on_host
        if isinstance(x, OnDevice)
        else torch.device("cpu")
        if isinstance(x, torch.device)
        else x
    )


def on_device(written, x):
    if not torch.is_tensor(x):
        return x
    target = written.get(id(x))
    if target is None:
        return OnDevice(x)
    if (target.shape, target.stride()) != (x.shape, x.stride()):  # it was reshaped in place
        with torch._C._DisableTorchDispatch(), torch.no_grad():
            target.data = OnDevice(x)
    return target


def pin(tensor):
    copy = tensor.clone()
    copy.is_pinned_for_the_stand_in = True
    return copy


def pinned(tensor):
    return getattr(tensor, "is_pinned_for_the_stand_in", False)


def attention_by_text(heads, offsets, longest, scale, reach):
    assert offsets.dtype == torch.int32 and offsets.diff().max() == longest and offsets[-1] == len(heads[0])
    assert all(x.dtype == torch.bfloat16 and x.stride(-1) == 1 for x in heads)
    parts = []
    for start, stop in pairwise(offsets.tolist()):
        query, key, value = (x[start:stop].float().transpose(0, 1) for x in heads)
        distances = (torch.arange(stop - start)[:, None] - torch.arange(stop - start)).abs()
        scores = (scale * query @ key.mT).masked_fill(
            distances > (longest if reach is None else reach), -math.inf
        )
        parts.append((scores.softmax(dim=2) @ value).transpose(0, 1))
    return torch.cat(parts).bfloat16()


def flash_forward(query, key, value, offsets, _, longest, *rest, scale, window_size_left=None, **more):
    """The kernel's contract, without its dropout."""
    if query.shape[-1] % 8:
        raise RuntimeError("head_size must be a multiple of 8")
    return attention_by_text([query, key, value], offsets, longest, scale, window_size_left), *torch.zeros(
        4, 1
    )


def flash_backward(
    upstream, query, key, value, out, lse, offsets, _, longest, *rest, scale, window_size_left=None, **more
):
    with (
        torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False),
        torch.enable_grad(),
    ):
        heads = [x.detach().requires_grad_() for x in (query, key, value)]
        return torch.autograd.grad(
            attention_by_text(heads, offsets, longest, scale, window_size_left), heads, upstream
        )


KERNELS = {aten._flash_attention_forward: flash_forward, aten._flash_attention_backward: flash_backward}


class Backend(backend_registration._DummyBackendModule):
    """What autocast and checkpointing ask of a device's module."""

    get_amp_supported_dtype = staticmethod(lambda: [torch.bfloat16])
    get_rng_state = staticmethod(lambda device=None: torch.get_rng_state())
    set_rng_state = staticmethod(lambda state, device=None: None)
    device = staticmethod(nullcontext)


@cache
def register():
    backend_registration._setup_privateuseone_for_python_backend("standin", Backend())
    torch.autograd.set_multithreading_enabled(False)
    every, special = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    every.fallback(execute, "PrivateUse1")
    every.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    # torch has kernels for every backend for these, which would read or resize the device's memory.
    for name in (
        aten.arange,
        aten.eye,
        aten._copy_from,
        aten.fill_,
        aten._local_scalar_dense,
        aten.triu_indices,
    ):
        for operator in (getattr(name, overload) for overload in name.overloads() if "out" not in overload):
            special.impl(operator, partial(execute, operator), "PrivateUse1")
    return every, special


def install(monkeypatch, free_bytes=2**36):
    """Make lmgnn take the stand-in for this machine's one GPU, and return it."""
    register()
    answers = {"device_count": 1, "mem_get_info": (free_bytes, 2**36), "get_device_name": "stand-in"}
    answers |= {"is_bf16_supported": True, "max_memory_allocated": 1}
    for name in (*answers, "current_stream", "synchronize", "reset_peak_memory_stats"):
        answer = answers.get(name, MagicMock())
        monkeypatch.setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
    monkeypatch.setattr(torch.cuda, "Stream", MagicMock)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    monkeypatch.setattr("lmgnn.graph.devices.GPU", device := torch.device("standin", 0))
    room[0] = math.inf
    return device
