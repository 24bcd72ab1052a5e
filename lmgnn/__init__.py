"""Train a pretrained encoder together with a GNN on large graphs."""

import os

# Torch reads this at its first allocation. Huge pages spare a CPU most of the page faults of large tensors.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
