"""Snapshots of plug-ins' source files.

A plug-in is imported from the snapshot that its digest names, so neither an edit during a search nor a node without
the file changes the code that runs.
"""

import ast
import hashlib
import importlib.util
import site
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from conslt.errors import InputError
from conslt.storage.atomic_writes import write_text
from conslt.storage.digests import compute_files_digest
from conslt.storage.text_files import read_text


@dataclass(frozen=True)
class PluginSource:
    digest: str
    root: Path  # the directory from which the files are imported
    files: dict[str, str]  # by path relative to `root`; empty for an installed module, which is imported as usual


class _SnapshotImporter(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    def __init__(self, source: PluginSource) -> None:
        self.source = source
        parents = (parent for path in source.files for parent in Path(path).parents[:-1])
        files = {f"{parent.as_posix()}/__init__.py": "" for parent in parents} | source.files
        self.paths = {_get_module_name(path): str(source.root / path) for path in files}
        self.texts = {str(source.root / path): text for path, text in files.items()}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """With `target`, the user is calling `importlib.reload`, which must read the file again."""
        return importlib.util.spec_from_loader(name, self) if name in self.paths and target is None else None

    def get_filename(self, name: str | None = None) -> str:
        return self.paths[str(name)]

    def get_data(self, path: str) -> bytes:
        return self.texts[path].encode()


_sources: dict[str, PluginSource] = {}  # by digest


def register_sources(sources: Iterable[PluginSource]) -> None:
    _sources.update((source.digest, source) for source in sources)


def list_sources() -> list[PluginSource]:
    """What this process has read, for `register_sources` in another."""
    return list(_sources.values())


def read_source(module_name: str) -> PluginSource:
    """Snapshot and register a module of the user's, with the modules under the same root that it imports."""
    for root in _list_user_roots():
        if _find_file(root, module_name):
            files = _read_import_closure(root, module_name)
            source = PluginSource(_compute_digest(files), root, files)
            break
    else:
        path = _find_installed_file(module_name)
        source = PluginSource(compute_files_digest([path]), path.parent, {})
    register_sources([source])
    return source


def import_source(module_name: str, digest: str) -> ModuleType:
    """Run the module's snapshot. Its importer stays installed, for the imports inside its functions."""
    source = _sources.get(digest)
    if source is None or not source.files:
        source = read_source(module_name)
    if source.digest != digest:
        raise InputError(f"module {module_name} in {source.root} differs from the one that was used ({digest}).")
    installed = [finder for finder in sys.meta_path if isinstance(finder, _SnapshotImporter)]
    importer = _SnapshotImporter(source)
    importer = next((other for other in installed if other.source == source), importer)
    sys.meta_path[:] = [importer, *(finder for finder in sys.meta_path if finder is not importer)]
    for name in importer.paths:
        if getattr(sys.modules.get(name), "__loader__", None) is not importer:
            sys.modules.pop(name, None)
    return importlib.import_module(module_name)


def save_source(digest: str, directory: Path) -> None:
    for path, text in _sources[digest].files.items() if digest in _sources else ():
        write_text(directory / digest / path, text)


def load_source(digest: str, directory: Path) -> None:
    """Register the snapshot that `save_source` wrote, unless the module was an installed one."""
    root = (directory / digest).absolute()
    if files := {path.relative_to(root).as_posix(): read_text(path) for path in root.rglob("*.py")}:
        if _compute_digest(files) != digest:
            raise InputError(f"the plug-in files in {root} have changed since they were saved. Restore them.")
        register_sources([PluginSource(digest, root, files)])


def _list_user_roots() -> list[Path]:
    """The working directory, then the entries of `sys.path` that are outside Python's installation."""
    prefixes = [Path(prefix) for prefix in (sys.prefix, sys.base_prefix, site.getuserbase())]
    entries = (Path(entry).absolute() for entry in sys.path)
    return [Path.cwd(), *(entry for entry in entries if not any(map(entry.is_relative_to, prefixes)))]


def _find_file(root: Path, module_name: str) -> str | None:
    if module_name.partition(".")[0] in {"conslt", *sys.stdlib_module_names}:
        return None
    stem = module_name.replace(".", "/")
    return next((path for path in (f"{stem}/__init__.py", f"{stem}.py") if (root / path).is_file()), None)


def _find_installed_file(module_name: str) -> Path:
    if module_name == "__main__":
        raise InputError("workers cannot import a class from __main__. Move it to a file, such as my_method.py.")
    try:
        spec = importlib.util.find_spec(module_name)
    except (ImportError, ValueError):
        spec = None
    if spec is None or not (spec.has_location and spec.origin):
        file_name = f"{module_name.replace('.', '/')}.py"
        raise InputError(f"there is no {file_name} in {Path.cwd()}, and no installed module {module_name}.")
    return Path(spec.origin)


def _read_import_closure(root: Path, module_name: str) -> dict[str, str]:
    files: dict[str, str] = {}
    pending = [module_name]
    while pending:
        name = pending.pop()
        pending += filter(None, [name.rpartition(".")[0]])
        if (path := _find_file(root, name)) and path not in files:
            files[path] = read_text(root / path)
            pending += _list_imports(files[path], root, path)
    return files


def _list_imports(text: str, root: Path, path: str) -> Iterator[str]:
    """Every name that may be a module. In `from a import b`, both `a` and `a.b` may be."""
    try:
        tree = ast.parse(text)
    except SyntaxError as error:
        raise InputError(f"{root / path}, line {error.lineno}: {error.msg}.") from error
    package = Path(path).parent.parts
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: max(len(package) - node.level + 1, 0)] if node.level else ()
            yield from (".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)


def _get_module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _compute_digest(files: dict[str, str]) -> str:
    return hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16]
