"""Run benchmark suites, and print their results as Markdown."""

import argparse
import importlib
import os
import pkgutil
import sys
import time
import traceback

from benchmarks import report, suites, workloads
from benchmarks.targets import distinct_targets


def main() -> int:
    found = {
        module.name: importlib.import_module(f"{suites.__name__}.{module.name}")
        for module in pkgutil.iter_modules(suites.__path__)
    }
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="suites:\n" + "\n".join(f"  {name:15}{_summary(suite)}" for name, suite in found.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", default=["trainers"], metavar="SUITE", help="default: trainers")
    workloads.add_option(parser)
    parser.add_argument("-t", "--target", action="append", help="a target to time; may be repeated")
    parser.add_argument("--models", type=int, help="how many models, for ensemble, memory and scaling")
    parser.add_argument(
        "--commit", default=suites.FIRST_RELEASE, help="the one to race, for earlier and compile"
    )
    parser.add_argument(
        "--peers", action="store_true", help="also race other engines, for families and explain_kinds"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.suites if name not in found]:
        parser.error(f"no suite is called {unknown[0]}; choose from {', '.join(found)}")
    if arguments.target and not distinct_targets(arguments.target):
        parser.error("this CPU can run none of these targets")
    if arguments.models is not None and arguments.models < 10:
        parser.error("--models takes 10 or more")
    options = suites.Options(
        tuple(workloads.select(arguments.workload or ())),
        tuple(arguments.target or ()),
        arguments.models,
        arguments.commit,
        arguments.peers,
    )

    # In place of n_jobs=1, so that small calls are timed as users write them.
    os.environ["TREECOMP_NUM_THREADS"] = "1"
    print(report.setting())
    failed = []
    for name in arguments.suites:
        start = time.perf_counter()
        print(f"\n## {name}", flush=True)
        try:
            for block in found[name].run(options):
                print(f"\n{block}", flush=True)
        except Exception:  # The remaining suites are still worth their time.
            traceback.print_exc()
            failed.append(name)
        print(f"({name} took {time.perf_counter() - start:.0f} s)", file=sys.stderr)
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


def _summary(suite: object) -> str:
    return (suite.__doc__ or "").partition("\n")[0]


if __name__ == "__main__":
    sys.exit(main())
