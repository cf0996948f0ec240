"""The process of a `Reaper`. It is a script with few imports, so that it starts quickly."""

import os
import resource
import select
import signal
import sys
import time

POLL_SECONDS = 0.1
# Time to exit unprompted, then after SIGTERM. Cleanup processes, which ignore it, get both.
ESCALATION = ((0, 1.0), (signal.SIGTERM, 2.0), (signal.SIGKILL, 0.5), (signal.SIGKILL, 0.5))


def find_tagged_processes(tag: int) -> list[int]:
    """Return the IDs of the running processes whose soft RLIMIT_RSS is `tag`."""
    pids = []
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        try:
            if resource.prlimit(int(name), resource.RLIMIT_RSS)[0] == tag:
                with open(f"/proc/{name}/stat", "rb") as file:  # noqa: PTH123
                    if file.read().rpartition(b")")[2].split()[:1] != [b"Z"]:
                        pids.append(int(name))
        except OSError:  # it has exited, or it is another user's
            continue
    return pids


def main(owner_pid: int, tag: int) -> None:
    """End the tagged processes once the owner has exited or has written to standard input."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    # The owner's forked children may hold the pipe open, so its end alone is not a reliable sign.
    while os.getppid() == owner_pid and not select.select([sys.stdin], [], [], 1)[0]:
        pass
    for signal_number, timeout_seconds in ESCALATION:
        for pid in find_tagged_processes(tag):
            try:
                os.kill(pid, signal_number)
            except OSError:
                continue
        deadline = time.monotonic() + timeout_seconds
        while time.monotonic() < deadline:
            if not find_tagged_processes(tag):
                return
            time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
