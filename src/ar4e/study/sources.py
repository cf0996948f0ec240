"""Finding the user's source files behind `module:name` values, without executing them.

The analysis is static, so it also sees imports inside functions that only training would call.
"""

import ast
import importlib.util
import pkgutil
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib.machinery import PathFinder
from pathlib import Path

from ar4e.errors import translate_file_errors

# Never the user's code, even where a setting names one of their classes.
FRAMEWORK_PACKAGES = frozenset({"ar4e", "gymnasium", "torch", *sys.stdlib_module_names})
INSTALL_DIRECTORIES = frozenset({"site-packages", "dist-packages"})

# In these patterns, `*` stands for a field of an f-string.
_ENTRY_POINT = re.compile(r"(\.*\w[\w.*]*):[\w.*/-]*")
_UNEXECUTED_CONDITION = re.compile(r"__name__ == '__main__'|(typing\.)?TYPE_CHECKING")


@dataclass(frozen=True)
class _Module:
    path: Path | None  # None for a namespace package
    submodule_directories: list[str]


def find_source_files(module_names: Collection[str]) -> dict[str, Path | None]:
    """Return the files of the named modules and of the user's modules that they depend on.

    A dependency is a parent package, an import, or an entry point such as "envs.maze:Maze". It is
    the user's if it is outside site-packages, or in the same top-level package as a named module.

    Returns:
        The file of each module, by name. It is None for a named module that does not exist.
    """
    importlib.invalidate_caches()
    named_packages = {name.partition(".")[0] for name in module_names}
    files: dict[str, Path | None] = {}
    pending, visited = list(module_names), set()
    while pending:
        name = pending.pop()
        package = name.partition(".")[0]
        if name in visited or package in FRAMEWORK_PACKAGES:
            continue
        visited.add(name)
        if not (module := _find_module(name)):
            if name in module_names:
                files[name] = None
            continue
        parent = name.rpartition(".")[0]
        if module.path and (package in named_packages or not _is_installed(module.path)):
            files[name] = module.path
            pending += _list_dependencies(name, module.path)
        if parent:
            pending.append(parent)
    return files


def read_source(path: Path) -> bytes:
    """Return the contents of a module's file with normalized line endings."""
    with translate_file_errors("read", path):
        return b"\n".join(path.read_bytes().splitlines())


def _is_installed(path: Path) -> bool:
    return not INSTALL_DIRECTORIES.isdisjoint(path.parts)


def _find_module(name: str) -> _Module | None:
    """Locate a module as a run's process would. Its parent packages are not imported."""
    module, directories = None, [*sys.path, str(Path.cwd())]
    for part in name.split("."):
        if not re.fullmatch(r"[\w-]+", part):
            return None
        spec = PathFinder.find_spec(part, directories)
        if spec is None and module is None:
            with suppress(ValueError):  # `__main__` has no spec
                spec = importlib.util.find_spec(part)  # an editable install may add a finder
        if spec is None:
            return None
        directories = list(spec.submodule_search_locations or ())
        path = Path(spec.origin) if spec.origin and spec.has_location else None
        module = _Module(path, directories)
    return module


def _list_dependencies(name: str, path: Path) -> list[str]:
    """Return the names that may be modules. `from a import b` gives both "a" and "a.b"."""
    package = name if path.stem == "__init__" else name.rpartition(".")[0]
    try:
        tree = ast.parse(read_source(path), path)
    except SyntaxError, ValueError:  # a compiled module, or an error that the run will report
        return []
    names: list[str] = []
    for pattern in _iterate_references(tree, {"__name__": name, "__package__": package}):
        with suppress(ImportError):  # a relative name beyond the top-level package
            names += _expand_pattern(importlib.util.resolve_name(pattern, package))
    return names


def _iterate_references(tree: ast.AST, variables: dict[str, str]) -> Iterator[str]:
    """Yield the module names in a syntax tree, which may be relative and contain `*`."""
    pending = [tree]
    while pending:
        match node := pending.pop():
            case ast.If() if _UNEXECUTED_CONDITION.fullmatch(ast.unparse(node.test)):
                pending += node.orelse
                continue
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                base = "." * node.level + (node.module or "")
                yield base
                yield from (f"{base}{'.' * bool(node.module)}{alias.name}" for alias in node.names)
            case ast.Call(ast.Name(function) | ast.Attribute(attr=function), [argument, *_]) if (
                function in ("import_module", "__import__")
            ):
                yield _format_pattern(argument, variables)
            case ast.Constant(str()) | ast.JoinedStr() | ast.BinOp(op=ast.Add()):
                if entry_point := _ENTRY_POINT.fullmatch(_format_pattern(node, variables)):
                    yield entry_point[1]
        pending += ast.iter_child_nodes(node)


def _format_pattern(node: ast.AST, variables: dict[str, str]) -> str:
    """Return the text of a string expression, with `*` for each part that is not constant."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Name(name):
            return variables.get(name, "*")
        case ast.FormattedValue(value):
            return _format_pattern(value, variables)
        case ast.JoinedStr(parts):
            return "".join(_format_pattern(part, variables) for part in parts)
        case ast.BinOp(left, ast.Add(), right):
            return _format_pattern(left, variables) + _format_pattern(right, variables)
    return "*"


def _expand_pattern(pattern: str) -> list[str]:
    """Return the modules of one package that match, as in "envs.level_*"."""
    if "*" not in pattern:
        return [pattern]
    package, _, stem = pattern.rpartition(".")
    if not package and stem.startswith("*"):  # it would match every unrelated module
        return []
    if package:
        parent = _find_module(package)
        directories = parent.submodule_directories if parent else []
    else:
        directories = [*sys.path, str(Path.cwd())]
    modules = pkgutil.iter_modules(directories, package and f"{package}.")
    return [module.name for module in modules if fnmatchcase(module.name, pattern)]
