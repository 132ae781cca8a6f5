"""The one file format of artifacts, pickles and cache entries: a preamble, a JSON index and aligned blobs.

docs/artifacts.md gives the layout byte by byte, under "Format 1".

The CRC finds damage at memory speed on every load. The SHA-256 is computed once, and names the content.
"""

from __future__ import annotations

import hashlib
import json
import os
import stat
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from treecomp.artifact.atomic import write_file
from treecomp.compiler.llvm.types import ALIGNMENT, as_bytes
from treecomp.compiler.tables import aligned_empty, round_up
from treecomp.errors import ArtifactError, FileError, MissingFileError
from treecomp.importers.other_files import ARTIFACT_MAGIC

VERSION = 1

Bytes: TypeAlias = NDArray[np.uint8]
Buffer: TypeAlias = bytes | bytearray | memoryview | NDArray[Any]
Header: TypeAlias = dict[str, Any] | bytearray  # Or its JSON text.
_Piece: TypeAlias = Any  # Bytes, or a flat array of them, which NumPy's stubs do not call a buffer.

_PREAMBLE = struct.Struct("<4sII4xQQ32s")  # The fields of `_Preamble`.
_CHECKSUM_FIELD = slice(8, 12)  # Its bytes within the preamble.
_REMEDY = "Copy it again, or rebuild it from the model."


class _Preamble(NamedTuple):
    magic: bytes
    version: int
    checksum: int  # CRC-32 of everything after this field.
    size: int  # Of the whole container.
    index_size: int
    digest: bytes  # SHA-256 of everything after the preamble.


@dataclass(frozen=True, slots=True, eq=False)
class Container:
    header: dict[str, Any] = field(repr=False)
    blobs: tuple[Bytes, ...] = field(repr=False)  # Read-only, aligned views of `data`.
    data: Bytes = field(repr=False)
    digest: str
    label: str  # The cache binds an entry to its key with this.

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickled field by field, each blob would be a second copy and lose its alignment.
        return _unpickle, (self.data,)


def pack(header: Header, blobs: Sequence[Buffer], *, label: str = "") -> Container:
    """Make a container. Equal arguments give equal bytes. The header comes back in order, as JSON has it."""
    pieces = _pieces(header, blobs, label)
    data = aligned_empty(sum(map(len, pieces)))
    np.concatenate([np.frombuffer(piece, np.uint8) for piece in pieces], out=data)
    return unpack(data, name="A new container", verify=False)


def write_unpacked(path: str | os.PathLike[str], header: Header, blobs: Sequence[Buffer]) -> None:
    """Write the bytes that `pack` would give, without a second copy of the blobs in memory."""
    write_file(path, *_pieces(header, blobs, label=""))


def to_json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _pieces(header: Header, blobs: Sequence[Buffer], label: str) -> list[_Piece]:
    """Return a container's bytes in order. The blobs among them are not copied."""
    spans, body = _lay_out(blobs)
    index_end = b',"label":%b,"blobs":%b}' % (to_json(label), to_json(spans))
    pieces: list[_Piece] = [b'{"header":', to_json(header) if isinstance(header, dict) else header, index_end]
    index_size = sum(map(len, pieces))
    pieces += [_padding(_PREAMBLE.size + index_size), *body]

    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    size = _PREAMBLE.size + sum(map(len, pieces))
    preamble = _Preamble(ARTIFACT_MAGIC, VERSION, 0, size, index_size, digest.digest())
    # The checksum covers the rest of the preamble, so it comes last.
    checksum = zlib.crc32(_PREAMBLE.pack(*preamble)[_CHECKSUM_FIELD.stop :])
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return [_PREAMBLE.pack(*preamble._replace(checksum=checksum)), *pieces]


def _lay_out(blobs: Sequence[Buffer]) -> tuple[list[tuple[int, int]], list[_Piece]]:
    """Return each blob's aligned offset in the body and its size, and the pieces of the body.

    The body follows the index. It has each distinct blob once, after its padding.
    """
    offset_by_digest: dict[bytes, int] = {}
    spans = []
    pieces: list[_Piece] = []
    end = 0
    for blob in map(as_bytes, blobs):
        digest = hashlib.sha256(blob.data).digest()
        if digest not in offset_by_digest:
            offset = round_up(end, ALIGNMENT)
            offset_by_digest[digest] = offset
            pieces += [_padding(end), blob]
            end = offset + blob.size
        spans.append((offset_by_digest[digest], blob.size))
    return spans, pieces


def unpack(buffer: Buffer, *, name: str, verify: bool = True) -> Container:
    """View `buffer`, which is copied only if it is not aligned. `name` is what errors call it."""
    data = as_bytes(buffer)
    preamble = _read_preamble(data, name)
    _check_size(preamble, data.size, name)
    if data.ctypes.data % ALIGNMENT:
        data = aligned_copy(data)
    data.flags.writeable = False
    if verify and zlib.crc32(data[_CHECKSUM_FIELD.stop :].data) != preamble.checksum:
        raise ArtifactError(f"{name} is damaged: its checksum does not match. {_REMEDY}")

    body = data[round_up(_PREAMBLE.size + preamble.index_size, ALIGNMENT) :]
    try:
        index = json.loads(data[_PREAMBLE.size :][: preamble.index_size].tobytes())
        blobs = tuple(_blob(body, offset, size) for offset, size in index["blobs"])
        return Container(dict(index["header"]), blobs, data, preamble.digest.hex(), index["label"])
    except (ValueError, KeyError, TypeError) as error:
        raise ArtifactError(f"{name} is damaged: its index cannot be read. {_REMEDY}") from error


def aligned_copy(data: Bytes) -> Bytes:
    """Return an aligned, read-only copy."""
    copy = aligned_empty(data.size)
    copy[:] = data
    copy.flags.writeable = False
    return copy


def stored_digest(buffer: Buffer) -> str:
    """Return the digest that `pack` recorded, without reading or verifying the rest."""
    return _read_preamble(as_bytes(buffer), "The buffer").digest.hex()


def read(path: str | os.PathLike[str]) -> Container:
    """Read into memory of our own: a mapping would crash the process if the file were overwritten."""
    name = os.fspath(path)
    try:
        with Path(path).open("rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                return unpack(file.read(), name=name)
            # Checked first, so that a large foreign file or a damaged size allocates nothing.
            preamble = _read_preamble(as_bytes(file.read(_PREAMBLE.size)), name)
            _check_size(preamble, status.st_size, name)
            file.seek(0)
            data = aligned_empty(status.st_size)
            bytes_read = file.readinto(data.data)
            return unpack(data[:bytes_read], name=name)
    except FileNotFoundError as error:
        raise MissingFileError(f"{name} does not exist.") from error
    except OSError as error:
        is_folder = os.path.isdir(path)  # noqa: PTH112  Windows would say only "Permission denied".
        cause = "it is a directory" if is_folder else error.strerror or error
        raise FileError(f"Cannot read {name}: {cause}.") from error


def is_artifact(path: str | os.PathLike[str]) -> bool:
    try:
        if not Path(path).is_file():  # Reading a pipe would use up its start.
            return False
        with Path(path).open("rb") as file:
            return file.read(len(ARTIFACT_MAGIC)) == ARTIFACT_MAGIC
    except OSError:
        return False


def write(path: str | os.PathLike[str], container: Container) -> None:
    write_file(path, container.data.data)


def _read_preamble(data: Bytes, name: str) -> _Preamble:
    if not ARTIFACT_MAGIC.startswith(data[: len(ARTIFACT_MAGIC)].tobytes()):
        raise ArtifactError(
            f"{name} is not a treecomp artifact. Artifacts come from `model.save` or `treecomp build -o`; "
            "give a trainer's own file to `treecomp.compile`."
        )
    if data.size < _PREAMBLE.size:
        raise ArtifactError(f"{name} is cut short: it has only {data.size} bytes. {_REMEDY}")
    preamble = _Preamble(*_PREAMBLE.unpack_from(data.data))
    if preamble.version != VERSION:
        raise ArtifactError(
            f"{name} has format version {preamble.version}, and this release reads version {VERSION}: "
            "it comes from a newer release, or is damaged. Upgrade treecomp, or rebuild it from the model."
        )
    return preamble


def _check_size(preamble: _Preamble, size: int, name: str) -> None:
    if size != preamble.size:
        fault = "cut short" if size < preamble.size else "damaged"
        raise ArtifactError(f"{name} is {fault}: it has {size:,} bytes, not {preamble.size:,}. {_REMEDY}")


def _blob(body: Bytes, offset: int, size: int) -> Bytes:
    if offset % ALIGNMENT or not 0 <= offset <= offset + size <= body.size:
        raise ValueError(f"no blob of {size} bytes can be at {offset}")
    return body[offset : offset + size]


def _padding(offset: int) -> bytes:
    return bytes(-offset % ALIGNMENT)


def _unpickle(data: Bytes) -> Container:
    return unpack(data, name="A pickled container")
