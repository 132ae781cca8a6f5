"""What is made of a node's answer, and how it is shown. The probe runs here, and no cluster is started."""

import sys

import pytest

import treecomp
from treecomp import Target
from treecomp.cli.commands.cluster import _survey_json, _survey_text
from treecomp.ray.cluster.nodes import Node, Survey, usable, with_facts
from treecomp.ray.cluster.probe import make_probe


def probed():
    return with_facts(Node(id="0", cores=1), make_probe()())


def test_a_node_with_this_release_is_usable():
    node = probed()
    assert (node.problem, node.version, node.target) == (None, treecomp.__version__, Target.host())
    assert usable([node]).nodes == (node,)


@pytest.mark.parametrize("modules_have_moved", [False, True])
def test_another_release_is_reported_as_such(monkeypatch, modules_have_moved):
    driver_version = treecomp.__version__
    host = Target.host()
    monkeypatch.setattr(treecomp, "__version__", "0.1.0")
    if modules_have_moved:
        monkeypatch.setitem(sys.modules, "treecomp.process.cpus", None)
    node = probed()
    assert node.problem == f"it has treecomp 0.1.0, and the driver has {driver_version}"
    assert (node.version, node.target) == ("0.1.0", host)  # So `build --march cluster` still covers it.
    assert usable([node]).nodes == ()


def test_another_release_explains_a_target_that_cannot_be_read():
    facts = make_probe()() | {"version": "9.0", "target": {"architecture": "riscv64"}}
    node = with_facts(Node(id="0", cores=1), facts)
    assert node.problem.startswith("it has treecomp 9.0")
    assert node.target is None


@pytest.mark.parametrize("module", ["treecomp", "treecomp.process.cpus"])
def test_a_missing_or_broken_install_is_a_fault(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    node = probed()
    assert node.problem.startswith("treecomp does not work there (ModuleNotFoundError")
    assert node.target is None


def test_the_table_shows_a_nodes_text_whole_and_as_it_is(monkeypatch):
    problem = "install ray[data] [/bold] :smile: " + "and so on " * 40 + "to the end"
    survey = Survey((Node(id="0123456789", address="[::1]", cores=2, problem=problem),))
    monkeypatch.setenv("COLUMNS", "40")
    (table,) = _survey_text(_survey_json(survey))
    assert table.splitlines() == [
        "node      address  cpu  system  target  cores  treecomp  note",
        f"01234567  [::1]    -    -       -       2      -         {problem}",
    ]
