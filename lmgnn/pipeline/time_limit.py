"""A run's `time_limit`: what work still fits, and whether any was cut."""

import math
import time
from dataclasses import dataclass

from lmgnn.report.console import ConsoleLog


@dataclass
class TimeLimit:
    display: ConsoleLog
    deadline: float = math.inf  # by `time.monotonic`
    has_cut: bool = False  # whether any work was cut short or left out

    def admit(self, work: str, seconds: float) -> bool:
        """Return whether `work` of so many seconds may start. After one refusal, no other work may.

        Otherwise later work would get the number of the refused phase, and a resumed run would confuse them.
        """
        if time.monotonic() + seconds < self.deadline:
            return True
        self.deadline = -math.inf
        self.note_cut(f"leaves no room for {work}")
        return False

    def note_cut(self, what: str) -> None:
        self.has_cut = True
        self.display.say(f"The time limit {what}.")
