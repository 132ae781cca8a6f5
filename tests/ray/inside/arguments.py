"""Bad arguments are refused before Ray starts. They are tried in the namespace in case one is not."""

import pytest
import ray

import treecomp
from tests.ray.models import matrix, train_lightgbm
from treecomp import InputError
from treecomp.cli.commands.cluster import command
from treecomp.ray import deploy, survey


@pytest.fixture(scope="module")
def model():
    return treecomp.compile(train_lightgbm(matrix(500)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: deploy("model.txt"), "not a str"),
        (lambda model: deploy(model, strategy="fast"), "not a strategy"),
        (lambda model: deploy(model, labels="pool=cpu"), "dict of text"),
        (lambda model: deploy(model, labels={"gpus": 0}), "dict of text"),
        (lambda model: deploy(model, labels={"pool": "in(a;b"}), "Ray refuses the labels"),
        (lambda model: deploy(model, labels={"pool": "!(a,b)"}), "a list without `in`"),
        (lambda model: deploy(model, shard_rows=0), "shard_rows must be"),
        (lambda model: survey(timeout=-1), "timeout must be"),
        (lambda model: command(rows=5), "Add --plan"),
        (lambda model: command(label=["cpu"]), "KEY=VALUE"),
        (lambda model: command(plan="model.txt", price=["driver=-1"]), "an amount an hour"),
        (lambda model: command(plan="model.txt", price=["driver=1", "driver=2"]), "two values"),
    ],
)
def test_a_bad_argument_is_named(model, call, message):
    with pytest.raises(InputError, match=message):
        call(model)
    assert not ray.is_initialized()
