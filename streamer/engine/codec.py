"""Plain data to bytes and back: MessagePack, with arrays as dtype, shape and raw bytes."""

from typing import Any, TypeVar

import msgspec
import numpy as np

T = TypeVar("T")


def _from_array(array: Any) -> tuple[str, tuple[int, ...], bytes]:
    return array.dtype.str, array.shape, array.tobytes()


def _to_array(_: type, packed: Any) -> Any:
    dtype, shape, data = packed
    return np.frombuffer(data, dtype).reshape(shape).copy()


def encode(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_from_array)


def decode(data: bytes, kind: type[T]) -> T:
    return msgspec.msgpack.decode(data, type=kind, dec_hook=_to_array)
