"""A call that ends early leaves no task behind, to hold the cluster's CPUs."""

import signal
import time

import pytest
import ray

import treecomp
from tests.ray.models import assert_same, matrix, train_lightgbm
from treecomp import InputError
from treecomp.ray.deployment.report import NodeTally

ROWS = matrix(5000, seed=99)
WINDOW = 6  # Two shards for each of the node's CPUs: three run and three wait.


@pytest.fixture(scope="module")
def model():
    return treecomp.compile(train_lightgbm(matrix(500)))


def stalling_option(folder, error=None):
    """A value for `raw_score`. The first shard to read it ends, with `error` if given, and the rest stall."""

    class Stalling:  # Defined here, so that it is pickled by value.
        def __bool__(self):
            try:
                (folder / "first").mkdir()
            except FileExistsError:
                (folder / "stalled").touch()
                while not (folder / "released").exists():
                    time.sleep(0.01)
                return False
            while not (folder / "stalled").exists():
                time.sleep(0.01)
            if error:
                raise error
            return False

    return Stalling()


def press_ctrl_c(*arguments, **options):
    signal.default_int_handler(signal.SIGINT, None)


@pytest.mark.parametrize("accident", ["error in a shard", "Ctrl-C in a wait", "Ctrl-C between waits"])
def test_the_other_shards_are_cancelled(deploy, model, tmp_path, monkeypatch, accident):
    deployment = deploy(model, "native", shard_rows=100)
    error = InputError("a bad row") if accident == "error in a shard" else None
    unfinished = []
    real_wait = ray.wait

    def wait(futures, **options):
        if "num_returns" in options:  # Not the dispatcher's wait for its next result.
            return real_wait(futures, **options)
        if accident == "Ctrl-C in a wait" and (tmp_path / "stalled").exists() and unfinished:
            unfinished[:] = futures
            press_ctrl_c()
        finished, unfinished[:] = real_wait(futures, **options)
        return finished, unfinished

    try:
        with monkeypatch.context() as patch:
            patch.setattr(ray, "wait", wait)
            patch.setattr(ray, "cancel", lambda *_: pytest.fail("ray.cancel can abort the driver"))
            if accident == "Ctrl-C between waits":
                patch.setattr(NodeTally, "add", press_ctrl_c)
            # `raised` keeps the traceback alive, as a notebook does, so no finalizer can do the cancelling.
            with pytest.raises(InputError if error else KeyboardInterrupt) as raised:
                deployment.predict(ROWS, raw_score=stalling_option(tmp_path, error))

        assert len(unfinished) >= WINDOW - 1, raised
        assert len(ray.wait(unfinished, num_returns=len(unfinished), timeout=120)[0]) == len(unfinished)
        cancelled = [future for future in unfinished if was_cancelled(future)]
        assert len(cancelled) >= WINDOW - 1  # The first shard may have ended by itself.
    finally:
        (tmp_path / "released").touch()
    assert_same(deployment.predict(ROWS), model.predict(ROWS))


def was_cancelled(future):
    try:
        ray.get(future)
    except ray.exceptions.TaskCancelledError:
        return True
    return False
