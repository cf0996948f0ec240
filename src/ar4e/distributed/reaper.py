"""Ending the processes that a run has started, even after SIGKILL. This works on Linux only."""

import os
import resource
import secrets
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ar4e.distributed import reaper_process

_MIN_TAG_RANGE = 2**24


class Reaper:
    """A process that ends all tagged processes when this one exits or calls `reap`.

    The tag is a random soft RLIMIT_RSS, a limit that Linux does not enforce. Every descendant
    inherits it, whereas it can leave a process group with `setsid`, replace its environment
    variables, and lose its parent.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen | None = None
        _, hard_limit = resource.getrlimit(resource.RLIMIT_RSS)
        max_tag = 2**62 if hard_limit == resource.RLIM_INFINITY else hard_limit
        if sys.platform != "linux" or max_tag < _MIN_TAG_RANGE:
            return
        # An odd number differs from every limit that a person or a scheduler has set.
        tag = (max_tag // 2 + secrets.randbelow(max_tag // 2 - 1)) | 1
        self._limits = tag, hard_limit
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", reaper_process.__file__, str(os.getpid()), str(tag)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def tag_process(self, pid: int) -> None:
        """Tag a process, and so all that it starts from now on."""
        if self._process:
            with suppress(OSError):  # it has exited, or a sandbox refuses
                resource.prlimit(pid, resource.RLIMIT_RSS, self._limits)

    @contextmanager
    def tag_new_processes(self) -> Iterator[None]:
        """Tag the processes that this one starts within the block."""
        previous_limits = resource.getrlimit(resource.RLIMIT_RSS)
        self.tag_process(os.getpid())
        try:
            yield
        finally:
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_RSS, previous_limits)

    def reap(self, timeout_seconds: float) -> None:
        """End the tagged processes. After `timeout_seconds`, that continues in the background."""
        if self._process:
            thread = threading.Thread(target=self._process.communicate, args=(b"\n",), daemon=True)
            thread.start()
            thread.join(timeout_seconds)

    def cancel(self) -> None:
        """End the reaper, and leave the tagged processes running."""
        if self._process:
            self._process.kill()
            self._process.communicate()
