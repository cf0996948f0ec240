"""Failures that the user can act on. The command line prints them without a traceback."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

SUGGESTION_CUTOFF = 0.75  # the least similarity ratio of a suggested name


class Ar4eError(Exception):
    """A failure whose message names the cause and, where there is one, the remedy."""


class UntrustedCodeError(Ar4eError):
    """A stored run needs code that the user has not named in this process.

    Attributes:
        settings: The stored `module:name` value of each setting that must be named again.
    """

    def __init__(self, settings: Mapping[str, str | list[str]]) -> None:
        self.settings = dict(settings)
        arguments = ", ".join(f"{name}={value!r}" for name, value in settings.items())
        super().__init__(
            f"a run directory cannot choose code to import; if you trust it, pass {arguments}"
        )


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work. The message has the command that continues it."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def format_suggestion(name: str, known_names: Iterable[str]) -> str:
    """Return a "did you mean" clause for the closest known name, or "" if none is close."""
    candidates = {known.lstrip("-").lower(): known for known in known_names}
    matches = get_close_matches(name.lstrip("-").lower(), candidates, 1, SUGGESTION_CUTOFF)
    return f"; did you mean {candidates[matches[0]]!r}?" if matches else ""


@contextmanager
def translate_file_errors(action: str, path: Path) -> Iterator[None]:
    """Turn an `OSError` (no space, no permission, no file) into an error that names `path`."""
    try:
        yield
    except OSError as error:
        raise Ar4eError(f"cannot {action} {path}: {error.strerror or error}") from error


def read_bytes(path: Path, limit: int) -> bytes:
    """Read a user's file, refusing one of more than `limit` bytes before it fills the memory."""
    with translate_file_errors("read", path), path.open("rb") as file:
        data = file.read(limit + 1) if path.stat().st_size <= limit else None
    if data is None or len(data) > limit:
        raise Ar4eError(f"{path} is larger than the limit of {limit >> 20} MiB")
    return data


def read_text(path: Path) -> str:
    """Read a user's UTF-8 file of at most 1 MiB."""
    try:
        return read_bytes(path, 1 << 20).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Ar4eError(f"{path} is not UTF-8 text; save it as UTF-8") from error


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into an error with its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise Ar4eError(
            f"this needs {error.name}; install ar4e with its {extra!r} extra, as in "
            f"`pip install '.[{extra}]'` from a checkout"
        ) from error
