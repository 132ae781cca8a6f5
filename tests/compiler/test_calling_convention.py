"""Pin what stored code and its caller must agree on, so that it cannot change while `ABI` stays."""

import hashlib
import re
from dataclasses import fields, replace
from pathlib import Path
from typing import get_args

import treecomp
from tests.support.kinds import lightgbm_text, stump
from tests.support.plans import forest_of, stored_of
from treecomp import Target
from treecomp.compiler import ABI, Plan, Task, choose_config, interface, make_plan
from treecomp.compiler.background import tables as background
from treecomp.compiler.ensemble import tables as ensemble
from treecomp.compiler.kernels import all_kernels
from treecomp.compiler.llvm.module import render
from treecomp.compiler.python import tables as python
from treecomp.compiler.shap.tables import ShapTables
from treecomp.compiler.tables import TableGroup
from treecomp.compiler.threads import tables as threads
from treecomp.compiler.walk.tables import node_record

# If a test here fails, raise ABI and add its hashes. Change those of a number only until it is released.
PINNED = {
    5: {"tables": "1f0b9895ddd0a2ae", "interface": "1ea7d95202dd96de"},
    8: {"tables": "3cfd56925a30ffe0", "interface": "f519f7c687fdbf8a"},
}
TARGETS = [Target.parse(name) for name in ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64")]
TASKS = get_args(Task)
TESTS = Path(__file__).parents[1]


def forests():
    for name in ("deep", "multiclass", "stopped-early", "float32"):
        yield stored_of(treecomp.load(TESTS / f"fixtures/format-1/convention-2/{name}.tcm")).forest
    for pattern in ("lgb-4*linear*/model.txt", "xgb-3.2.0-vector-leaf/model.json"):
        yield forest_of(min((TESTS / "corpus").glob(pattern)))
    yield wide_forest()
    for name in ("0.22-nan-high", "0.22-multiclass", "0.26.1-lossguide-ctrs", "1.2.10-every-ctr"):
        yield forest_of(TESTS / "corpus/catboost" / name / "model.cbm")


def wide_forest():
    """It has the sparse kernels."""
    counts = {"leaf_count": [3, 5], "internal_count": [8]}
    trees = [stump(0.5, feature=3, **counts), stump(-1, decision_type=4, feature=70, **counts)]
    return forest_of(lightgbm_text(trees, features=100))


def configs(forest, target):
    has_combinations = choose_config(forest, target, "scores").combinations
    for task in TASKS[: 2 if forest.is_linear else 3 if has_combinations else None]:
        config = choose_config(forest, target, task)
        yield config
        if task == "scores" and not config.symmetric:
            yield replace(config, has_tail=True, top_leaves=8)
            if not (config.linear or config.categorical or config.combinations):
                yield replace(config, walk=forest.input_precision, sparse=False)


def without_quadrature(plan):
    """Points and weights come from LAPACK, whose last bits vary. They are the last of the tables."""
    if plan.config.task not in ("explain", "interactions"):
        return plan.tables
    return plan.tables[: ShapTables.section(plan.tables)["points"]]


def test_the_tables():
    digest = hashlib.sha256()
    for forest in forests():
        for target in TARGETS:
            for config in configs(forest, target):
                digest.update(repr([str(value) for value in config.to_json().values()]).encode())
                plan = make_plan(forest, config)
                digest.update(without_quadrature(plan).tobytes() + plan.tree_code())
    assert digest.hexdigest()[:16] == PINNED[ABI]["tables"]


def test_the_interface():
    groups = sorted(TableGroup.__subclasses__(), key=lambda group: group.SECTION)
    facts = [(int(group.SECTION), group.section_record().descr) for group in groups]
    facts += [element.descr for group in groups for element in group.array_elements().values()]
    facts += [
        record.descr
        for record in (interface.COLUMN, interface.CSR_MATRIX, interface.MASK_MAKER, interface.FEW_ROWS)
    ]
    facts += [record.descr for record in (ensemble.MEMBER, ensemble.SHARED_CHANNEL, ensemble.MEMBER_CHANNEL)]
    facts += [record.descr for record in (ensemble.LOADED_PLAN, ensemble.PLAN, ensemble.STAGED_COLUMN)]
    facts += [ensemble.MOST_DIGITS, ensemble.SQUAD_MEMBERS, ensemble.CHANGES_PER_CHECKPOINT]
    facts += [record.descr for record in (ensemble.SQUAD, ensemble.SQUAD_CHANNEL)]
    facts += [
        record.descr
        for record in (threads.POOL, threads.MAILBOX, threads.JOB, threads.THREADS, threads.SHARING)
    ]
    facts += [record.descr for record in (python.INTERPRETER, python.ENTRY_CONTEXT, python.READER_CONTEXT)]
    facts += [python.FIELD.descr, *((each.name, each.value) for each in (*python.Storage, *python.ValueKind))]
    facts += [python.DECLINED_BITS, *((each.name, each.value) for each in python.Search)]
    facts += [(column_type.name, column_type.value) for column_type in interface.ColumnType]
    facts += [background.PIECE.descr, background.LIST.descr]
    facts += [field.name for field in fields(Plan)]
    forest = wide_forest()
    facts += [node_record(precision).descr for precision in ("float32", "float64")]
    masked = [choose_config(forest, TARGETS[0], task) for task in TASKS]
    others = replace(masked[0], walk="float32", sparse=False), replace(masked[0], combinations=True)
    for config in (*masked, *others):
        for stage, kernel in all_kernels(config).items():
            facts.append((stage, re.findall(r"^define .*\)", render([kernel.emit], TARGETS[0]), re.M)))
    assert hashlib.sha256(repr(facts).encode()).hexdigest()[:16] == PINNED[ABI]["interface"]
