"""Recovery from lost workers."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Protocol, TypeVar

from lmgnn.distributed.group import Group
from lmgnn.distributed.start import GroupFactory
from lmgnn.errors import RoomToGrow, UserError, WorkerLost

T = TypeVar("T")
MAX_LOSSES = 5  # worker failures in a row, with nothing saved between them


class Log(Protocol):
    def say(self, *lines: str) -> None: ...

    def stage(self, name: str) -> AbstractContextManager[object]: ...


def with_recovery(
    form_group: GroupFactory, display: Log, work: Callable[[Group], T], progress: Callable[[], object]
) -> T:
    """Call `work` on a group of workers. If one is lost, call it again on a new group.

    `work` resumes from what it has saved, and the value of `progress` changes whenever it saves more.
    """
    losses: list[object] = []  # the progress at each loss
    while True:
        try:
            with ExitStack() as stack:
                with display.stage("start workers"):
                    group = stack.enter_context(form_group(bool(losses)))
                display.say(group.describe())
                return work(group)
        except RoomToGrow:
            display.say("The cluster has room for every worker again. Forming a new group.")
        except WorkerLost as lost:
            losses.append(progress())
            if losses.count(losses[-1]) == MAX_LOSSES:
                raise UserError(
                    f"Workers were lost {MAX_LOSSES} times without progress, which is often for lack of "
                    f"memory; --dry-run estimates the need. Ray says: {lost}"
                ) from lost
            display.say(f"A worker was lost. Forming a new group. Ray says: {lost}")
