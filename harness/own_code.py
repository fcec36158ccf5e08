"""The code of a user's own network: its module, and every module of theirs that it imports.

The modules are found by reading the source. Nothing is imported, so planning needs no torch.
"""

import ast
import functools
import importlib.util
import re
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from harness.config import Model
from harness.errors import HarnessError
from harness.fingerprints import syntax_fingerprint

LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
# As CTR-GCN's `import_class` and `model.name` take them: graph.ntu.Graph or layers:block.
CLASS_PATH = re.compile(r"([\w.]+)(?:\.[A-Z]\w*|:\w+)")


class OwnCode(NamedTuple):
    """Fingerprints that ignore comments, docstrings and formatting."""

    network: str  # of the network's module, or of its whole top-level package
    imported: str | None  # of the user's other modules that it imports, if there are any


def network_source(name: str) -> Path:
    """Find the file or top-level package of the network `module:Class`."""
    if "" not in sys.path:
        sys.path.append("")  # as `python -m` has it, and the `harness` command has not
    top = name.partition(":")[0].partition(".")[0]
    source = _find_top_level(top, [])
    if source is None:
        raise HarnessError(f"model.name: there is no module '{top}' in the working directory or installed, for {name}.")
    return source


def network_sources(model: Model) -> set[Path]:
    """Find the files and top-level packages that a cluster's nodes need in order to import the network."""
    return set(_imported_files(model.name, _classes_in(model.options)).values())


def read_code(model: Model) -> OwnCode:
    """Take the fingerprints of the network's files as they are now."""
    return _fingerprints(model.name, _classes_in(model.options))


def running_code(model: Model) -> OwnCode:
    """Take the fingerprints of the code that this process runs, which an edit after the import does not change."""
    module = sys.modules.get(model.name.partition(":")[0])
    if module is None:
        return read_code(model)
    return _first_fingerprints(module, model.name, _classes_in(model.options))


@functools.cache
def _first_fingerprints(module: ModuleType, name: str, named_in_options: tuple[str, ...]) -> OwnCode:
    return _fingerprints(name, named_in_options)


def _fingerprints(name: str, named_in_options: tuple[str, ...]) -> OwnCode:
    source = network_source(name)
    others = [file for file, top in _imported_files(name, named_in_options).items() if top != source]
    try:
        return OwnCode(syntax_fingerprint([source]), syntax_fingerprint(others) if others else None)
    except SyntaxError as error:
        raise _unreadable(error) from None


def _unreadable(error: SyntaxError) -> HarnessError:
    return HarnessError(f"model.name: {error.filename}, line {error.lineno}: {error.msg}")


def _imported_files(name: str, named_in_options: tuple[str, ...]) -> dict[Path, Path]:
    """Follow the imports. Returns each of the user's files, by order of module name, with its top-level source."""
    source = network_source(name)
    waiting = [name.partition(":")[0], *named_in_options]
    seen: set[str] = set()
    search_path: list[Path] = []
    found: dict[str, tuple[Path, Path]] = {}
    while waiting:
        module = waiting.pop()
        if not module or module in seen:
            continue
        seen.add(module)
        top_name, *inner_names = module.split(".")
        top = _find_top_level(top_name, search_path)
        if top is None or (top != source and _is_library(top_name, top)):
            continue
        parent = module.rpartition(".")[0]
        waiting.append(parent)  # a package's __init__.py runs too
        file = _file_of(top, inner_names)
        if file is None:
            continue
        found[module] = (file, top)
        try:
            tree = ast.parse(file.read_bytes(), file)
        except SyntaxError as error:
            raise _unreadable(error) from None
        search_path += _added_to_sys_path(tree, file)
        waiting += _imports(tree, package=module if file.name == "__init__.py" else parent)
    return dict(found[module] for module in sorted(found))


def _find_top_level(name: str, search_path: list[Path]) -> Path | None:
    """Find a top-level module's source file, or a package's folder."""
    if not name.isidentifier() or name == "__main__":
        return None
    try:
        spec = importlib.util.find_spec(name) or PathFinder.find_spec(name, list(map(str, search_path)))
    except ValueError:  # a module that was made in memory
        return None
    if spec is None:
        return None
    if spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations))).absolute()
    if spec.origin and spec.origin.endswith(".py"):
        return Path(spec.origin).absolute()
    return None


def _is_library(name: str, source: Path) -> bool:
    return name == "harness" or name in sys.stdlib_module_names or bool(LIBRARY_FOLDERS & set(source.parts))


def _file_of(top: Path, inner_names: list[str]) -> Path | None:
    """Find the file of a module below a top-level one. A name that is a class or a function has none."""
    if top.is_file():
        return None if inner_names else top
    path = top.joinpath(*inner_names)
    for file in (path / "__init__.py", path.with_suffix(".py")):
        if file.is_file():
            return file
    return None


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """List the names in a file that may be modules."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                base = _absolute_name("." * level + (module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in aliases)
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield _absolute_name(name, package)
            case ast.Constant(value=str(text)):
                yield from _classes_in(text)


def _absolute_name(name: str, package: str) -> str:
    try:
        return importlib.util.resolve_name(name, package)
    except ImportError:  # it leads out of the package, so Python cannot import it either
        return ""


def _classes_in(value: Any) -> tuple[str, ...]:
    """List the modules of the classes that a text, or the texts in some options, name by their dotted path."""
    if isinstance(value, str):
        path = CLASS_PATH.fullmatch(value)
        return (path[1],) if path else ()
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return tuple(module for entry in value for module in _classes_in(entry))
    return ()


def _added_to_sys_path(tree: ast.AST, file: Path) -> Iterator[Path]:
    """List the folders that a line such as `sys.path.append("lib")` may mean."""
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and ast.unparse(call.func).startswith("sys.path."):
            yield file.parent
            for node in ast.walk(call):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    yield Path(node.value)
                    yield file.parent / node.value
