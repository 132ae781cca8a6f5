"""The cache among processes that race, die and stall, and on file systems that let it down."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import run_python
from tests.support.requirements import posix_only, require_namespaces
from treecomp.cache.disk import Cache

PRELUDE = """
import multiprocessing, os, signal, sys, time, warnings
from pathlib import Path
from treecomp.cache import folder as files
from treecomp.cache.disk import Cache

folder = Path(sys.argv[1])
# Where there is no fork, loky can still start a function of this script.
if os.name == "nt":
    import loky
context = multiprocessing.get_context("loky" if os.name == "nt" else "fork")

def ask(cache, number=1, during=lambda: None):
    payload = bytes([number]) * 100_000
    entry, hit = cache.get_or_build({"number": number}, lambda: during() or ({}, [payload]))
    assert entry.blobs[0].tobytes() == payload
    return hit

def run_all(*functions):
    processes = [context.Process(target=function) for function in functions]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]
"""


def run(script, folder, **options):
    return run_python(PRELUDE + textwrap.dedent(script), folder, **options)


def test_sixteen_processes_build_once(tmp_path):
    script = """
        import filelock
        start = context.Barrier(16)

        def build_slowly():
            print("built")
            time.sleep(0.3)

        def race():
            start.wait()
            ask(Cache.open(folder), during=build_slowly)

        assert run_all(*[race] * 16) == [0] * 16
    """
    assert run(script, tmp_path / "new") == "built"
    assert not list(tmp_path.glob("new/*.lock"))


def test_eight_threads_build_once(tmp_path):
    start = threading.Barrier(8)

    def race(_):
        start.wait()
        return Cache.open(tmp_path).get_or_build({}, lambda: ({}, [bytes(1 << 22)]))[1]

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(race, range(8))) == [False] + [True] * 7


@posix_only
def test_a_writer_may_be_killed_at_any_line(tmp_path):
    script = """
        import filelock, itertools

        def die_at(cache, line):
            lines = itertools.count()

            def trace(frame, event, argument):
                if Path(frame.f_code.co_filename).parent.name in ("cache", "artifact"):
                    if event == "line" and next(lines) == line:
                        os.kill(os.getpid(), signal.SIGKILL)
                    return trace

            sys.settrace(trace)
            ask(cache)

        hits = []
        for line in itertools.count():
            cache = Cache(folder / str(line), max_size=500_000, patience=1000)
            [status] = run_all(lambda: die_at(cache, line))
            assert status in (0, -signal.SIGKILL)
            assert not files.damaged(cache.folder)
            hits.append(ask(cache))
            assert ask(cache)
            if status == 0:
                break
        print(hits.count(False), hits.count(True))
    """
    killed_before_the_rename, killed_after = map(int, run(script, tmp_path).split())
    assert killed_before_the_rename > 50
    assert killed_after > 5


@pytest.mark.parametrize(
    ("fate", "patience"), [("SIGTERM", 1000), pytest.param("SIGSTOP", 0.1, marks=posix_only)]
)
def test_a_waiter_outlives_the_lock_holder(tmp_path, fate, patience):
    script = "ask(Cache(folder), during=lambda: print('holding', flush=True) or time.sleep(1000))"
    with subprocess.Popen(
        [sys.executable, "-c", PRELUDE + script, tmp_path], stdout=subprocess.PIPE
    ) as holder:
        try:
            assert holder.stdout.readline().strip() == b"holding"
            blow = threading.Timer(0.05, os.kill, (holder.pid, signal.Signals[fate]))
            blow.start()
            cache = Cache(tmp_path, patience=patience)
            entry, hit = cache.get_or_build({"number": 1}, lambda: ({"by": "waiter"}, []))
            blow.join()
        finally:
            holder.kill()
    assert (entry.header, hit) == ({"by": "waiter"}, False)
    assert cache.get({"number": 1})


def test_readers_are_safe_beside_eviction_and_clearing(tmp_path):
    script = """
        warnings.simplefilter("error")

        def use():
            for turn in range(150):
                ask(Cache(folder, max_size=400_000), turn % 5)

        def clear():
            for turn in range(150):
                files.remove(files.surplus(folder, 0))
                time.sleep(0.001)

        print(run_all(use, use, use, clear))
    """
    assert run(script, tmp_path) == "[0, 0, 0, 0]"


def test_a_hit_needs_no_lock(tmp_path):
    script = "print(ask(Cache.open(folder)), 'filelock' in sys.modules)"
    assert [run(script, tmp_path), run(script, tmp_path)] == ["False True", "True False"]


REPORT = """
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print([ask(Cache.open(folder), number) for number in (1, 2, 2, 3)])
assert not list(folder.glob("*.partial"))
for warning in caught:
    print(warning.category.__name__, warning.message)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's mount namespaces")
@pytest.mark.parametrize(
    ("mount", "hits", "cause"),
    [
        ('mount --bind "$0" "$0" && mount -o remount,bind,ro "$0"', [True, False, False, False], "Read-only"),
        ('mount -t tmpfs -o size=150k,mode=700 none "$0"', [False] * 4, "No space left"),
    ],
    ids=["read-only", "full"],
)
def test_a_file_system_that_takes_no_writes_gives_one_warning(tmp_path, mount, hits, cause):
    unshare = require_namespaces("--map-root-user", "--mount")
    run("ask(Cache.open(folder))", tmp_path)
    prefix = [*unshare, "sh", "-c", f'{mount} && exec "$@"', tmp_path]
    answers, warning = run(REPORT, tmp_path, prefix=prefix).splitlines()
    assert answers == str(hits)
    assert warning.startswith("TreecompWarning")
    assert f"cannot be written ({cause}" in warning


@posix_only
@pytest.mark.parametrize("error", ["ENOLCK", "EOPNOTSUPP", "ENOSYS"])
def test_a_file_system_without_locks_gives_one_warning_and_still_caches(tmp_path, error):
    script = f"""
        import errno, fcntl

        def refuse(*arguments):
            raise OSError(errno.{error}, os.strerror(errno.{error}))

        fcntl.flock = refuse
    """
    answers, warning = run(textwrap.dedent(script) + REPORT, tmp_path).splitlines()
    assert answers == "[False, False, True, False]"
    assert "cannot be locked" in warning
