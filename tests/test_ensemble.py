import pickle
import tracemalloc

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost

import treecomp
from tests.support.forests import RandomModel, Recipe, assert_same_bits
from tests.support.gathering import train
from tests.support.processes import run_python


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(2500, 10)), columns=list("abcdefghij"))
    frame.loc[::7, "b"] = np.nan
    frame["count"] = random.integers(50, size=len(frame))
    frame["shop"] = pd.Categorical(random.choice(list("pqrstu"), len(frame)))
    return frame


@pytest.fixture(scope="module")
def boosters(frame):
    """Members that differ in columns, category maps, objectives and libraries."""
    target = frame.a + frame.b.fillna(2) + frame["count"] / 25 + frame.shop.cat.codes % 2
    reordered = frame.assign(shop=frame.shop.cat.reorder_categories(list("utsrqp")))

    def light(data, label, **params):
        return lightgbm.train({"verbose": -1, "num_threads": 1, **params}, lightgbm.Dataset(data, label), 8)

    matrix = xgboost.DMatrix(frame[["count", "b", "a"]], target > 1)
    return {
        "all": light(frame, target),
        "few": light(reordered[["shop", "b", "a"]], target > 1, objective="binary"),
        "linear": light(frame[["a", "c"]], target, linear_tree=True),
        "constant": light(frame[["a"]], target, min_data_in_leaf=9999),
        "xgboost": xgboost.train({"objective": "binary:logistic", "nthread": 1}, matrix, 8),
    }


@pytest.fixture(scope="module")
def ensemble(boosters):
    return treecomp.compile_many(boosters)


@pytest.fixture(scope="module")
def want(boosters, frame):
    return np.column_stack(
        [
            booster.predict(xgboost.DMatrix(frame[booster.feature_names]))
            if name == "xgboost"
            else booster.predict(frame[booster.feature_name()])
            for name, booster in boosters.items()
        ]
    )


def in_order(columns, weights):
    return sum(column * weight for column, weight in zip(columns.swapaxes(0, 1), weights, strict=True))


@pytest.mark.parametrize("count", [0, 1, 40, 2500])
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_each_method_has_the_trainers_bits(ensemble, frame, want, count, n_jobs):
    rows, want, weights = frame.iloc[:count, ::-1], want[:count], np.array([0.3, -1, 2, 0, 1e-3])
    assert_same_bits(ensemble.predict(rows, n_jobs=n_jobs), want)
    assert_same_bits(ensemble.predict_sum(rows, weights=weights, n_jobs=n_jobs), in_order(want, weights))
    assert_same_bits(ensemble.predict_mean(rows, n_jobs=n_jobs), in_order(want, [1] * 5) / 5)
    choices = np.random.default_rng(count).integers(5, size=count)
    keys = np.array(ensemble.names)[choices]
    for spelling in (keys, keys.tolist(), pd.Series(keys, dtype="category")):
        assert_same_bits(
            ensemble.predict_routed(rows, spelling, n_jobs=n_jobs), want[np.arange(count), choices]
        )


@pytest.mark.parametrize("count", [0, 1, 2500])
def test_quantiles_and_deviations_are_numpys(ensemble, frame, want, count):
    rows, want = frame[:count], want[:count]
    for quantiles in ([0.9, 0, 0.1, 0.5, 0.375, 1], [0.3], 0.3):
        expected = np.quantile(want, quantiles, axis=1).T
        assert_same_bits(ensemble.predict_quantiles(rows, quantiles, n_jobs=3), expected)
    assert_same_bits(ensemble.predict_std(rows), want.std(axis=1))
    assert_same_bits(ensemble[["few"]].predict_quantiles(rows, 0.7), want[:, 1])


def test_the_spread_of_many_members_with_odd_scores():
    made = [RandomModel(Recipe(seed, outputs=3, linear=True, trees=2)) for seed in range(20)]
    ensemble, rows = treecomp.compile_many([each.lightgbm_text() for each in made]), made[0].rows(3000)
    each = ensemble.predict(rows, raw_score=True)
    assert np.isnan(each).any()
    assert np.isinf(each).any()
    with np.errstate(all="ignore"):
        quantiles = np.quantile(each, [0.25, 0.5, 1], axis=1).swapaxes(0, 1)
        deviations = each.swapaxes(1, 2).copy().std(axis=2)
    for count in (len(rows), 1):
        found = ensemble.predict_quantiles(rows[:count], [0.25, 0.5, 1], raw_score=True)
        assert_same_bits(found, quantiles[:count])
        assert_same_bits(ensemble.predict_std(rows[:count], raw_score=True), deviations[:count])


def test_a_member_without_weight_reads_nothing(ensemble, frame, want):
    weights = [0, 2, 0, 0, 1]
    assert_same_bits(ensemble.predict_sum(frame.drop(columns="c"), weights=weights), in_order(want, weights))
    unseen_shops = frame.assign(shop="z")
    assert_same_bits(ensemble.predict_mean(unseen_shops, weights=[0, 0, 1, 0, 0], unseen="error"), want[:, 2])
    assert_same_bits(ensemble.predict_sum(frame, weights=[0] * 5), np.zeros(len(frame)))


def test_a_number_and_its_text_name_one_member():
    rows = np.random.default_rng(0).normal(size=(60, 1))
    old, other, new = (train("lightgbm", rows, rows[:, 0] + shift) for shift in range(3))
    current = treecomp.compile_many({"5": old, "6": other})
    updated = treecomp.compile_many({**current, 5: new})
    assert updated.names == ("5", "6")
    for scores in (
        updated[5].predict(rows),
        updated.predict_routed(rows, [5, "5"] * 30),
        updated.predict_sum(rows, weights={5: 1, 6: 0}),
    ):
        assert_same_bits(scores, new.predict(rows))
    with pytest.raises(treecomp.InputError, match="'5' is listed twice"):
        updated.predict_sum(rows, weights={5: 1, "5": 0, 6: 0})
    with pytest.raises(treecomp.InputError, match="5 and '5' name one member"):
        treecomp.compile_many({5: old, "5": new})
    with pytest.raises(treecomp.InputError, match="could be '05' or '5'"):
        treecomp.compile_many({"05": old, "5": other, 5: new})


def test_members_whose_classes_differ_are_not_combined():
    rows = np.random.default_rng(0).normal(size=(60, 1))
    classes = {"a": ["early", "late"], "b": ["late", "ontime"], "c": [0, 1], "d": [False, True]}
    members = {
        name: lightgbm.LGBMClassifier(n_estimators=2, verbose=-1).fit(rows, np.where(rows[:, 0] > 0, *own))
        for name, own in classes.items()
    }
    ensemble = treecomp.compile_many(members | {"bare": members["a"].booster_}, n_jobs=1)
    each = ensemble.predict(rows)
    for call in (ensemble.predict_mean, ensemble.predict_sum, ensemble.predict_std, ensemble.explain):
        with pytest.raises(treecomp.InputError, match="'a' has the classes 'early', 'late', and member 'b'"):
            call(rows)
    assert_same_bits(
        ensemble.predict_sum(rows, weights=[0, 0, 1, 1, 1]), each[:, 2] + each[:, 3] + each[:, 4]
    )


def test_weights_by_name(ensemble, frame, want):
    weights = {name: number + 1.0 for number, name in reversed(list(enumerate(ensemble.names)))}
    assert_same_bits(ensemble.predict_mean(frame, weights=weights), in_order(want, range(1, 6)) / 15)


def test_several_outputs_and_many_tiles():
    made = [RandomModel(Recipe(seed, outputs=3, features=40)) for seed in range(4)]
    sources = [each.lightgbm_text() for each in made[:2]] + [each.xgboost_json() for each in made[2:]]
    ensemble, rows, keys = treecomp.compile_many(sources), made[0].rows(5000), np.arange(5000) % 4
    for data in (rows, scipy.sparse.csr_array(rows)):
        want = np.stack(
            [treecomp.compile(source).predict(data, raw_score=True) for source in sources], axis=1
        )
        assert_same_bits(ensemble.predict(data, raw_score=True), want)
        assert_same_bits(ensemble.predict_sum(data, raw_score=True), in_order(want, [1] * 4))
        assert_same_bits(ensemble.predict_routed(data, keys, raw_score=True), want[np.arange(5000), keys])


@pytest.mark.parametrize("method", ["predict_mean", "predict_std", "predict_quantiles"])
def test_combining_does_not_hold_every_members_scores(method):
    made = RandomModel(Recipe(0))
    ensemble, rows = treecomp.compile_many([made.lightgbm_text()] * 20), made.rows(600_000)
    ensemble.predict(rows[:1])
    tracemalloc.start()
    result = getattr(ensemble, method)(rows, *[0.5] * method.endswith("quantiles"), n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * result.nbytes


def test_it_travels_like_a_model(ensemble, frame, want, tmp_path):
    ensemble.save(tmp_path / "all.tcm")
    for arrived in (treecomp.load(tmp_path / "all.tcm", jit=False), pickle.loads(pickle.dumps(ensemble))):
        assert (arrived.names, arrived.origin) == (ensemble.names, "artifact")
        assert_same_bits(arrived.predict(frame), want)
        assert_same_bits(arrived.member("few").predict(frame), want[:, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e, x: e.predict(x.drop(columns="c")), "Member 'all'.*'c'"),
        (lambda e, x: e.predict_sum(x, weights=[1, 2]), "5 members"),
        (lambda e, x: e.predict_sum(x, weights={"all": 1}), "'few'"),
        (lambda e, x: e.predict_sum(x, weights=[1, np.nan, 1, 1, 1]), "'few' is not finite"),
        (lambda e, x: e.predict_mean(x, weights=[0] * 5), "add up to zero"),
        (lambda e, x: e.explain(x, weights=[0] * 5), "add up to zero"),
        (lambda e, x: e.predict_quantiles(x, [10, 90]), r"\[10, 90\] are not quantiles.* from 0 to 1"),
        (lambda e, x: e.predict_quantiles(x, []), "not quantiles"),
        (lambda e, x: e.predict_quantiles(x, np.nan), "not quantiles"),
        (lambda e, x: e.predict_quantiles(x, "median"), "not numbers"),
        (lambda e, x: e.predict_routed(x, ["all"]), "2500 rows"),
        (lambda e, x: e.predict_routed(x[:2], ["all", "most"]), "'most'"),
        (lambda e, x: e.predict_routed(x[:2], ["all", None]), "None"),
        (lambda e, x: treecomp.compile_many([]), "no models"),
        (lambda e, x: treecomp.compile_many("model.txt"), "a list of models"),
    ],
)
def test_bad_arguments_are_named(ensemble, frame, call, message):
    with pytest.raises(treecomp.InputError, match=message):
        call(ensemble, frame)


def test_unequal_widths_are_refused():
    sources = {
        name: RandomModel(Recipe(0, outputs=n)).lightgbm_text() for name, n in (("one", 1), ("three", 3))
    }
    with pytest.raises(treecomp.ModelError, match=r"'three' gives 3 .* 'one' gives 1"):
        treecomp.compile_many(sources)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "models").mkdir()
    for seed in range(60):
        (folder / f"{seed:02}.txt").write_text(RandomModel(Recipe(seed)).lightgbm_text())
    return folder


def test_every_bad_file_is_named_and_only_changed_ones_are_compiled_again(folder, tmp_path):
    for name in ("07.txt", "58.txt"):
        (folder / name).write_text((folder / name).read_text()[:900])
    with pytest.raises(treecomp.ModelError, match=r"(?s)2 of 60 .*07\.txt.*58\.txt"):
        treecomp.compile_many(folder, cache=tmp_path / "cache", n_jobs=2)
    (folder / "07.txt").unlink()
    (folder / "58.txt").write_text(RandomModel(Recipe(99)).lightgbm_text())
    ensemble = treecomp.compile_many(folder, cache=tmp_path / "cache")
    assert [name for name in ensemble.names if ensemble.member(name).origin != "cache"] == ["58"]


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_a_call_that_would_take_an_hour(folder, n_jobs):
    script = f"""
        import numpy, signal, sys, threading, treecomp
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ensemble = treecomp.compile_many([sys.argv[1] + "/00.txt"] * 2000)
        ensemble.predict(numpy.ones(4))
        rows = numpy.broadcast_to(numpy.ones(4), (10**8, 4))
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
        try:
            ensemble.predict_sum(rows, n_jobs={n_jobs})
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_python(script, folder) == "stopped"


def test_a_packaged_model_is_not_taken_for_a_folder_of_members(folder):
    (folder / "MLmodel").write_text("flavors:\n  lightgbm:\n    data: 00.txt\n")
    with pytest.raises(treecomp.InputError, match="one MLflow model"):
        treecomp.compile_many(folder)


def test_a_refusal_is_about_the_rows_of_its_own_call(ensemble):
    pair = ensemble[["linear", "constant"]]
    for text in ("first", "second"):
        with pytest.raises(treecomp.InputError, match=f"Member 'linear': The key 'c' holds '{text}'"):
            pair.predict({"a": 1.0, "c": text})
