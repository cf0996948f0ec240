"""The WAD container format: a list of named lumps.

ViZDoom has no API for this, and a WAD must be checked before an engine starts.
"""

import struct
from collections.abc import Sequence

from ar4e.errors import Ar4eError

Lump = tuple[str, bytes]

MAX_WAD_BYTES = 256 << 20


def is_wad(data: bytes) -> bool:
    """Return whether `data` starts with a WAD signature."""
    return data[:4] in (b"IWAD", b"PWAD")


def read_lumps(data: bytes, source: object) -> list[Lump]:
    """Return the lumps in order. Names may repeat. `source` names the file in errors."""
    if not is_wad(data):
        raise Ar4eError(f"{source} is not a WAD file")
    truncation_error = Ar4eError(f"{source} is a truncated or damaged WAD file")
    lump_count, directory_start = struct.unpack("<II", data[4:12].ljust(8, b"\xff"))
    directory_end = directory_start + 16 * lump_count
    if directory_end > len(data):
        raise truncation_error
    entries = list(struct.iter_unpack("<II8s", data[directory_start:directory_end]))
    if any(size and start + size > len(data) for start, size, _ in entries):
        raise truncation_error
    view = memoryview(data)  # lumps may overlap, so copies could take unbounded memory
    return [
        (name.split(b"\0")[0].decode("latin-1").upper(), view[start : start + size])  # type: ignore[misc]
        for start, size, name in entries
    ]


def write_lumps(lumps: Sequence[Lump]) -> bytes:
    """Return a PWAD that contains `lumps`."""
    directory, offset = b"", 12
    for name, data in lumps:
        directory += struct.pack("<II8s", offset, len(data), name.encode())
        offset += len(data)
    header = struct.pack("<4sII", b"PWAD", len(lumps), offset)
    return b"".join([header, *(data for _, data in lumps), directory])
