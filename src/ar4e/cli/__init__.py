"""The `ar4e` command: parses the arguments, and turns failures into one line and an exit status."""

import shlex
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NoReturn

from ar4e.cli.commands import COMMANDS
from ar4e.cli.parser import build_parser, format_flag
from ar4e.console import print_line, protect_output
from ar4e.errors import Ar4eError, Interrupted, UntrustedCodeError, format_suggestion


def main(argv: Sequence[str] | None = None) -> None:
    """Run one command. `argv` defaults to the process's arguments."""
    argv = list(sys.argv[1:] if argv is None else argv)
    with protect_output():
        parser, command_parsers = build_parser()
        parsed, unknown = parser.parse_known_args(argv)
        arguments = vars(parsed)
        command = arguments.pop("command")
        if unknown:
            flag, known = (
                unknown[0].partition("=")[0],
                command_parsers[command]._option_string_actions,
            )
            command_parsers[command].error(
                f"unknown argument {unknown[0]!r}{format_suggestion(flag, known)}"
            )
        warnings.formatwarning = lambda message, *_, **__: f"ar4e: warning: {message}\n"
        try:
            with _unwind_on_termination():
                COMMANDS[command](**arguments)
        except UntrustedCodeError as error:
            _exit(_format_trust_command(argv, error), 1)
        except Ar4eError as error:
            _exit(f"ar4e: error: {error}", 1)
        except Interrupted as stop:
            _exit(str(stop), 128 + stop.signal_number)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)


@contextmanager
def _unwind_on_termination() -> Iterator[None]:
    """Make SIGTERM and SIGHUP raise as Ctrl-C does, so that partial files are removed."""

    def raise_interrupted(signal_number: int, frame: object) -> NoReturn:
        raise Interrupted("Stopped.", signal_number)

    with ExitStack() as handlers:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP
                handlers.callback(signal.signal, number, signal.signal(number, raise_interrupted))
        yield


def _format_trust_command(argv: list[str], error: UntrustedCodeError) -> str:
    for setting, names in error.settings.items():
        argv = [*argv, format_flag(setting), *([names] if isinstance(names, str) else names)]
    return (
        "ar4e: error: a run directory cannot choose code to import. If you trust the modules that "
        f"this run names, run:\n  {shlex.join(['ar4e', *argv])}"
    )


def _exit(message: str, status: int) -> NoReturn:
    print_line(message, stderr=True)
    sys.exit(status)
