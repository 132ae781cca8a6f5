import os
import pickle
import shutil
import stat
from pathlib import Path

import pytest

from tests.support.requirements import posix_only
from treecomp.cache import folder as files
from treecomp.cache.disk import Cache
from treecomp.cache.sizes import parse_size
from treecomp.errors import InputError, TreecompWarning

pytestmark = pytest.mark.filterwarnings("error::treecomp.errors.TreecompWarning")


@pytest.fixture
def cache(tmp_path):
    return Cache.open(tmp_path / "cache")


@pytest.fixture
def default_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("TREECOMP_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    return Cache.open(True)


def ask(cache, number, size=100):
    """Check the answer, and return whether it was a hit."""
    payload = bytes([number % 256]) * size
    entry, hit = cache.get_or_build({"number": number}, lambda: ({"number": number}, [payload]))
    assert (entry.header, entry.blobs[0].tobytes()) == ({"number": number}, payload)
    return hit


def path_of(cache, number):
    return cache.folder / f"{cache.get({'number': number}).label}.entry"


def test_an_entry_is_built_once_and_found_by_other_instances(cache):
    assert cache.get({"number": 1}) is None
    assert [ask(cache, 1), ask(cache, 2), ask(pickle.loads(pickle.dumps(cache)), 1)] == [False, False, True]


def test_keys_are_compared_by_content(cache):
    cache.get_or_build({"a": 1, "b": (2, 3)}, lambda: ({}, []))
    assert cache.get({"b": [2, 3], "a": 1})
    assert not cache.get({"a": "1", "b": [2, 3]})


def test_hits_misses_and_no_cache_give_the_same_bytes(cache):
    results = [
        each.get_or_build({}, lambda: ({"pair": (1, 2)}, [b"x"]))
        for each in (cache, cache, Cache.open(False))
    ]
    assert [hit for _, hit in results] == [False, True, False]
    assert len({entry.data.tobytes() for entry, _ in results}) == 1
    assert all(entry.header == {"pair": [1, 2]} for entry, _ in results)


def test_a_failed_build_raises_its_own_error_and_leaves_nothing(cache):
    def build():
        raise PermissionError("the model's")

    with pytest.raises(PermissionError, match="the model's"):
        cache.get_or_build({"number": 1}, build)
    assert not list(cache.folder.iterdir())


def test_a_build_can_ask_for_any_other_key(cache):
    def build():
        return {"hits": sum(ask(cache, number) for number in range(600))}, []

    assert cache.get_or_build({"outer": True}, build)[0].header == {"hits": 0}


@posix_only
def test_the_folder_may_vanish_during_a_build(cache):
    def build():
        shutil.rmtree(cache.folder)
        return {}, []

    cache.get_or_build({}, build)
    assert cache.get({})


DAMAGE = {
    "emptied": lambda path, other: path.write_bytes(b""),
    "cut": lambda path, other: path.write_bytes(path.read_bytes()[:-1]),
    "flipped": lambda path, other: path.write_bytes(path.read_bytes()[:-1] + b"\x03"),
    "swapped": lambda path, other: shutil.copy(other, path),
    "linked": lambda path, other: (path.unlink(), path.symlink_to(other)),
    "deleted": lambda path, other: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_rebuilt(cache, damage):
    ask(cache, 1), ask(cache, 2)
    DAMAGE[damage](path_of(cache, 1), path_of(cache, 2))
    assert [ask(cache, 1), ask(cache, 1), ask(cache, 2)] == [False, True, True]


def test_the_cap_holds_without_a_scan_per_write(tmp_path, monkeypatch):
    monkeypatch.setenv("TREECOMP_CACHE_SIZE", "2M")
    scans = []
    surplus = files.surplus
    monkeypatch.setattr(files, "surplus", lambda *arguments: scans.append(1) or surplus(*arguments))
    for number in range(400):
        ask(Cache.open(tmp_path), number, size=10_000)  # A new instance each time, as in separate processes.
        assert sum(path.stat().st_size for path in tmp_path.glob("*.entry")) <= 2 << 20
    assert len(list(tmp_path.glob("*.entry"))) > 150
    assert len(scans) < 30


def test_the_least_recently_used_go_first(tmp_path):
    cache = Cache(tmp_path, max_size=40_000)
    for number in (1, 2, 3):
        ask(cache, number, size=10_000)
        os.utime(path_of(cache, number), (number, number))
    assert ask(cache, 1, size=10_000)
    ask(cache, 4, size=10_000)
    assert [bool(cache.get({"number": number})) for number in (1, 2, 3, 4)] == [True, False, True, True]


def test_an_entry_larger_than_the_cap_evicts_nothing(tmp_path):
    cache = Cache(tmp_path, max_size=10_000)
    assert [ask(cache, 1), ask(cache, 2, 20_000), ask(cache, 2, 20_000), ask(cache, 1)] == [0, 0, 0, 1]


@posix_only
def test_the_default_folder_is_private(default_cache, tmp_path):
    ask(default_cache, 1)
    assert default_cache.folder.is_relative_to(tmp_path)
    assert stat.S_IMODE(default_cache.folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in default_cache.folder.iterdir()} == {0o600}


@posix_only
@pytest.mark.parametrize("fault", ["group", "world", "owner"])
def test_a_folder_that_others_can_write_is_used_only_if_named(default_cache, fault):
    ask(default_cache, 1)
    if fault == "owner":
        if os.geteuid() != 0:
            pytest.skip("only root can give a folder away")
        os.chown(default_cache.folder, 12345, -1)
    else:
        default_cache.folder.chmod({"group": 0o770, "world": 0o707}[fault])
    with pytest.warns(TreecompWarning, match="is not used") as caught:
        assert [ask(default_cache, 1), ask(default_cache, 2)] == [False, False]
    assert len(caught) == 1
    assert len(files.entries(default_cache.folder)) == 1
    assert ask(Cache.open(default_cache.folder), 1)


def test_a_folder_that_cannot_be_made_gives_one_warning(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(TreecompWarning, match="cannot be written") as caught:
        assert not any(ask(Cache.open(tmp_path / "file/cache"), 1) for _ in range(3))
    assert len(caught) == 1


def test_the_argument_beats_the_variable_and_is_made_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("USERPROFILE" if os.name == "nt" else "HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TREECOMP_CACHE_DIR", "~/theirs")
    assert Cache.open(True).folder == tmp_path / "home/theirs"
    assert Cache.open("mine").folder == Path.cwd() / "mine"


@pytest.mark.parametrize("setting", [None, 1, "", b"folder", "a\0b"])
def test_a_bad_setting_is_refused(setting):
    with pytest.raises(InputError, match="cache must be"):
        Cache.open(setting)


@pytest.mark.parametrize(("text", "size"), [("0", 0), ("123", 123), ("1.5k", 1536), ("2 GiB", 2 << 30)])
def test_sizes(text, size):
    assert parse_size(text, "size") == size


@pytest.mark.parametrize("text", ["-1", "big", "1e3", "2X"])
def test_a_bad_cap_is_named(text, monkeypatch):
    monkeypatch.setenv("TREECOMP_CACHE_SIZE", text)
    with pytest.raises(InputError, match="TREECOMP_CACHE_SIZE"):
        Cache.open(True)
