"""Build tests/corpus-sklearn: tiny models fitted by real releases of scikit-learn, with their answers.

Usage: make_sklearn_corpus.py SCRATCH
SCRATCH holds one virtual environment for each release, made with uv when absent. Run it with Python 3.12,
for which every one of them has wheels.

scikit-learn has no file format, so a model is stored as the bytes that treecomp saves of the live object.
Run this again whenever those bytes change. Each release has one .npz, with keys such as "forest/rows".
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CORPUS = ROOT / "tests" / "corpus-sklearn"
RELEASES = ("1.4.2", "1.6.1", "1.8.0", "1.9.1", "1.10.0")
ROW_COUNT = 48
IN_ENVIRONMENT = "--in-environment"


def environment(scratch, release):
    """Return its interpreter."""
    folder = scratch / f"scikit-learn-{release}"
    interpreter = folder / "bin" / "python"
    if not interpreter.exists():
        subprocess.run(["uv", "venv", "-q", "--python", sys.executable, folder], check=True)
    packages = [f"scikit-learn=={release}", "pandas<3"]
    subprocess.run(["uv", "pip", "install", "-q", "--python", interpreter, *packages], check=True)
    return interpreter


def write_cases():
    """Write the file for the release that is installed here."""
    import numpy as np
    import sklearn

    from tests.support import sklearn_models as models
    from treecomp.importers import read_source

    arrays = {}
    for name in models.CASES | models.CATEGORY_CASES:
        estimator = models.fitted(name)
        rows = models.probes(estimator, ROW_COUNT)
        case = {
            "model": np.frombuffer(read_source(estimator).data, np.uint8),
            "rows": rows,
            "raw": models.raw_scores(estimator, rows),
            "predictions": models.predictions(estimator, rows),
            "leaves": models.leaves(estimator, rows),
        }
        arrays |= {f"{name}/{part}": array for part, array in case.items() if array is not None}
    CORPUS.mkdir(exist_ok=True)
    np.savez_compressed(CORPUS / f"{sklearn.__version__}.npz", **arrays)


def main(scratch):
    for release in RELEASES:
        command = [environment(scratch, release), __file__, IN_ENVIRONMENT]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
        print(f"scikit-learn {release}: done")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    elif sys.argv[1] == IN_ENVIRONMENT:
        write_cases()
    else:
        main(Path(sys.argv[1]))
