"""Models for the rows of rows.py, and a folder that has their files."""

import pytest

from tests.datafiles.rows import FRAME, NUMBERS, TARGET
from tests.support.gathering import train


@pytest.fixture(scope="module")
def boosters():
    return {
        "model.txt": train("lightgbm", FRAME, TARGET),
        "model.json": train("xgboost", FRAME, TARGET),
        "nameless.txt": train("lightgbm", NUMBERS.to_numpy(), TARGET),
    }


@pytest.fixture
def in_folder_with_models(boosters, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, booster in boosters.items():
        booster.save_model(name)


@pytest.fixture(scope="module")
def scores(boosters):
    return boosters["model.txt"].predict(FRAME)
