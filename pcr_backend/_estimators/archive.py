"""Read the arrays of a ``.npz`` file, trusting none of its sizes and none of its bytes."""

import io
from math import prod
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np

# Models are written uncompressed. Their floats shrink little if the archive is packed again.
_MOST_EXPANSION = 16
_DTYPES = {np.dtype(name) for name in ("bool", "uint8", "int32", "int64", "float32", "float64")}


def read_arrays(file: IO[bytes]) -> dict[str, np.ndarray]:
    """Return every member by name, after checking it against its CRC and its own header.

    `numpy.load` allocates whatever a header declares, and stops reading there, so that a header
    that declares too little escapes the checksum.
    """
    size = file.seek(0, io.SEEK_END)
    with ZipFile(file) as archive:
        members = archive.infolist()
        if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
            raise ValueError("A member has an unknown compression.")
        if sum(member.file_size for member in members) > _MOST_EXPANSION * size:
            raise ValueError("The members would unpack to far more than the file's size.")
        if sum(member.compress_size for member in members) > size:
            raise ValueError("The members are larger than the file.")
        arrays = {}
        for member in members:
            with archive.open(member) as content:
                # With no count, `read` would unpack all that is there, whatever was declared.
                data = content.read(member.file_size)
            arrays[member.filename.removesuffix(".npy")] = _parse(data)
    return arrays


def _parse(data: bytes) -> np.ndarray:
    content = io.BytesIO(data)
    if np.lib.format.read_magic(content) != (1, 0):
        raise ValueError("A member is not in version 1.0 of the .npy format.")
    shape, by_columns, dtype = np.lib.format.read_array_header_1_0(content)
    if dtype not in _DTYPES or prod(shape) * dtype.itemsize != len(data) - content.tell():
        raise ValueError(f"A member does not hold the {shape} array of {dtype} that it declares.")
    values = np.frombuffer(data, dtype, offset=content.tell())
    return values.reshape(shape, order="F" if by_columns else "C").copy(order="K")
