"""An AArch64 worker takes shards beside an x86-64 one. Its raylet is native, and its Python runs on qemu."""

import os

import pytest

import treecomp
from tests.ray.inside.strategies import check_answers, code_in_use
from tests.ray.models import frame, train_lightgbm
from treecomp import Target

OWN = {"x86": Target.host(), "arm": Target.parse("aarch64")}
ROWS = frame(20_000, seed=99)


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    from tests.ray.nodes import Nodes

    with Nodes(tmp_path_factory.mktemp("nodes")) as nodes:
        nodes.add("x86")
        nodes.add("arm", python=os.environ["TREECOMP_TESTS_PYTHON"])
        yield nodes


def test_the_survey_finds_both(nodes):
    found = treecomp.ray.survey(labels={"name": "!head"}, timeout=600)
    assert {name: (node.target, node.problem) for name, node in nodes.named(found.nodes).items()} == {
        name: (target, None) for name, target in OWN.items()
    }
    assert set(found.common) == set(OWN.values())


@pytest.mark.parametrize(
    ("strategy", "seed", "origin", "compilations"),
    [
        ("common", 50, "artifact", {"driver": 1}),
        ("auto", 51, "artifact", {"driver": 1}),
        ("local", 52, "compiled", {"x86": 1, "arm": 1}),
    ],
)
def test_every_strategy(nodes, strategy, seed, origin, compilations):
    booster = train_lightgbm(frame(500, seed))
    model, before = treecomp.compile(booster), nodes.compilations()
    with treecomp.ray.deploy(model, strategy=strategy, shard_rows=500, timeout=600) as deployment:
        check_answers(nodes, deployment, booster.predict(ROWS, raw_score=True), booster.predict(ROWS), ROWS)
        assert code_in_use(nodes, deployment) == {name: (target, origin) for name, target in OWN.items()}
    assert nodes.compiled_since(before) == compilations
