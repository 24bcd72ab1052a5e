"""lmgnn as a process of its own."""

import ipaddress
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[1]


class Command:
    """Runs lmgnn and notes every address that it, or a process that it starts, listens on or talks to."""

    def __init__(self, log, *arguments):
        self.log, self.mark, self.addresses, self.most_processes = log, uuid.uuid4().hex, set(), 0
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "lmgnn", *map(str, arguments)],
                stdout=output,
                stderr=output,
                env=os.environ | {"LMGNN_TEST_MARK": self.mark, "SPT_NOENV": "1"},
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def processes(self):
        everyone = psutil.process_iter(["environ"])
        return [p for p in everyone if (p.info["environ"] or {}).get("LMGNN_TEST_MARK") == self.mark]

    def watch(self, until=lambda: False):
        deadline = time.monotonic() + 400
        while self.process.poll() is None and not until():
            if time.monotonic() > deadline:
                self.process.terminate()
                pytest.fail(self.log.read_text())
            self.look()
            time.sleep(0.5)
        return self.process.poll()

    def look(self):
        processes = self.processes()
        self.most_processes = max(self.most_processes, len(processes))
        for process in processes:
            with suppress(psutil.Error):
                for link in process.net_connections():
                    if link.raddr or link.status == psutil.CONN_LISTEN:
                        self.addresses |= {end.ip for end in (link.laddr, link.raddr) if end}

    def assert_was_private_and_is_gone(self):
        assert self.most_processes > 2
        assert self.processes() == []
        assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in self.addresses)
        assert not re.search(r"Traceback|\*\*\* SIG", self.log.read_text())
