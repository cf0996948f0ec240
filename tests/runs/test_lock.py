import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ar4e import Ar4eError
from ar4e.runs.lock import lock_directory
from ar4e.runs.run_directory import is_empty_directory

KILLED_HOLDER = """
import fcntl, os, pathlib, sys
from ar4e.runs import lock

def raise_error(*_):
    raise OSError(int(sys.argv[1]), "unsupported")

if sys.argv[1] != "None":
    fcntl.flock = raise_error
lock.LEASE_SECONDS = 0.5
with lock.lock_directory(pathlib.Path()):
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def flock_errno(request, monkeypatch):
    def raise_error(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr("ar4e.runs.lock.LEASE_SECONDS", 0.5)
    if request.param:
        monkeypatch.setattr("fcntl.flock", raise_error)
    return request.param


@pytest.mark.parametrize(
    "flock_errno", [None, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP], indirect=True
)
def test_lock_is_exclusive_with_or_without_flock(flock_errno):
    Path(".lock").touch()  # as on a copy from a file system that has flock
    for _ in range(2):
        with lock_directory(Path()):
            assert is_empty_directory(Path())
    with (
        lock_directory(Path()),
        pytest.raises(Ar4eError, match="another ar4e command is using"),
        lock_directory(Path()),
    ):
        pass


@pytest.mark.parametrize("flock_errno", [None, errno.ENOLCK], indirect=True)
def test_killed_holder_leaves_no_stale_lock(flock_errno):
    command = [sys.executable, "-c", KILLED_HOLDER, str(flock_errno)]
    assert subprocess.run(command, timeout=120).returncode == -9
    with lock_directory(Path()):
        assert is_empty_directory(Path())


@pytest.mark.parametrize("flock_errno", [errno.ENOSYS], indirect=True)
def test_lease_from_another_host_expires(flock_errno):
    with lock_directory(Path()):
        marker = Path(".lease").read_text()
    assert os.uname().nodename in marker
    Path(".lease").write_text(marker.replace(os.uname().nodename, "another-host"))
    with lock_directory(Path(), timeout_seconds=10):
        assert Path(".lease").read_text().count("another-host") == 0


@pytest.mark.parametrize("flock_errno", [errno.EIO], indirect=True)
def test_other_lock_error_is_one_line(flock_errno):
    with pytest.raises(Ar4eError, match=r"cannot write in .*Input/output"), lock_directory(Path()):
        pass
