"""The syntax of a ViZDoom cfg file and of its `game_args`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ar4e.config import normalize_key
from ar4e.errors import Ar4eError, read_text

Command = list[str]  # an engine option or console command, followed by its values

# Only a list in braces may start on a later line than its key.
_ENTRY = re.compile(r"(\w[\w \t]*+)(\+?=)(\s*+\{[^{}\0]*+\}|[^\n{}\0]*+)[ \t]*(?:\n|\Z)")


@dataclass(frozen=True)
class Entry:
    """One `key = value` or `key += value`, which starts on `line_number`."""

    line_number: int
    key: str
    operator: str
    value: str

    @property
    def name(self) -> str:
        """The key in lower case, without separators."""
        return normalize_key(self.key)

    def __str__(self) -> str:
        return f"{self.key} {self.operator} {self.value}"


def read_entries(path: Path) -> Iterator[Entry]:
    """Yield the entries of a cfg, each with its value on one line."""
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in read_text(path).splitlines())
    text = "\n".join(lines)
    offset, line_number = 0, 1
    while offset < len(text):
        if text[offset] == "\n":
            end = offset + 1
        elif match := _ENTRY.match(text, offset):
            key, operator, value = (group.strip() for group in match.groups())
            yield Entry(
                line_number, key, operator, " ".join(value.split()) if "{" in value else value
            )
            end = match.end()
        else:
            line = text[offset:].partition("\n")[0]
            raise Ar4eError(f"{path}, line {line_number}: expected 'key = value', got {line!r:.80}")
        line_number += text.count("\n", offset, end)
        offset = end


def collect_game_args(entries: Iterable[Entry]) -> list[str]:
    """Return the arguments in effect after all `game_args` entries."""
    arguments: list[str] = []
    for entry in entries:
        if entry.name == "gameargs":
            if entry.operator == "=":
                arguments.clear()
            arguments += entry.value.split()
    return arguments


def group_commands(arguments: Iterable[str]) -> list[Command]:
    """Split arguments as the engine does: a leading `-` or `+` starts a command."""
    commands: list[Command] = []
    for argument in arguments:
        if argument.startswith(("-", "+")) or not commands:
            commands.append([])
        commands[-1].append(argument)
    return commands


def parse_path(value: str) -> Path:
    """Return a path that may be quoted or have Windows separators."""
    return Path(value.strip("\"'").replace("\\", "/"))
