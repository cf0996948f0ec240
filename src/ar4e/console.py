"""Writing to standard output and error, which may be closed, full or blocked.

Text that cannot be written is dropped, because a lost message is better than a lost run.
"""

import ctypes
import functools
import io
import os
import select
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

WRITE_TIMEOUT_SECONDS = 1.0
_CHUNK_BYTES = 512  # POSIX's minimum PIPE_BUF: a writable pipe accepts this much without blocking

_blocked_descriptors: set[int] = set()  # not waited for again until they accept text


def print_line(text: object = "", *, stderr: bool = False) -> None:
    """Print a line at once. This never raises, and waits at most a second for a blocked stream.

    Args:
        text: What to print, without the newline.
        stderr: Whether to print to standard error instead of standard output.
    """
    write_text(f"{text}\n", stderr=stderr)


def write_text(text: str, *, stderr: bool = False) -> None:
    """Write `text` as `print_line` does, without adding a newline."""
    with suppress(OSError, ValueError):
        if stream := _make_safe_stream(sys.stderr if stderr else sys.stdout):
            stream.write(text)
            stream.flush()


@contextmanager
def protect_output() -> Iterator[None]:
    """Make every `print` in this process as safe as `print_line`, an environment's included."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:  # the next opened file would take this number, and receive C code's output
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    with (
        redirect_stdout(_make_safe_stream(sys.stdout) or _open_null_stream()),
        redirect_stderr(_make_safe_stream(sys.stderr) or _open_null_stream()),
    ):
        yield


@contextmanager
def redirect_stdout_to_stderr() -> Iterator[None]:
    """Send all that Python, C code or a subprocess writes to standard output to standard error."""
    with protect_output(), ExitStack() as stack:
        original_descriptor = os.dup(1)
        stack.callback(os.close, original_descriptor)
        stack.callback(os.dup2, original_descriptor, 1)
        stack.callback(_flush_buffers)
        _flush_buffers()
        os.dup2(2, 1)
        with redirect_stdout(sys.stderr):
            yield


class _SafeWriter(io.RawIOBase):
    """Reports every write as complete, so that no text remains to fail at interpreter exit."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self.name = descriptor, descriptor

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        remaining = memoryview(data)
        with suppress(OSError):
            while remaining and _wait_until_writable(self._descriptor):
                remaining = remaining[os.write(self._descriptor, remaining[:_CHUNK_BYTES]) :]
        return len(data)


def _wait_until_writable(descriptor: int) -> bool:
    timeout_seconds = 0 if descriptor in _blocked_descriptors else WRITE_TIMEOUT_SECONDS
    is_writable = bool(select.select([], [descriptor], [], timeout_seconds)[1])
    (_blocked_descriptors.discard if is_writable else _blocked_descriptors.add)(descriptor)
    return is_writable


def _make_safe_stream(stream: TextIO | None) -> TextIO | None:
    """Wrap an original standard stream. A replacement, such as a notebook's, is returned as is."""
    if stream is None or getattr(stream, "closed", False):
        return None
    if not any(stream is original for original in (sys.__stdout__, sys.__stderr__)):
        return stream
    with suppress(OSError):
        if _wait_until_writable(stream.fileno()):
            stream.flush()  # earlier prints come first
    writer = _SafeWriter(stream.fileno())
    return io.TextIOWrapper(writer, stream.encoding, "backslashreplace", line_buffering=True)


@functools.cache
def _open_null_stream() -> TextIO:
    return io.TextIOWrapper(_SafeWriter(os.open(os.devnull, os.O_WRONLY)), "utf-8", "replace")


def _flush_buffers() -> None:
    """Flush the standard output buffers of C and of Python."""
    ctypes.CDLL(None).fflush(None)
    with suppress(OSError, ValueError):
        if sys.__stdout__:
            sys.__stdout__.flush()
