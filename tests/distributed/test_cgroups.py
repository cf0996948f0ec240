from pathlib import Path

import pytest

from ar4e.distributed import cgroups
from ar4e.distributed.cpu import count_usable_cores


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    """Write /proc/self's files, for `mounts` of (root, directory, file system, options)."""

    def write(memberships, mounts, files):
        mountinfo = "".join(
            f"30 20 0:1 {root} {tmp_path / directory} rw shared:4 - {kind} none {options}\n"
            for root, directory, kind, options in mounts
        )
        for name, text in (files | {"cgroup": memberships, "mountinfo": mountinfo}).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(f"{text}\n".replace("\n\n", "\n"))

    monkeypatch.setattr(cgroups, "PROCESS_DIRECTORY", tmp_path)
    monkeypatch.setattr("ar4e.distributed.cpu.get_usable_cores", lambda: list(range(64)))
    return write


def get_limits():
    return cgroups.read_cpu_quota(), count_usable_cores(), cgroups.read_memory_limit()


def test_version_2_takes_the_tightest_limit_of_nested_cgroups(write_cgroups):
    files = {
        "v2/pod/cpu.max": "150000 100000",
        "v2/pod/app/cpu.max": "max 100000",
        "v2/pod/memory.max": 4000,
        "v2/pod/app/memory.max": 3000,
        "v2/pod/app/memory.high": "max",
        "v2/other/memory.max": 1,
    }
    write_cgroups("0::/pod/app", [("/", "v2", "cgroup2", "rw")], files)
    assert get_limits() == (1.5, 2, 3000)


def test_version_1_in_a_container_whose_mounts_hide_the_ancestors(write_cgroups):
    mounts = [
        ("/docker/a", "cpu", "cgroup", "rw,cpu,cpuacct"),
        ("/docker/a", "cpuset", "cgroup", "rw,cpuset"),
        ("/docker/a", "memory", "cgroup", "rw,memory"),
    ]
    files = {
        "cpu/cpu.cfs_quota_us": 400000,
        "cpu/cpu.cfs_period_us": 100000,
        "cpu/app/cpu.cfs_quota_us": -1,
        "cpu/app/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 2000,
    }
    memberships = "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a/app\n2:cpuset:/\n0::/"
    write_cgroups(memberships, mounts, files)
    assert get_limits() == (4, 4, 2000)


def test_machine_without_cgroups_has_no_limits(write_cgroups):
    assert get_limits() == (None, 64, None)
