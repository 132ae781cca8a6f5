"""Build tests/corpus: tiny models trained by real library versions, with their answers.

Usage: make_corpus.py SCRATCH [NAME_PART]
SCRATCH holds one virtual environment per row of ENVIRONMENTS (made with uv when absent).
Python 3.11 and 3.13 must be findable by uv, or named in PYTHON311 and PYTHON313.
NAME_PART rebuilds only the cases of corpus_cases.toml whose name contains it.

Each case is trained, saved, loaded again and predicted by one version. The newest version then
predicts from the same two files, and any disagreement is recorded in case.json.
"""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent
OLD = "numpy==1.23.5 pandas==1.5.3 scipy==1.10.1 pyarrow==14.0.2 scikit-learn==1.1.3 setuptools<70"
MID = "numpy==1.26.4 pandas==2.2.3 scipy==1.13.1 pyarrow==17.0.0 scikit-learn==1.5.2"
NEW = "numpy pandas scipy pyarrow scikit-learn narwhals"
ENVIRONMENTS = [  # Python, supporting packages, LightGBM, XGBoost. The last row is "current".
    ("3.11", OLD, "3.2.1", "0.90"),
    ("3.11", OLD, "3.2.1", "1.0.2"),
    ("3.11", OLD, "2.2.3", "1.2.1"),
    ("3.11", OLD, "2.2.3", "1.3.0"),
    ("3.11", OLD, "2.3.1", "1.3.3"),
    ("3.11", OLD, "3.0.0", "1.6.2"),
    ("3.11", OLD, "3.3.5", "1.7.6"),
    ("3.11", MID, "4.1.0", "2.1.4"),
    ("3.11", MID, "4.6.0", "3.0.5"),
    ("3.11", MID, "4.5.0", "3.1.3"),
    ("3.11", MID, "4.3.0", "3.2.0"),
    ("3.13", NEW, "4.6.0", "3.3.0"),
    ("3.13", NEW, "4.7.0", "3.4.1"),
]
PUBLISHED_AS = {"1.3.0": "1.3.0.post0"}  # XGBoost's wheels whose version is not the library's own.


def environment(scratch, row):
    """Return the interpreter for one row of ENVIRONMENTS, creating it when absent."""
    python, support, lightgbm, xgboost = row
    folder = scratch / f"lgb{lightgbm}-xgb{xgboost}"
    interpreter = folder / "bin" / "python"
    if not (folder / "ready").exists():
        base = os.environ.get("PYTHON" + python.replace(".", ""), python)
        install = ["uv", "pip", "install", "-q", "--python", interpreter]
        flavour = "xgboost-cpu" if xgboost >= "2.1" else "xgboost"
        shutil.rmtree(folder, ignore_errors=True)
        subprocess.run(["uv", "venv", "-q", "--python", base, folder], check=True)
        subprocess.run([*install, *support.split()], check=True)
        trainers = f"lightgbm=={lightgbm}", f"{flavour}=={PUBLISHED_AS.get(xgboost, xgboost)}"
        subprocess.run([*install, "--no-deps", *trainers], check=True)
        (folder / "ready").touch()
    return interpreter


def main(scratch, part=""):
    names = [name for name in tomllib.loads((HERE / "corpus_cases.toml").read_text()) if part in name]
    jobs = {}
    for name in names:
        prefix, version, _ = name.split("-", 2)
        row = next(row for row in ENVIRONMENTS if row[2 if prefix == "lgb" else 3] == version)
        jobs.setdefault(row, []).append(name)
    steps = [*(("build", row, own) for row, own in jobs.items()), ("compare", ENVIRONMENTS[-1], names)]
    for step, row, own in steps:
        subprocess.run([environment(Path(scratch), row), HERE / "corpus_case.py", step, *own], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
