"""Report tests that run inside a network namespace as if they ran in this pytest session.

The outer session collects a stand-in for each test of a group. When the first of them is due, it starts an
inner session in a namespace (see inner_session.py). Each stand-in then asks that session to run its test, and
passes, fails or skips as the test did. So a group's fixtures, such as a cluster, are set up once, and `-k`,
`-x` and `--lf` work as usual.
"""

import contextlib
import multiprocessing
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.ray.inner_session import CONNECTION_VARIABLE
from tests.ray.namespace import ROOT, require_isolation, start_isolated
from tests.support.requirements import emulated_python

TIMEOUT_SECONDS = 900  # For one test. It only turns a hang into a failure.


@dataclass(frozen=True)
class IsolatedGroup:
    """Assign one to a name in a test file. Its tests share one inner session."""

    folder: Path
    modules: list[str]  # Files of the folder, without ".py".
    emulated_cpu: str | None = None  # The tests are skipped unless qemu can emulate it.

    def path(self, module):
        return self.folder / f"{module}.py"


class GroupCollector(pytest.Collector):
    """Its inner session lasts from the first chosen test of the group to the last."""

    def __init__(self, *, group, **options):
        super().__init__(**options)
        self.group = group
        self._resources = contextlib.ExitStack()

    def collect(self):
        return [ModuleCollector.from_parent(self, name=module) for module in self.group.modules]

    def setup(self):
        require_isolation()
        if self.group.emulated_cpu:
            emulated_python(self.group.emulated_cpu)
        enter = self._resources.enter_context
        scratch = Path(enter(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self._log = scratch / "session.log"
        command = [sys.executable, "-m", "pytest", "-p", "tests.ray.inner_session", "-p", "no:cacheprovider"]
        # Native code's output is not captured, so that the log has the last words of a crash.
        command += ["--capture=sys", "--tb=short", f"--basetemp={scratch / 'inner'}"]
        command += map(self.group.path, self.group.modules)

        outer_end, inner_end = multiprocessing.Pipe()
        self._connection = enter(outer_end)
        # Once only the inner session holds its end, its death shows here as the end of the connection.
        with inner_end, self._log.open("w") as log:
            variables = {CONNECTION_VARIABLE: inner_end.fileno(), "PYTEST_ADDOPTS": ""}
            variables["TREECOMP_TESTS_CACHE"] = ""  # The tests count the entries in the driver's cache.
            self._process = enter(
                start_isolated(command, variables, cwd=ROOT, stdout=log, pass_fds=[inner_end.fileno()])
            )

    def teardown(self):
        self._resources.close()

    def run(self, key, next_key):
        """Return the test's `Outcome`."""
        try:
            self._connection.send((key, next_key))
            if self._connection.poll(TIMEOUT_SECONDS):
                return self._connection.recv()
            self._process.kill()
            problem = f"gave no result in {TIMEOUT_SECONDS} s"
        except (EOFError, ConnectionError):
            problem = f"ended early, with status {self._process.wait(TIMEOUT_SECONDS)}"
        pytest.fail(f"The session in the namespace {problem}.\n{self._log.read_text()}", pytrace=False)


class ModuleCollector(pytest.Collector):
    def collect(self):
        # The file is imported only for the names of its tests. None of them, and no fixture, runs here.
        module = pytest.Module.from_parent(self, path=self.parent.group.path(self.name))
        return [
            IsolatedTest.from_parent(self, name=test.name, location=test.reportinfo())
            for test in module.collect()
        ]


class IsolatedTest(pytest.Item):
    """The stand-in for one test."""

    next_item = None  # Set by conftest.py. It tells the inner session which fixtures to keep.

    def __init__(self, *, location, **options):
        super().__init__(**options)
        self._location = location
        self.key = (self.parent.name, self.name)

    def reportinfo(self):
        return self._location

    def runtest(self):
        group = self.getparent(GroupCollector)
        is_last = self.next_item is None or self.next_item.getparent(GroupCollector) is not group
        outcome = group.run(self.key, None if is_last else self.next_item.key)
        self.add_report_section("call", "output in the namespace", outcome.output)
        if outcome.failure:
            pytest.fail(outcome.failure, pytrace=False)
        if outcome.skip_reason is not None:
            pytest.skip(outcome.skip_reason)
