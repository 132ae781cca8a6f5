"""`survey`, and the commands that rest on it. They run in this process: a new job would start new workers."""

import json
import time

import pytest
import ray
import typer
from typer.testing import CliRunner

import treecomp
from tests.ray.models import matrix, train_lightgbm
from tests.support.old_cpus import OLD_TARGET
from treecomp import ClusterError, InputError, Target
from treecomp.cli.commands import build
from treecomp.cli.commands import cluster as cluster_command
from treecomp.portable import members_of
from treecomp.ray import survey
from treecomp.ray.cluster.node_labels import matches

V3 = Target.parse("x86-64-v3")


def run(module, *arguments):
    app = typer.Typer()
    app.command()(module.command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture
def model_file(tmp_path):
    train_lightgbm(matrix(500)).save_model(tmp_path / "model.txt")
    return tmp_path / "model.txt"


def test_a_node_that_is_slow_to_answer_is_reported(cluster):
    # First of all, so that no emulated worker has started yet.
    (node,) = survey(labels={"name": "nehalem"}, timeout=0.01).nodes
    assert (node.problem, node.target, node.cores) == ("it gave no answer in 0.01 s", None, 1)


def test_every_node_is_described(cluster):
    found = survey(timeout=600)
    nodes, host = cluster.named(found.nodes), Target.host()
    targets = {"head": host, "native": host, "haswell": V3, "epyc": V3, "nehalem": OLD_TARGET, "bare": None}
    assert {name: node.target for name, node in nodes.items()} == targets
    assert [nodes[name].cpu for name in ("haswell", "epyc", "nehalem")] == ["haswell", "znver1", "nehalem"]
    assert {node.system for node in found.nodes} == {"Linux"}
    assert (nodes["head"].cores, nodes["epyc"].cores, nodes["epyc"].version) == (0, 1, treecomp.__version__)
    assert [name for name, node in nodes.items() if node.problem] == ["bare"]
    assert "ModuleNotFoundError" in nodes["bare"].problem

    groups = {group.target: set(cluster.named(group.nodes)) for group in found.groups}
    assert groups[OLD_TARGET] == {"nehalem"} and groups[V3] >= {"haswell", "epyc"}
    assert set(found.targets) == set(groups) == {OLD_TARGET, V3, host}
    assert found.common == (OLD_TARGET,)


def test_a_busy_node_answers(cluster):
    holder = ray.remote(num_cpus=3, label_selector={"name": "native"})(type("Holder", (), {})).remote()
    try:
        ray.get(holder.__ray_ready__.remote())
        deadline = time.monotonic() + 120  # Ray's view of free CPUs lags a little.
        while not (node := survey(labels={"name": "native"}, timeout=600).nodes[0]).busy:
            assert time.monotonic() < deadline
        assert (node.target, node.problem) == (Target.host(), None)
    finally:
        ray.kill(holder)


@pytest.mark.parametrize(
    "labels",
    [
        {"name": "!in(head,haswell,epyc,nehalem,bare)"},
        {"name": "native", "absent": "!a", "pool": "in(a,sound)"},
    ],
)
def test_labels_mean_what_they_mean_to_ray(cluster, labels):
    task = ray.remote(label_selector=labels)(lambda: ray.get_runtime_context().get_node_id())
    chosen = [node["NodeID"] for node in ray.nodes() if matches(node["Labels"], labels)]
    assert chosen == [ray.get(task.remote(), timeout=600)] == [cluster.id("native")]


def test_the_command_shows_the_survey(cluster):
    report = json.loads(run(cluster_command, "--json", "--timeout=600"))
    assert report["common"] == [OLD_TARGET.name]
    old = {
        "target": OLD_TARGET.name,
        "fingerprint": OLD_TARGET.fingerprint,
        "cores": 1,
        "nodes": [cluster.id("nehalem")],
    }
    assert old in report["groups"]

    lines = {line[:8]: line for line in run(cluster_command, "--timeout=600").splitlines()}
    assert lines[cluster.id("epyc")[:8]].split()[2:6] == ["znver1", "Linux", "x86-64-v3", "1"]
    assert "no CPUs" in lines[cluster.id("head")[:8]]
    assert "treecomp does not work there" in lines[cluster.id("bare")[:8]]
    with pytest.raises(ClusterError, match="The nodes have pool=sound"):
        run(cluster_command, "--label", "pool=gpu")


def test_an_artifact_is_built_for_the_cluster(cluster, model_file, tmp_path):
    run(build, model_file, "--march", "cluster", "-o", tmp_path / "all.tcm")
    assert set(members_of(treecomp.load(tmp_path / "all.tcm")).targets) == {OLD_TARGET, V3, Target.host()}


def test_the_plan_measures_each_group(cluster, model_file):
    host, options = Target.host(), ["--label", "name=in(head,native,nehalem)", "--timeout=600"]
    options += ["--plan", model_file, "--rows=500000", "--nodes=100", f"--price={host.fingerprint}=3.6"]
    plan = json.loads(run(cluster_command, *options, "--json"))["plan"]
    assert set(plan["core_rows_per_second"]) == {host.name, OLD_TARGET.name}
    assert set(plan["links"]) == {f"to another node, of {target}" for target in (host, OLD_TARGET)}
    assert (plan["input_bytes"], plan["result_bytes"]) == (32, {"predict": 8})

    estimates = {each["placement"]: each for each in plan["estimates"]}
    groups = [f"{kind} {target}" for kind in ("group", "100 nodes of") for target in (host, OLD_TARGET)]
    assert set(estimates) == {"driver", "all nodes", *groups}
    native = estimates[f"group {host}"]  # Two priced nodes, with the driver's, and half a million rows.
    assert native["cost_per_million_rows"] == pytest.approx(2 * 0.001 * native["seconds"] * 2)
    assert estimates["all nodes"]["cost_per_million_rows"] is None


def test_the_plan_of_an_ensemble_has_both_sizes_of_result(cluster, model_file):
    train_lightgbm(matrix(500, seed=1)).save_model(model_file.with_name("other.txt"))
    options = ["--label", "name=native", "--timeout=600", "--plan", model_file.parent]
    text = run(cluster_command, *options)
    assert "Estimates for predict_mean on 1,000,000 rows, of 32 bytes in and 8 out" in text
    assert "Estimates for predict on 1,000,000 rows, of 32 bytes in and 16 out" in text
    with pytest.raises(InputError, match="no group is called 'gpu'"):
        run(cluster_command, *options, "--price", "gpu=1")
