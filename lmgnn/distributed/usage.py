"""The memory and the network traffic of a group's processes, stage by stage."""

import threading
import time
from dataclasses import dataclass

import psutil

from lmgnn.distributed.loopback import LOOPBACK

SAMPLE_SECONDS = 0.1


@dataclass(frozen=True)
class Usage:
    """Bytes. The memory is what cannot be paged out, and the traffic is that of the workers' machines."""

    driver_memory: int = 0
    worker_memory: int = 0  # the peak of the largest
    sent: int = 0
    received: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            max(self.driver_memory, other.driver_memory),
            max(self.worker_memory, other.worker_memory),
            self.sent + other.sent,
            self.received + other.received,
        )


class Meter:
    """Follows a worker's process and its machine's interfaces, for as long as the process lives."""

    def __init__(self) -> None:
        self._peak, self._traffic = 0, _traffic()
        threading.Thread(target=self._follow, name="lmgnn-meter", daemon=True).start()

    def read(self) -> Usage:
        """Return the usage since the last call."""
        peak, self._peak = max(self._peak, private_bytes()), 0
        (sent, received), self._traffic = self._traffic, _traffic()
        return Usage(0, peak, self._traffic[0] - sent, self._traffic[1] - received)

    def _follow(self) -> None:
        while True:
            self._peak = max(self._peak, private_bytes())
            time.sleep(SAMPLE_SECONDS)


def private_bytes(pid: int | None = None) -> int:
    """Return the resident memory of a process, by default this one, without mapped files and Ray's store."""
    memory = psutil.Process(pid).memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def _traffic() -> tuple[int, int]:
    counters = [each for name, each in psutil.net_io_counters(pernic=True).items() if name != LOOPBACK]
    return sum(each.bytes_sent for each in counters), sum(each.bytes_recv for each in counters)
