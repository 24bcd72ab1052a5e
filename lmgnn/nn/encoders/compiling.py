"""torch.compile for an encoder's layers, which fuses the small operations between its matrix products."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from lmgnn.nn.encoders.encoder import Encoder, Prepared
from lmgnn.nn.encoders.stack import layer_stack

MIN_COSINE = 0.99  # between the results of compiled and of plain layers
MAX_GRAPHS = 64  # for each kind of layer, mode and packing; all models of transformers count together
DIFFERS = "its result differs from the plain one"


@contextmanager
def compiled(encoder: Encoder, probe: Prepared) -> Iterator[str | None]:
    """Compile the encoder's layers if they then give the plain result on `probe`. Yield any fault.

    All layers share one compiled function, for any number of tokens.
    """
    layers = layer_stack(encoder.transformer) or nn.ModuleList()
    with ExitStack() as undo:
        plain = _gradients(encoder.eval(), probe)
        for layer in layers:
            layer.forward = torch.compile(layer.forward, dynamic=True)
            undo.callback(delattr, layer, "forward")
        undo.enter_context(torch._dynamo.config.patch(recompile_limit=MAX_GRAPHS))
        # ESM's layers set and reset a global, which checkpointing need not repeat.
        undo.enter_context(torch._dynamo.config.patch(skip_fwd_side_effects_in_bwd_under_checkpoint=True))
        try:  # by default, torch would silently run a layer that it cannot compile
            with (
                torch._dynamo.error_on_graph_break(True),
                torch._dynamo.config.patch(fail_on_recompile_limit_hit=True),
            ):
                cosine = torch.cosine_similarity(plain, _gradients(encoder.eval(), probe), dim=0)
                _gradients(encoder.train(), probe)  # dropout makes another graph
            fault = None if cosine > MIN_COSINE else DIFFERS
        except Exception as error:  # whatever the compiler lacks, the plain layers work
            fault = str(error).strip().partition("\n")[0][:200]
        if fault:
            undo.close()
        else:  # a new kind of shape compiles again, and a failure then must not end the run
            undo.enter_context(torch._dynamo.config.patch(suppress_errors=True))
        yield fault


def _gradients(encoder: Encoder, probe: Prepared) -> Tensor:
    """Return the gradients of some of the tuned weights, from all depths, as one vector."""
    tuned = [p for p in encoder.parameters() if p.requires_grad]
    found = torch.autograd.grad(encoder.run(probe).sin().sum(), tuned, materialize_grads=True)
    return torch.cat([each.flatten()[:4096] for each in found])
