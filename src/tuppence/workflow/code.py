"""References to the user's Python functions and classes."""

import importlib
import inspect
import sys
import threading
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from tuppence.errors import SetupError

_lock = threading.RLock()
_imported: dict[Path, dict[str, ModuleType]] = {}  # the modules that were imported from each folder


@dataclass
class Code:
    """A function or class. Only `ref` (`module:name`) is stored; `target` is the object, once imported."""

    ref: str
    target: Any = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, target: Any) -> "Code":
        named = target if hasattr(target, "__qualname__") else getattr(target, "func", type(target))
        # Importing the name of a partial or a bound method would give a function without its arguments.
        bound = named is not target or inspect.ismethod(target)
        return cls(f"{named.__module__}:{'<bound>.' if bound else ''}{named.__qualname__}", target)

    @property
    def name(self) -> str:
        """Without its module or its class."""
        return self.ref.rpartition(":")[2].rpartition(".")[2]

    def load(self, folder: str | None) -> Any:
        """The object, imported if need be. A module in `folder` comes before an installed one."""
        if self.target is None:
            module, _, name = self.ref.rpartition(":")
            if module == "__main__" or "<" in name:
                raise SetupError(
                    f"cannot import {self.ref}: it exists only inside the program that started the run; "
                    "resume from Python, with `flow.resume`"
                )
            if module.endswith(".py"):
                file = Path(folder or "", module).absolute()
                folder, module = str(file.parent), file.stem
            try:
                found = _import_from(module, Path(folder)) if folder else importlib.import_module(module)
                self.target = reduce(getattr, name.split("."), found)
            except (Exception, SystemExit) as error:
                raise SetupError(f"cannot import {self.ref}: {type(error).__name__}: {error}") from error
        return self.target


def lies_in(folder: Path, module: str) -> bool:
    path = folder.joinpath(*module.split("."))
    return Path(f"{path}.py").is_file() or (path / "__init__.py").is_file()


def _root(module: str) -> str:
    return module.partition(".")[0]


def _came_from(folder: Path, name: str, module: ModuleType) -> bool:
    home = folder / _root(name)
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
    return file == f"{home}.py" or Path(file).is_relative_to(home)


def _import_from(module: str, folder: Path) -> ModuleType:
    """Imports a module from a folder. Modules of the same name from elsewhere are hidden meanwhile."""
    with _lock:
        own = _imported.setdefault(folder, {})
        if module in own:
            return own[module]
        if not lies_in(folder, module):
            return importlib.import_module(module)
        clashes = {_root(name) for modules in _imported.values() for name in modules if lies_in(folder, name)}
        clashes.add(_root(module))
        hidden = {
            name: sys.modules.pop(name)
            for name, loaded in list(sys.modules.items())
            if _root(name) in clashes and not _came_from(folder, name, loaded)
        }
        sys.modules.update(own)
        before = set(sys.modules)
        sys.path.insert(0, str(folder))
        importlib.invalidate_caches()
        try:
            return own.setdefault(module, importlib.import_module(module))
        finally:
            sys.path.remove(str(folder))
            if str(folder) not in sys.path:  # for imports inside functions; last, so that it hides nothing
                sys.path.append(str(folder))
            for name in set(sys.modules) - before:
                if _came_from(folder, name, sys.modules[name]):
                    own[name] = sys.modules[name]
            for name in own:
                if _root(name) in sys.stdlib_module_names:
                    sys.modules.pop(name, None)
            sys.modules.update(hidden)
