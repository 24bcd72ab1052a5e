"""The choice of nodes by a worker."""

from collections.abc import Callable
from typing import Any

from lmgnn.distributed.group import Group
from lmgnn.io.sharded import Array, Selection
from lmgnn.training.worker import Worker


def select(group: Group, job: Callable[..., Array], *args: Any) -> Selection:
    """Return the ascending nodes that `job(worker, *args)` chooses, without the driver reading them."""

    def counted(worker: Worker, _: None) -> tuple[Array, int]:
        return (nodes := job(worker, *args)), len(nodes)

    ((nodes, count),) = group.scatter(counted, 2, [None])
    return Selection(count.get(), nodes)
