"""The signals that ask a run or a study to save its work and stop."""

import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
STOP_TIMEOUT_SECONDS = 6  # to save; ending the processes takes the rest of the promised 10 s


@dataclass
class StopRequest:
    """Whether a stop signal has arrived.

    Attributes:
        signal_number: The first signal, or 0.
        deadline: The `time.monotonic()` after which unfinished work is abandoned.
    """

    signal_number: int = 0
    deadline: float = math.inf

    def record_signal(self, signal_number: int, frame: object = None) -> None:
        """Record a signal, unless an earlier one is recorded. This is a signal handler."""
        if not self.signal_number:
            self.deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
            self.signal_number = signal_number


@contextmanager
def capture_stop_signals() -> Iterator[StopRequest]:
    """Record SIGINT, SIGTERM and SIGHUP instead of exiting. Under nohup, SIGHUP stays ignored."""
    request, previous_handlers = StopRequest(), {}
    if threading.current_thread() is threading.main_thread():
        for number in STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                previous_handlers[number] = signal.signal(number, request.record_signal)
    try:
        yield request
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _reset_handlers_in_child() -> None:
    """A process that an environment forks must still end when the environment terminates it."""
    for number in STOP_SIGNALS:
        if isinstance(getattr(signal.getsignal(number), "__self__", None), StopRequest):
            signal.signal(number, signal.SIG_DFL)


os.register_at_fork(after_in_child=_reset_handlers_in_child)
