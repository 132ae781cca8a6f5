"""Each method of a stand-in takes its original's parameters, by position and by keyword."""

import inspect

import numpy as np
import pytest
import xgboost

import treecomp.sklearn
from tests.sklearn.originals import CLASSES, FRAME, LABELS, QUERIES, fitted, unfitted
from tests.support.stand_ins import METHODS, assert_same_results
from treecomp import InputError

pytestmark = pytest.mark.filterwarnings("ignore:Pass .* as keyword args", "ignore:X does not have valid")

# For each parameter that has a default, another value. A new release's parameter fails for lack of one.
OTHER_VALUES = {
    "raw_score": True,
    "start_iteration": 2,
    "num_iteration": 3,
    "pred_leaf": True,
    "pred_contrib": True,
    "output_margin": True,
    "validate_features": False,
    "base_margin": FRAME.c.to_numpy(),
    "iteration_range": (0, 3),
    "prediction_type": "RawFormulaVal",
    "ntree_start": 2,
    "ntree_end": 3,
    "thread_count": 1,
    "verbose": False,
    "task_type": "CPU",
    "check_input": False,
    "y": LABELS,
    "sample_weight": FRAME.c.abs().to_numpy(),
    "group_id": QUERIES,
    "top": 2,
    "type": "Exp",
    "denominator": "Position",
    "group_weight": QUERIES + 1.0,
}


def named_parameters(method):
    parameters = inspect.signature(method).parameters.values()
    return [each for each in parameters if each.kind is not each.VAR_KEYWORD]


def calls(name, method):
    """Yield the positional and keyword arguments of calls that give each parameter in both ways."""
    rows_parameter, *others = named_parameters(method)
    usual = {each.name: LABELS if each.name == "y" else each.default for each in others}
    rows = FRAME.assign(qid=QUERIES) if name == "XGBRanker" else FRAME
    if "group_id" in usual:
        usual["group_id"] = QUERIES
    if "ntree_end" in usual:
        usual["ntree_end"] = 5  # CatBoost takes no start without an end.
    if "check_input" in usual:
        rows = FRAME.to_numpy(np.float32)
    yield (), {rows_parameter.name: rows, **usual}
    for parameter in others:
        arguments = usual | {parameter.name: OTHER_VALUES[parameter.name]}
        if name.startswith("XGBRF") and parameter.name == "iteration_range":
            arguments["iteration_range"] = (0, 1)  # A forest has only one.
        yield (rows,), arguments
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield (rows, *arguments.values()), {}


@pytest.mark.parametrize("name", CLASSES)
def test_each_parameter_by_position_and_by_keyword(name):
    original, stand_in = fitted(name)
    for method in (*METHODS, "score"):
        if not hasattr(original, method):
            assert not hasattr(stand_in, method) or (name, method) == ("LGBMClassifier", "decision_function")
            continue
        theirs, ours = getattr(original, method), getattr(stand_in, method)
        names = [[each.name for each in named_parameters(function)] for function in (ours, theirs)]
        assert names[0] == names[1]
        for arguments, keywords in calls(name, theirs):
            with np.errstate(divide="ignore"):  # The logarithm of a probability of 0.
                got, wanted = ours(*arguments, **keywords), theirs(*arguments, **keywords)
            is_shap = keywords.get("pred_contrib") or (name.startswith("LGBM") and arguments[5:6] == (True,))
            if is_shap or (name, method) == ("CatBoostClassifier", "predict_log_proba"):
                np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-14)
            else:
                assert_same_results(np.asarray(got), np.asarray(wanted))


def test_xgboosts_keyword_only_options_by_position():
    """Its signature says otherwise, but it takes them, with a warning."""
    original, stand_in = fitted("XGBClassifier")
    arguments = (FRAME, True, True, None, (1, 3))
    assert_same_results(stand_in.predict(*arguments), original.predict(*arguments))


def test_lightgbm_goes_by_position_only_when_asked():
    original, stand_in = fitted("LGBMRegressor")
    reversed_frame = FRAME.iloc[:, ::-1]
    assert_same_results(stand_in.predict(reversed_frame), original.predict(FRAME))
    assert_same_results(
        stand_in.predict(reversed_frame, validate_features=False), original.predict(reversed_frame)
    )


def test_a_tree_without_its_check_scores_infinity():
    original, stand_in = fitted("DecisionTreeClassifier")
    rows = FRAME.mask(FRAME > 1, np.inf).to_numpy(np.float32)
    for method in ("predict", "predict_proba", "apply"):
        assert_same_results(getattr(stand_in, method)(rows, False), getattr(original, method)(rows, False))
        with pytest.raises(InputError, match="contains infinity"):
            getattr(stand_in, method)(rows)


def test_options_that_cannot_be_honoured():
    with pytest.raises(InputError, match=r"task_type='GPU'.*runs on the CPU"):
        fitted("CatBoostClassifier")[1].predict_proba(FRAME, 0, 0, -1, None, "GPU")
    with pytest.raises(InputError, match="prediction_type=0 does not fit"):
        fitted("CatBoostRegressor")[1].predict(FRAME, 0, 5)
    with pytest.raises(TypeError, match="no option 'check_input'"):
        fitted("RandomForestRegressor")[1].predict(FRAME, check_input=False)


@pytest.mark.parametrize(
    "settings",
    [
        {"objective": "rank:map"},
        {"eval_metric": ["map@3", "ndcg@2"], "ndcg_exp_gain": False},
        {"booster": "dart", "rate_drop": 0.5},
        {"n_estimators": 30, "learning_rate": 1, "early_stopping_rounds": 1},
    ],
)
def test_the_score_of_xgboosts_ranker(settings):
    frame = FRAME.assign(qid=QUERIES)
    ranker = unfitted("XGBRanker").set_params(**settings)
    ranker.fit(frame[:60], LABELS[:60], eval_set=[(frame[60:], LABELS[60:])], verbose=False)
    stand_in = treecomp.sklearn.compile(ranker)
    assert stand_in.score(frame, LABELS) == ranker.score(frame, LABELS)
    with pytest.raises(InputError, match="a column 'qid'"):
        stand_in.score(FRAME, LABELS)


def test_a_score_of_the_users_own_is_not_replaced():
    class Scored(xgboost.XGBRegressor):
        def score(self, X, y):
            return 0.0

    ranker = unfitted("XGBRanker").fit(FRAME, LABELS, qid=QUERIES)
    ranker.eval_metric = lambda truth, scores: 0.0
    for original in (Scored(n_estimators=1).fit(FRAME, LABELS), ranker):
        assert not hasattr(treecomp.sklearn.compile(original), "score")
