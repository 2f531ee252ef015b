"""Importing of user code that is named as `module:attribute` or `path/to/file.py:attribute`."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import invalidate_caches
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import cache_from_source
from inspect import unwrap
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType, ModuleType
from typing import Any

_DOTTED_NAME = r"[^\W\d][\w.]*"
_FILE_PATH = r"(?:[A-Za-z]:[\\/])?[^:]+\.py"
_IMPORT_SPEC_PATTERN = re.compile(
    rf"(?P<module>{_FILE_PATH}|{_DOTTED_NAME})\s*:\s*(?P<attribute>{_DOTTED_NAME})"
    r"\s*(:(?P<kwargs>.*))?"
)
# `sys.modules` holds one module per name, but two directories may contain the same file name.
_modules_by_directory: defaultdict[str, dict[str, ModuleType]] = defaultdict(dict)
# This attribute of a `ModuleSpec` stores the module's source bytes from its first use.
_SOURCE_ATTRIBUTE = "steal_pile_content"


def check_source_unchanged(function: Any) -> None:
    """Raise `ValueError` if the module of `function` was imported before an edit to its file."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    spec: Any = getattr(module, "__spec__", None)
    if (content := _read_source(spec)) is None or spec.name.startswith("steal_pile_"):
        return
    code = getattr(unwrap(function), "__code__", None)
    # A reload creates a new spec. On first use there is no stored source to compare with, but
    # comparing the function's code object with the recompiled file detects most edits.
    is_edited = vars(spec).setdefault(_SOURCE_ATTRIBUTE, content) != content
    if code and code.co_filename == spec.origin and not is_edited:
        is_edited = code not in _iterate_code_objects(
            compile(content, spec.origin, "exec", dont_inherit=True)
        )
    if is_edited:
        raise ValueError(
            f"{spec.origin} was edited after it was imported: call importlib.reload({spec.name}), "
            "or start a new process"
        )


def _read_source(spec: Any) -> bytes | None:
    """Return a module's source bytes, or None if it has a custom loader or no source file."""
    has_source_loader = type(getattr(spec, "loader", None)) is SourceFileLoader
    return (
        Path(spec.origin).read_bytes()
        if has_source_loader and Path(spec.origin).is_file()
        else None
    )


def _iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code_objects(constant)


def format_import_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__name__}"


def contains_import_spec(name: str) -> bool:
    """Return whether the policy `name`, or a value in its settings, is an import spec."""
    return any(
        ImportSpec.parse(part)
        for part in [name, *re.findall(r"(?==([^=,]*?:[^=,:]*)(?![^,:]))", name)]
    )


@dataclass(frozen=True)
class ImportSpec:
    """A parsed `module:attribute` or `module:attribute:key=value,...` string."""

    directory: str  # first on `sys.path`, as for a script in that directory
    module: str
    attribute: str
    kwargs_text: str = ""

    @classmethod
    def parse(cls, name: str) -> ImportSpec | None:
        """Return the spec that `name` describes, or None if it does not match the syntax."""
        if not (match := _IMPORT_SPEC_PATTERN.fullmatch(name.strip())):
            return None
        path = Path(os.path.expanduser(match["module"].removesuffix(".py")))  # noqa: PTH111
        return cls(str(path.parent.resolve()), path.name, match["attribute"], match["kwargs"] or "")

    def __str__(self) -> str:
        return f"{self.module}:{self.attribute}"

    @contextmanager
    def enter_import_context(self) -> Iterator[None]:
        """Put `directory` on `sys.path` temporarily, and record the modules imported from it."""
        self._activate_local_modules()
        module_count = len(sys.modules)
        sys.path.insert(0, self.directory)
        try:
            yield
        finally:
            sys.path.remove(self.directory)
            if len(sys.modules) > module_count:
                new_modules = list(sys.modules.items())[module_count:]
                local_modules = {
                    name: module for name, module in new_modules if self._find_local_file(name)
                }
                _modules_by_directory[self.directory] |= local_modules
                for module in local_modules.values():
                    if (content := _read_source(module.__spec__)) is not None:
                        setattr(module.__spec__, _SOURCE_ATTRIBUTE, content)

    def import_object(self) -> Any:
        invalidate_caches()
        self._unload_if_edited()
        with self.enter_import_context():
            self._check_name_conflict()
            try:
                imported = resolve_name(str(self))
            except Exception as error:
                raise ValueError(
                    f"cannot load '{self}' from {self.directory}: {error!r}"
                ) from error
        check_source_unchanged(imported)
        return imported

    def read_source(self) -> bytes:
        """Return the content of the module's file, or empty bytes if it has none."""
        self.import_object()
        file = getattr(sys.modules[self.module], "__file__", None)
        return Path(file).read_bytes() if file and Path(file).is_file() else b""

    def _find_local_file(self, module_name: str) -> str | None:
        """Return the file in `directory` for the top-level part of `module_name`, or None."""
        spec = PathFinder.find_spec(module_name.partition(".")[0], [self.directory])
        return spec.origin if spec else None

    def _unload_if_edited(self) -> None:
        """Unload all modules from `directory` if any was edited, since others may import it."""
        modules = _modules_by_directory[self.directory]
        specs: list[Any] = [
            spec
            for module in modules.values()
            if hasattr(spec := module.__spec__, _SOURCE_ATTRIBUTE)
        ]
        if any(_read_source(spec) != getattr(spec, _SOURCE_ATTRIBUTE) for spec in specs):
            for name, module in modules.items():
                if sys.modules.get(name) is module and not name.startswith("steal_pile_"):
                    del sys.modules[name]
            modules.clear()
            for spec in specs:
                # The bytecode cache misses an edit that keeps the size and the mtime in seconds.
                with suppress(OSError):
                    Path(cache_from_source(spec.origin)).unlink()

    def _activate_local_modules(self) -> None:
        """Put this directory's modules in `sys.modules`, evicting conflicts from other ones."""
        other_module_maps = (
            modules
            for directory, modules in _modules_by_directory.items()
            if directory != self.directory
        )
        for name, module in (item for modules in other_module_maps for item in modules.items()):
            if sys.modules.get(name) is module and (
                name == self.module or self._find_local_file(name)
            ):
                del sys.modules[name]
        sys.modules.update(_modules_by_directory[self.directory])

    def _check_name_conflict(self) -> None:
        """Raise `ValueError` if an imported module has the same name as the user's file."""
        package = self.module.partition(".")[0]
        local_path = self._find_local_file(package)
        loaded_module = sys.modules.get(package)
        loaded_path = getattr(loaded_module, "__file__", None)
        if (
            local_path
            and loaded_module
            and not (loaded_path and Path(loaded_path).resolve() == Path(local_path).resolve())
        ):
            raise ValueError(
                f"{local_path} conflicts with the imported module {package!r} "
                f"({loaded_path or 'built-in'}): rename the file"
            )
