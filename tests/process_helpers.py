"""Running short programs in processes of their own."""

import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager

from helpers import SEARCH_PATH


@contextmanager
def start_python(code, prefix=(), **options):
    """Yield a process that runs `code`, with text pipes, and kill it after the block."""
    command = [*prefix, sys.executable, "-c", textwrap.dedent(code)]
    environment = os.environ | {"PYTHONPATH": SEARCH_PATH, "PYTHONUNBUFFERED": ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def run_python(code, **options):
    with start_python(code, **options) as process:
        stdout, stderr = process.communicate(timeout=120)
    return subprocess.CompletedProcess(code, process.returncode, stdout, stderr)
