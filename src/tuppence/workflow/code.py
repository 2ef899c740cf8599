"""References to the user's Python functions and classes."""

import importlib
import sys
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from tuppence.errors import StepError


@dataclass
class Code:
    """`module:name`, which is all that is stored, and the object itself once it is known."""

    ref: str
    target: Any = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, target: Any) -> "Code":
        named = target if hasattr(target, "__qualname__") else getattr(target, "func", type(target))
        return cls(f"{named.__module__}:{named.__qualname__}", target)

    def load(self, folder: str | None) -> Any:
        """The object, imported if need be. A module in `folder` comes before an installed one."""
        if self.target is None:
            module, _, name = self.ref.partition(":")
            if folder and folder not in sys.path:
                sys.path.insert(0, folder)
            try:
                self.target = reduce(getattr, name.split("."), importlib.import_module(module))
            except Exception as error:
                raise StepError(f"cannot import {self.ref}: {error}") from error
        return self.target
