"""What test_travel.py runs on each CPU: open all that is in a folder, and pickle a report to stdout."""

import pickle
import sys
from pathlib import Path

import numpy as np

import treecomp


def report(model, rows):
    # The first small call links the native entry, and the second goes through it.
    scores = [model.predict(rows[:count], raw_score=True) for count in (len(rows), 1, 2)]
    return {"scores": scores, "target": model.target.name, "origin": model.origin}


def refusal(action):
    try:
        action()
    except treecomp.IncompatibleTargetError as error:
        return str(error)
    return "It was not refused."


def main(folder):
    reports = {"host": treecomp.Target.host().name}
    strict = (folder / "strict").read_bytes()
    reports["refusal"] = refusal(lambda: treecomp.load(folder / "wide.tcm", jit=False))
    reports["pickled refusal"] = refusal(lambda: pickle.loads(strict).predict(np.load(folder / "wide.npy")))
    for path in sorted(folder.glob("*.pickle")):
        reports[path.name] = report(pickle.loads(path.read_bytes()), np.load(path.with_suffix(".npy")))
    for path in folder.glob("*.tcm"):
        model = treecomp.load(path, jit=path.stem == "wide")
        reports[path.name] = report(model, np.load(path.with_suffix(".npy")))
    pickle.dump(reports, sys.stdout.buffer)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
