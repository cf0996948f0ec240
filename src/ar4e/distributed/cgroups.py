"""The CPU and memory limits of this process's Linux control groups, version 1 or 2.

Containers and batch schedulers limit a process in this way, while it still sees all of the
machine's cores and memory.
"""

from collections.abc import Iterator
from pathlib import Path

PROCESS_DIRECTORY = Path("/proc/self")


def read_cpu_quota() -> float | None:
    """Return the CPU time that this process may use, in cores, or None if it is unlimited."""
    quotas = []
    for directory in _find_directories("cpu"):
        match _read_integers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                quotas.append(quota / period)
    return min(quotas, default=None)


def read_memory_limit() -> int | None:
    """Return the bytes that this process may use, or None if no limit is set."""
    names = "memory.max", "memory.high", "memory.limit_in_bytes"
    directories = _find_directories("memory")
    return min((n for path in directories for n in _read_integers(path, *names)), default=None)


def _find_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup and of its ancestors, which all limit it."""
    cgroup_paths = {}
    for line in _read_text(PROCESS_DIRECTORY / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            cgroup_paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in _read_text(PROCESS_DIRECTORY / "mountinfo").splitlines():
        _, _, _, root, mount_point, *_, file_system, _, options = line.split(" ")
        cgroup = cgroup_paths.get(file_system)
        if cgroup and (file_system == "cgroup2" or controller in options.split(",")):
            # A container's mount shows only the part of the hierarchy below `root`.
            relative = cgroup.relative_to(root) if cgroup.is_relative_to(root) else Path()
            yield from (mount_point / path for path in (relative, *relative.parents))


def _read_integers(directory: Path, *names: str) -> list[int]:
    """Return the numbers in these files, without "max" and -1, which mean unlimited."""
    words = (word for name in names for word in _read_text(directory / name).split())
    return [int(word) for word in words if word.isdigit()]


def _read_text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
