"""Build tests/corpus/catboost: tiny models saved by real releases of CatBoost, with their answers.

Usage: make_catboost_corpus.py SCRATCH
SCRATCH holds a virtual environment for each release, which uv makes. It must be able to find the Pythons.
"""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
RELEASES = {  # Each with its Python, its other packages, and the kinds of catboost_cases.py that it trains.
    "0.22": ("3.8", "numpy<1.20 pandas<1.3", "nan-high logloss multiclass"),
    "0.26.1": ("3.8", "numpy<1.20 pandas<1.3", "lossguide-ctrs absent-classes multi-rmse poisson"),
    "1.0.6": ("3.10", "numpy<1.24 pandas<2", "one-hot multilabel uncertainty multiclass-depthwise"),
    "1.2.10": ("3.11", "numpy pandas", "every-ctr depthwise logloss one-vs-all ranker"),
}


def main(scratch):
    for release, (python, packages, kinds) in RELEASES.items():
        folder = Path(scratch, f"catboost-{release}")
        interpreter = folder / "bin" / "python"
        subprocess.run(["uv", "venv", "-q", "--allow-existing", "--python", python, folder], check=True)
        install = ["uv", "pip", "install", "-q", "--python", interpreter, f"catboost=={release}"]
        subprocess.run([*install, *packages.split()], check=True)
        corpus = HERE.parent / "tests" / "corpus" / "catboost"
        subprocess.run([interpreter, HERE / "catboost_cases.py", corpus, *kinds.split()], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
