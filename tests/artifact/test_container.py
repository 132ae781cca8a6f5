import hashlib
import os
import pickle
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.requirements import posix_only
from treecomp.artifact.container import pack, read, stored_digest, unpack, write
from treecomp.errors import ArtifactError, FileError, MissingFileError

SAMPLE = pack({"name": "größe"}, [b"code", np.arange(5.0)])


def contents(container):
    return container.header, [blob.tobytes() for blob in container.blobs]


def assemble(index, body=b"", version=1):
    """Write a container from the format's description alone."""
    rest = index + bytes(-len(index) % 64) + body
    checked = struct.pack("<IQQ", 0, 64 + len(rest), len(index)) + hashlib.sha256(rest).digest() + rest
    return b"\x89TCM" + struct.pack("<II", version, zlib.crc32(checked)) + checked


@given(st.dictionaries(st.text(), st.integers() | st.text()), st.lists(st.binary(max_size=200)))
def test_what_is_packed_comes_back_aligned_and_read_only(header, blobs):
    packed = pack(header, blobs)
    unpacked = unpack(packed.data.tobytes(), name="x")
    assert contents(packed) == contents(unpacked) == (header, blobs)
    assert list(unpacked.header) == list(header)
    assert packed.digest == unpacked.digest == stored_digest(packed.data)
    for blob in (unpacked.data, *unpacked.blobs):
        assert not blob.flags.writeable
        assert blob.size == 0 or blob.ctypes.data % 64 == 0


def test_the_bytes_are_as_documented():
    index = b'{"header":{"a":1},"label":"","blobs":[[0,3],[64,2],[0,3]]}'
    expected = assemble(index, b"abc".ljust(64, b"\0") + b"de")
    assert pack({"a": 1}, [b"abc", b"de", bytearray(b"abc")]).data.tobytes() == expected


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12.0).reshape(3, 4).T,
        np.arange(9)[::-2],
        np.zeros((0, 3)),
        np.array(1.5),
        np.ones(2, [("a", "u1"), ("b", "f4")]),
    ],
)
def test_any_array_is_stored_in_row_order(array):
    assert pack({}, [array]).blobs[0].tobytes() == array.tobytes()


def test_an_aligned_buffer_is_not_copied_and_stays_as_its_owner_had_it():
    assert np.shares_memory(unpack(memoryview(SAMPLE.data), name="x").blobs[1], SAMPLE.data)
    spacious = np.zeros(SAMPLE.data.size + 128, np.uint8)
    for shift in (0, 1):
        buffer = spacious[-spacious.ctypes.data % 64 + shift :][: SAMPLE.data.size]
        buffer[:] = SAMPLE.data
        unpacked = unpack(buffer, name="x")
        assert contents(unpacked) == contents(SAMPLE)
        assert np.shares_memory(unpacked.data, buffer) == (shift == 0)
        assert buffer.flags.writeable


def test_every_flipped_bit_is_found():
    for bit in range(8 * SAMPLE.data.size):
        damaged = SAMPLE.data.copy()
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(ArtifactError, match=r"m\.tcm"):
            unpack(damaged, name="m.tcm")


def test_every_cut_is_found(tmp_path):
    for size in range(SAMPLE.data.size):
        (tmp_path / "m.tcm").write_bytes(SAMPLE.data[:size])
        with pytest.raises(ArtifactError, match=r"m\.tcm is cut short"):
            read(tmp_path / "m.tcm")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"tree\nversion=v4\n", "not a treecomp artifact"),
        (assemble(b"{}", version=2), "newer release"),
        (SAMPLE.data.tobytes() + b"\n", "damaged"),
        (assemble(b"[]"), "index"),
        (assemble(b'{"header":{},"label":"","blobs":[[0,9]]}', b"short"), "index"),
    ],
    ids=["foreign", "newer", "longer", "no index", "blob outside"],
)
def test_other_files_are_refused(data, message):
    with pytest.raises(ArtifactError, match=message):
        unpack(data, name="x")


def test_a_file_is_read_in_one_copy_that_outlives_it(tmp_path):
    large = pack({}, [np.arange(1 << 20)])
    write(tmp_path / "m.tcm", large)
    tracemalloc.start()
    loaded = read(tmp_path / "m.tcm")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    (tmp_path / "m.tcm").write_bytes(b"")
    assert peak < 1.1 * large.data.size
    assert contents(loaded) == contents(large)


@posix_only
def test_a_pipe_can_be_read():
    reader, writer = os.pipe()
    os.write(writer, SAMPLE.data)
    os.close(writer)
    assert contents(read(f"/dev/fd/{reader}")) == contents(SAMPLE)
    os.close(reader)


def test_unreadable_paths_are_named(tmp_path):
    with pytest.raises(MissingFileError, match=r"absent\.tcm"):
        read(tmp_path / "absent.tcm")
    with pytest.raises(FileError, match="directory"):
        read(tmp_path)


def test_a_container_can_be_pickled():
    copy = pickle.loads(pickle.dumps(SAMPLE))
    assert contents(copy) == contents(SAMPLE)
    assert np.shares_memory(copy.blobs[0], copy.data)
