"""Hashes of the code that affects results. Comments, docstrings and formatting are left out."""

import ast
import functools
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment.agent_definition import PACKAGE_DIRECTORY, AgentDefinition
from dqn_zoo_lite.experiment.runtime.value_serializer import ValueSerializer
from dqn_zoo_lite.storage.run_record import hash_json

_SHARED_DIRECTORIES = ("parts", "experiment/config", "experiment/training")
_LIBRARY_DIRECTORIES = [
    Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")
]


class SourceHashes(NamedTuple):
    hash: str  # Of the agent, and of all the code of this package that it trains with.
    agent_hash: str  # Of the agent's file, and of the user's modules that it imports.


class _ParsedSource(NamedTuple):
    hash: str
    imports: list[tuple[int, str]]  # The number of leading dots, and the dotted name.


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _serialize_node(node: Any) -> Any:
    """Returns JSON data. Unlike `ast.dump`, it is equal in every supported version of Python."""
    match node:
        case ast.Constant():
            return ascii(node.value)
        case ast.JoinedStr():  # Python 3.12 adds empty strings to format specifications.
            parts = [part for part in node.values if getattr(part, "value", None) != ""]
            return ["JoinedStr", _serialize_node(parts)]
        case ast.AST():
            children = {name: _serialize_node(child) for name, child in ast.iter_fields(node)}
            # Each version of Python adds fields, which are empty in code that all versions parse.
            return [type(node).__name__, {k: v for k, v in children.items() if v not in (None, [])}]
        case list():
            return [_serialize_node(item) for item in node if not _is_docstring(item)]
    return node


@functools.cache
def _parse_source(source: bytes) -> _ParsedSource:
    tree, imports = ast.parse(source), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            imports += [(node.level, prefix + alias.name) for alias in node.names]
    return _ParsedSource(hash_json(_serialize_node(tree)), imports)


def _parse_file(path: Path) -> _ParsedSource:
    try:
        return _parse_source(path.read_bytes())
    except SyntaxError as error:
        raise ValidationError(f"Cannot parse {path}, line {error.lineno}: {error.msg}.") from None


def _resolve_import(importer: Path, level: int, dotted_name: str) -> Iterator[Path]:
    """Yields the files that an import statement in `importer` executes, and executes none."""
    names = dotted_name.split(".")
    if level:
        directories = [importer.parents[level - 1]]
    elif names[0] == "__main__":
        return
    else:
        name = names.pop(0)
        module = sys.modules.get(name)
        spec = getattr(module, "__spec__", None) if module else importlib.util.find_spec(name)
        if spec is None:
            return
        if spec.has_location and spec.origin:
            yield Path(spec.origin)
        directories = [Path(location) for location in spec.submodule_search_locations or ()]
    for name in [*names, ""]:
        yield from (directory / "__init__.py" for directory in directories)
        if name:
            yield from (directory / f"{name}.py" for directory in directories)
            directories = [directory / name for directory in directories]


def _is_user_file(path: Path) -> bool:
    """Whether the resolved `path` is neither in this package nor in an installed library."""
    return not (
        {"site-packages", "dist-packages"} & set(path.parts)
        or any(map(path.is_relative_to, [PACKAGE_DIRECTORY, *_LIBRARY_DIRECTORIES]))
    )


def _is_agent_source(path: Path) -> bool:
    if path.is_relative_to(PACKAGE_DIRECTORY):
        return (path.parent / "run_experiment.py").exists()
    return _is_user_file(path)


def _list_imported_files(path: Path) -> list[Path]:
    imports = _parse_file(path).imports
    return [file for level, name in imports for file in _resolve_import(path, level, name)]


def _find_agent_sources(files: Iterable[Path]) -> set[Path]:
    """Returns the agents and the user's modules among `files` and their transitive imports."""
    paths, pending = set(), list(files)
    while pending:
        path = pending.pop()
        is_source = path.suffix == ".py" and path.is_file()
        if is_source and (path := path.resolve()) not in paths and _is_agent_source(path):
            paths.add(path)
            pending += _list_imported_files(path)
    return paths


def _hash_files(paths: Iterable[Path]) -> str:
    return hash_json(sorted(_parse_file(path).hash for path in paths))


@functools.cache
def _hash_shared_code() -> str:
    """Cached, like the imported modules themselves."""
    return _hash_files(
        path
        for directory in _SHARED_DIRECTORIES
        for path in (PACKAGE_DIRECTORY / directory).rglob("*.py")
        if path.name != "runtime_options.py"
    )


def compute_source_hashes(definition: AgentDefinition) -> SourceHashes:
    serializer = ValueSerializer(_is_user_file)
    if definition.path:
        # The modules in its namespace include those that it imported with `importlib`.
        namespace = vars(definition.module).values()
        serializer.serialize_value([value for value in namespace if isinstance(value, ModuleType)])
        serializer.files += _list_imported_files(definition.path)
        root_hash = _parse_file(definition.path).hash
    else:
        values = [definition.config_class, definition.build]
        root_hash = hash_json(serializer.serialize_value(values))
    paths = _find_agent_sources(serializer.files)
    return SourceHashes(
        hash=hash_json([root_hash, _hash_files(paths), _hash_shared_code()]),
        agent_hash=hash_json([root_hash, _hash_files(filter(_is_user_file, paths))]),
    )
