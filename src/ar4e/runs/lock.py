"""Exclusive access to a run's or a study's directory."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ar4e.errors import Ar4eError, translate_file_errors

LOCK_NAME, LEASE_NAME = ".lock", ".lease"
LEASE_SECONDS = 15.0
_FLOCK_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def lock_directory(directory: Path, timeout_seconds: float = 0) -> Iterator[None]:
    """Be the only command that writes in `directory`. A killed holder leaves no stale lock.

    Raises:
        Ar4eError: Another command still holds the lock after `timeout_seconds`.
    """
    import filelock  # reading a run does not need it

    with ExitStack() as stack:
        with translate_file_errors("write in", directory):
            try:
                try:
                    # filelock's own fallback covers only ENOSYS, and never recovers from the empty
                    # file that flock leaves or from a holder that was killed on another host.
                    lock = filelock.FileLock(directory / LOCK_NAME, fallback_to_soft=False)
                    stack.enter_context(lock.acquire(timeout_seconds))
                except OSError as error:
                    if error.errno not in _FLOCK_UNSUPPORTED:
                        raise
                    lease_path = directory / LEASE_NAME
                    lease = filelock.SoftFileLease(lease_path, lease_duration=LEASE_SECONDS)
                    stack.enter_context(lease.acquire(timeout_seconds + 1.2 * LEASE_SECONDS))
            except filelock.Timeout:
                raise Ar4eError(f"another ar4e command is using {directory}") from None
        yield
