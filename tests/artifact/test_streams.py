"""Artifacts as bytes, and in files that the caller has opened."""

import gzip
import io
import tempfile

import numpy as np
import pyarrow.fs
import pytest

import treecomp
from tests.ray.models import assert_same, matrix, train_lightgbm
from treecomp import ArtifactError, FileError, InputError
from treecomp.compiler.tables import aligned_empty

ROWS = matrix(50)


@pytest.fixture(scope="module")
def booster():
    return train_lightgbm(matrix(200))


@pytest.fixture(scope="module")
def model(booster):
    return treecomp.compile(booster)


@pytest.fixture(scope="module")
def content(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("artifact") / "model.tcm"
    model.save(path=path)
    assert treecomp.load(path=path).origin == "artifact"
    return path.read_bytes()


class Trickle(io.RawIOBase):
    """Like a socket, it cannot seek, and moves only a few bytes at a time."""

    def __init__(self, content=b""):
        self.buffer = io.BytesIO(content)

    def readinto(self, target):
        return self.buffer.readinto(memoryview(target)[:1000])

    def write(self, data):
        return self.buffer.write(data[:1000])


@pytest.mark.parametrize("form", [bytes, bytearray, memoryview, io.BytesIO, Trickle])
def test_loading(booster, content, form):
    loaded = treecomp.load(form(content), jit=False)
    assert_same(loaded.predict(ROWS, raw_score=True), booster.predict(ROWS, raw_score=True))


def test_memory_that_can_change_is_copied(booster, content):
    # It is aligned, and so could be used in place.
    memory = aligned_empty(len(content))
    memory[:] = np.frombuffer(content, np.uint8)
    loaded = treecomp.load(memory.data.toreadonly())
    memory[:] = 0
    assert_same(loaded.predict(ROWS, raw_score=True), booster.predict(ROWS, raw_score=True))


def test_an_unbuffered_file_gets_every_byte(model, content):
    file = Trickle()
    model.save(file)
    assert file.buffer.getvalue() == content and not file.closed


@pytest.mark.parametrize("library", ["gzip", "pyarrow"])
def test_an_ensemble_through_the_files_of_other_libraries(booster, tmp_path, library):
    path = str(tmp_path / "all.tcm")
    store = pyarrow.fs.LocalFileSystem()
    with gzip.open(path, "wb") if library == "gzip" else store.open_output_stream(path) as file:
        treecomp.compile_many({"only": booster}).save(file)
    with gzip.open(path, "rb") if library == "gzip" else store.open_input_stream(path) as file:
        assert treecomp.load(file).names == ("only",)


def test_text_files_are_refused(model, content, tmp_path):
    (path := tmp_path / "model.tcm").write_bytes(content)
    with path.open("r+") as file, tempfile.NamedTemporaryFile("w+") as wrapped:
        for text_file in (file, wrapped, io.StringIO()):
            with pytest.raises(FileError, match=r"text mode.*'rb'"):
                treecomp.load(text_file)
            with pytest.raises(FileError, match=r"text mode.*'wb'"):
                model.save(text_file)
    assert path.read_bytes() == content


def test_other_mistakes_have_their_remedies(booster, model, content, tmp_path):
    with (tmp_path / "model.tcm").open("w+b") as file:
        model.save(file)
        with pytest.raises(FileError, match=r"model\.tcm has no bytes left.*seek\(0\)"):
            treecomp.load(file)
    with pytest.raises(FileError, match="Open it again as 'rb'"):
        treecomp.load(file)
    with pytest.raises(FileError, match="Open it again as 'wb'"):
        model.save(file)
    with pytest.raises(ArtifactError, match="The BytesIO is cut short"):
        treecomp.load(io.BytesIO(content[:-1]))
    with pytest.raises(
        ArtifactError, match=r"The bytes object is not a treecomp artifact.*treecomp\.compile"
    ):
        treecomp.load(booster.model_to_string().encode())
    with pytest.raises(InputError, match="not a int"):
        treecomp.load(3)
    with pytest.raises(InputError, match=r"io\.BytesIO"):
        model.save(bytearray())
