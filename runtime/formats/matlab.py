"""Numeric arrays in MATLAB level 4 and level 5 files, as ITK and SPM write them. The base install has no SciPy."""

import math
import struct
import zlib
from collections.abc import Iterator

import numpy as np

_LEVEL4_HEADER_BYTES = 20
_LEVEL4_TYPES = {0: "f8", 10: "f4", 20: "i4", 30: "i2", 40: "u2", 50: "u1"}
_LEVEL4_BIG_ENDIAN = 1000
_LEVEL5_HEADER_BYTES = 128
_LEVEL5_BYTE_ORDERS = {b"\0\1IM": "<", b"\1\0MI": ">"}
_LEVEL5_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_LEVEL5_NUMERIC_CLASSES = range(6, 16)
_MI_MATRIX, _MI_COMPRESSED = 14, 15
_MAX_INFLATED_BYTES = 1 << 24

Variable = tuple[str, np.ndarray]


def parse_variables(content: bytes) -> list[Variable]:
    """Return the name and the float64 values of each numeric array in `content`, in file order.

    Raises:
        ValueError: `content` is truncated, or isn't a level 4 or level 5 file (`save -v7.3` writes HDF5).
    """
    try:
        if not content.startswith(b"MATLAB"):
            return list(_parse_level4(content))
        byte_order = _LEVEL5_BYTE_ORDERS[content[_LEVEL5_HEADER_BYTES - 4 : _LEVEL5_HEADER_BYTES]]
        return list(_parse_level5(content[_LEVEL5_HEADER_BYTES:], byte_order))
    except (KeyError, IndexError, ValueError, struct.error, zlib.error) as error:
        raise ValueError("not a complete MATLAB level 4 or level 5 file") from error


def encode_vector(name: str, values: np.ndarray) -> bytes:
    """Return one level 4 record that stores `values` as a float64 column."""
    encoded_name = name.encode("ascii") + b"\0"
    return struct.pack("<5i", 0, len(values), 1, 0, len(encoded_name)) + encoded_name + values.astype("<f8").tobytes()


def _parse_level4(content: bytes) -> Iterator[Variable]:
    offset = 0
    while offset < len(content):
        byte_order = "<" if struct.unpack_from("<I", content, offset)[0] < _LEVEL4_BIG_ENDIAN else ">"
        type_code, row_count, column_count, _, name_length = struct.unpack_from(f"{byte_order}5I", content, offset)
        offset += _LEVEL4_HEADER_BYTES + name_length
        name = content[offset - name_length : offset].rstrip(b"\0").decode("ascii")
        dtype = np.dtype(byte_order + _LEVEL4_TYPES[type_code % _LEVEL4_BIG_ENDIAN])
        values = np.frombuffer(content[offset : offset + row_count * column_count * dtype.itemsize], dtype)
        offset += values.nbytes
        yield name, values.astype(np.float64).reshape((row_count, column_count), order="F")


def _parse_level5(content: bytes, byte_order: str) -> Iterator[Variable]:
    for element_type, body in _split_elements(content, byte_order):
        if element_type == _MI_COMPRESSED:
            inflated = zlib.decompressobj().decompress(body, _MAX_INFLATED_BYTES)
            ((element_type, body),) = _split_elements(inflated, byte_order)
        if element_type != _MI_MATRIX:
            continue
        (_, flags), *parts = _split_elements(body, byte_order)
        if struct.unpack_from(f"{byte_order}I", flags)[0] & 0xFF in _LEVEL5_NUMERIC_CLASSES:
            (_, dimensions), (_, name), (value_type, data) = parts[:3]
            shape = np.frombuffer(dimensions, f"{byte_order}u4").tolist()
            values = np.frombuffer(data, byte_order + _LEVEL5_TYPES[value_type])[: math.prod(shape)]
            yield name.decode("ascii"), values.astype(np.float64).reshape(shape, order="F")


def _split_elements(content: bytes, byte_order: str) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the body of each level 5 data element."""
    offset = 0
    while offset < len(content):
        element_type, byte_count = struct.unpack_from(f"{byte_order}2I", content, offset)
        if small_byte_count := element_type >> 16:  # The small format packs the tag and the body into 8 bytes.
            yield element_type & 0xFFFF, content[offset + 4 : offset + 4 + small_byte_count]
            offset += 8
        else:
            yield element_type, content[offset + 8 : offset + 8 + byte_count]
            offset += 8 + byte_count + (0 if element_type == _MI_COMPRESSED else -byte_count % 8)
