import os
import stat
import threading

import pytest

from tests.support.requirements import posix_only, windows_only
from treecomp.artifact.atomic import atomic_write
from treecomp.errors import FileError


@posix_only
def test_the_old_file_stays_until_the_new_one_is_whole(tmp_path):
    path = tmp_path / ("n" * 250)
    path.write_bytes(b"old")
    path.chmod(0o640)
    with atomic_write(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert list(tmp_path.iterdir()) == [path]


def test_an_interrupted_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "out") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@posix_only
def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("real")
    with atomic_write(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"new"


@posix_only
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with atomic_write(tmp_path / "pipe") as file:
        file.write(b"new")
    assert os.read(reader, 10) == b"new"
    os.close(reader)


@pytest.mark.parametrize(
    ("name", "reason"), [("absent/out", "its folder does not exist"), (".", "it is a directory")]
)
def test_a_bad_destination_is_named(tmp_path, name, reason):
    with pytest.raises(FileError, match=f"Cannot write .*{reason}"), atomic_write(tmp_path / name):
        pass


def test_a_file_that_is_being_read_is_replaced(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    closing = threading.Timer(0.2, path.open("rb").close)
    closing.start()
    with atomic_write(path) as file:
        file.write(b"new")
    closing.join()
    assert path.read_bytes() == b"new"


@windows_only
def test_a_file_that_stays_open_is_named_and_kept(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    with path.open("rb"), pytest.raises(FileError, match="open in a program"), atomic_write(path) as file:
        file.write(b"new")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]
