"""The free memory is the least of the machine's and of what each container has left."""

import pytest

from treecomp.process.memory import available_bytes

MACHINE = {"proc/meminfo": "MemTotal: 9000 kB\nMemAvailable: 3000 kB\nSwapFree: 1000 kB\n"}
VERSION_2 = {
    "proc/self/cgroup": "0::/pod/job\n",
    "proc/self/mountinfo": "1 0 0:1 / /cg rw - cgroup2 cgroup2 rw\n",
    "cg/pod/job/memory.max": "max\n",
    "cg/pod/memory.stat": "anon 2000\nfile 700\n",
}
VERSION_1 = {
    "proc/self/cgroup": "4:memory:/job\n",
    "proc/self/mountinfo": "1 0 0:1 / /cg rw - cgroup cgroup rw,memory\n",
    "cg/job/memory.limit_in_bytes": "8000\n",
    "cg/job/memory.stat": "rss 10\ntotal_rss 500\n",
}


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ({}, float("inf")),
        (MACHINE | VERSION_2, 4000 * 1024),
        (MACHINE | VERSION_2 | {"cg/pod/memory.max": "5000\n"}, 3000),
        (MACHINE | VERSION_1, 7500),
    ],
)
def test_the_tightest_limit_counts(files, wanted, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_bytes(tmp_path) == wanted
