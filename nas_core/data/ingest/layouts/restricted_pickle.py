"""Loads a pickle of lists, strings, numbers and integer arrays, without executing any of it.

Every global that the pickle may import resolves to an inert stub. NumPy's unpickling functions
(`_reconstruct`, `__setstate__`) are never called, because they do not validate their state.
"""

import io
import pickle
import pickletools
from typing import Any

import numpy as np

from nas_core.core.errors import InputError

_NUMPY_GLOBALS = ("_reconstruct", "_frombuffer", "ndarray", "dtype")


class _Stub:
    """Records the arguments and state from which a pickle would have built an object."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        is_numpy_global = module.partition(".")[0] == "numpy" and name in _NUMPY_GLOBALS
        if is_numpy_global or (module, name) == ("_codecs", "encode"):
            # A new subclass, so that a pickle cannot modify `_Stub` itself.
            return type(name, (_Stub,), {})
        raise pickle.UnpicklingError(f"it imports {module}.{name}, which could run code")


def load_restricted_pickle(name: str, content: bytes) -> dict[str, Any]:
    """Return the pickled mapping, with string keys. `name` is used only in error messages."""
    try:
        for opcode, argument, _ in pickletools.genops(content):
            # The unpickler would allocate a memo entry for every index up to this one.
            if opcode.name.endswith("PUT") and int(argument or 0) > len(content):
                raise pickle.UnpicklingError(f"it is damaged at memo index {argument}")
        mapping = _RestrictedUnpickler(io.BytesIO(content), encoding="bytes").load()
        return {
            _convert_to_text(_resolve_stubs(key)): _resolve_stubs(value)
            for key, value in mapping.items()
        }
    except Exception as error:  # A corrupt pickle can raise nearly any exception.
        raise InputError(f"{name} is not a pickle of plain arrays: {error}.") from None


def _resolve_stubs(value: Any) -> Any:
    """Replace stubs by the bytes or arrays that they describe."""
    if isinstance(value, list):
        return [_resolve_stubs(item) if isinstance(item, _Stub) else item for item in value]
    if not isinstance(value, _Stub):
        return value
    if type(value).__name__ == "encode":
        return value.arguments[0].encode("latin-1")
    if type(value).__name__ == "_frombuffer":
        data, dtype_stub, shape, order = value.arguments[:4]
    else:  # `_reconstruct`, whose state starts with a version.
        _, shape, dtype_stub, fortran_order, data = value.state
        order = "F" if fortran_order else "C"
    type_code = _convert_to_text(dtype_stub.arguments[0])
    if type_code[0] not in "ui":
        elements = "Python objects" if type_code[0] == "O" else f"dtype {type_code!r:.20}"
        raise ValueError(f"it has an array of {elements}. Save the images as one array of uint8")
    is_big_endian = _convert_to_text(dtype_stub.state[1]) == ">"
    dtype = np.dtype(type_code).newbyteorder(">" if is_big_endian else "<")
    return np.frombuffer(_resolve_stubs(data), dtype).reshape(shape, order=order)


def _convert_to_text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
