"""Kills a process's engines and removes their files, however that process ends.

This runs as a script, with the engines' temporary directory as its argument. The parent writes
each engine's id to standard input. The kernel closes that pipe when the parent exits, even on
SIGKILL.
"""

import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil

INI_NAME = "engine.ini"  # in the temporary directory; its path is an argument of every engine


def kill_engines(argument: str) -> list[str]:
    """Kill the engines that have `argument` on their command line, and return their ids."""
    engine_ids = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            arguments = process.cmdline()
            if argument in arguments and "+viz_instance_id" in arguments:
                engine_ids.append(arguments[arguments.index("+viz_instance_id") + 1])
                process.kill()
    return engine_ids


def remove_shared_memory(engine_id: str) -> None:
    """Remove an engine's shared memory and message queues."""
    for prefix in ("ViZDoomSM", "ViZDoomMQCtr", "ViZDoomMQDoom"):
        Path("/dev/shm", prefix + engine_id).unlink(missing_ok=True)


def main(temporary_directory: Path) -> None:
    """Wait until standard input closes, then clean up."""
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    engine_ids = sys.stdin.read().split()
    # An engine that was still starting is not registered, but its command line has its id.
    for engine_id in engine_ids + kill_engines(str(temporary_directory / INI_NAME)):
        remove_shared_memory(engine_id)
    shutil.rmtree(temporary_directory, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
