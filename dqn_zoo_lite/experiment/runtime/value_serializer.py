"""Serializes an agent that has no source file, such as a notebook's, for its source hash."""

import dis
import functools
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import jax
import numpy as np

from dqn_zoo_lite.common.fields import Derived

_HASHED_SPECIAL_METHODS = ("__call__", "__init__", "__post_init__")


class ValueSerializer:
    """Converts values to JSON data, following the globals and closures of the user's functions.

    Functions are described by their bytecode, so the result depends on the version of Python.

    Attributes:
      files: of the modules, and of the functions and classes not by the user, that were reached.
    """

    def __init__(self, is_user_file: Callable[[Path], bool]) -> None:
        self.files: list[Path] = []
        self._is_user_file = is_user_file
        self._ancestor_ids: list[int] = []

    def serialize_value(self, value: Any) -> Any:
        if id(value) in self._ancestor_ids:
            return "recursive"
        self._ancestor_ids.append(id(value))
        result = self._serialize_by_type(value)
        self._ancestor_ids.pop()
        return result

    def _serialize_by_type(self, value: Any) -> Any:
        match value:
            case None | int() | float() | str() | bytes():
                return ascii(value)
            case tuple() | list():
                return list(map(self.serialize_value, value))
            case set() | frozenset():
                return sorted(map(self.serialize_value, value), key=str)
            case dict():
                return self.serialize_value(list(value.items()))
            case Derived():
                return self.serialize_value(vars(value))
            case functools.partial():
                return self.serialize_value([value.func, value.args, value.keywords])
            case property():
                return self.serialize_value(value.fget)
            case ModuleType():
                self.files.append(Path(vars(value).get("__file__") or ""))
                return value.__name__
            case CodeType():
                steps = dis.Bytecode(value)
                return [[step.opname, self.serialize_value(step.argval)] for step in steps]
            case type():
                return self._serialize_class(value)
            case _ if hasattr(value, "__wrapped__"):  # As `jax.jit` and `staticmethod` return.
                return self.serialize_value(value.__wrapped__)
            case FunctionType():
                return self._serialize_function(value)
            case np.ndarray() | np.generic() | jax.Array():
                return hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
        return self.serialize_value(type(value))

    def _serialize_class(self, cls: type) -> Any:
        if cls.__module__ in sys.stdlib_module_names:
            return cls.__qualname__
        file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        if file and not self._is_user_file(Path(file).resolve()):
            self.files.append(Path(file))
            return cls.__qualname__
        members = {
            name: member
            for name, member in vars(cls).items()
            if not name.startswith("__") or name in _HASHED_SPECIAL_METHODS
        }
        return self.serialize_value([cls.__bases__, members])

    def _serialize_function(self, function: FunctionType) -> Any:
        code = function.__code__
        if not self._is_user_file(path := Path(code.co_filename).resolve()):
            self.files.append(path)
            return function.__qualname__
        namespace = function.__globals__
        return self.serialize_value(
            [
                code,
                function.__defaults__,
                function.__kwdefaults__,
                [cell.cell_contents for cell in function.__closure__ or ()],
                {name: namespace.get(name) for name in _list_global_names(code)},
            ]
        )


def _list_global_names(code: CodeType) -> list[str]:
    """Includes those of nested functions, which `inspect.getclosurevars` omits."""
    names = [step.argval for step in dis.Bytecode(code) if step.opname == "LOAD_GLOBAL"]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _list_global_names(constant)
    return names
