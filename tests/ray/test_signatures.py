"""A deployment has the scoring methods of what it deploys, with their signatures. No cluster is started."""

import inspect
import pydoc

import numpy as np
import pytest

import treecomp
from tests.ray.models import frame, matrix, train_lightgbm, train_xgboost
from treecomp import Ensemble, Model
from treecomp.portable import members_of
from treecomp.ray.deployment.deploy import Deployment, EnsembleDeployment, ModelDeployment
from treecomp.ray.methods import scoring_methods, split_options

DEPLOYMENTS = {Model: ModelDeployment, Ensemble: EnsembleDeployment}
NOT_SCORING = {"for_target", "keys", "member", "save"}  # A new method is listed here, or is deployed.
ON_THE_DRIVER = {"background", "explanation"}  # They give no array, so a Predictor lacks them.


def public_methods(cls):
    return {name for name, _ in inspect.getmembers(cls, inspect.isfunction) if not name.startswith("_")}


METHODS = [
    (cls, name) for cls in DEPLOYMENTS for name in sorted(public_methods(cls) - NOT_SCORING - ON_THE_DRIVER)
]


@pytest.mark.parametrize("cls", DEPLOYMENTS)
def test_deployments_and_predictors_offer_every_scoring_method(cls):
    expected = public_methods(cls) - NOT_SCORING
    assert "predict" in expected
    assert public_methods(DEPLOYMENTS[cls]) - {"close", "report"} == expected
    assert set(scoring_methods(cls)) == expected - ON_THE_DRIVER


@pytest.mark.parametrize(("cls", "name"), METHODS)
def test_every_parameter_of_the_models_reaches_the_cluster(cls, name, monkeypatch):
    _, *parameters = inspect.signature(getattr(cls, name)).parameters.values()
    parameters = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
    monkeypatch.setattr(Deployment, "_score", lambda self, method, task, **options: (method, options))
    deployed = getattr(object.__new__(DEPLOYMENTS[cls]), name)

    given = {each.name: object() for each in parameters}
    assert deployed(**given) == (name, given)
    positional = {each.name: given[each.name] for each in parameters if each.kind is not each.KEYWORD_ONLY}
    defaults = {each.name: each.default for each in parameters}
    assert deployed(*positional.values()) == (name, defaults | positional)


@pytest.mark.parametrize(
    "name", ["categories", "classes", "metadata", "n_features", "n_outputs", "n_iterations"]
)
def test_a_deployment_describes_its_model(name):
    deployment = object.__new__(ModelDeployment)
    deployment._model = model = treecomp.compile(train_lightgbm(frame(200)), metadata={"version": 7})
    assert getattr(deployment, name) == getattr(model, name)


@pytest.mark.parametrize(("cls", "name"), METHODS)
def test_the_help_is_the_models(cls, name):
    original = getattr(cls, name)
    deployed = getattr(DEPLOYMENTS[cls], name)
    help_text = pydoc.render_doc(deployed, renderer=pydoc.plaintext)
    assert inspect.getdoc(original).splitlines()[0] in help_text
    assert "unseen" in help_text and "most CPUs" in help_text


@pytest.mark.parametrize(("cls", "name"), METHODS)
def test_a_wrong_call_is_refused_before_ray_is_reached(cls, name):
    method = getattr(object.__new__(DEPLOYMENTS[cls]), name)  # It has no nodes to send anything to.
    arguments = [[[0.0]], [0]] if name.endswith(("_routed", "_quantiles")) else [[[0.0]]]
    with pytest.raises(TypeError, match=rf"Deployment\.{name}\(\).*unexpected keyword argument 'rawscore'"):
        method(*arguments, rawscore=True)
    with pytest.raises(TypeError, match="too many positional"):
        method(*arguments, True)
    if (cls, name) != (Model, "predict"):  # Its rows may come as `data`.
        with pytest.raises(TypeError, match="missing a required argument: 'X'"):
            method()


def test_options_are_forwarded_untouched_unless_they_are_per_row():
    members = members_of(treecomp.compile(train_xgboost(matrix(500), classes=2)))
    novelty = np.arange(10)  # As long as the rows, and yet not to be cut.
    options = split_options({"novelty": novelty, "base_margin": range(10)}, members, 10).for_rows(range(3, 5))
    assert options["novelty"] is novelty
    assert options["base_margin"].tolist() == [[3], [4]]
