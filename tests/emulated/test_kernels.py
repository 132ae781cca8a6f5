"""The objects that artifacts hold, run on CPUs that this machine may lack, against the trainers.

qemu has no AVX-512, so Bochs runs that code. Each machine starts once, and runs every case.
"""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import treecomp
from scripts import catboost_cases
from tests.emulated import cases
from tests.emulated.programs import Program
from tests.importers import test_corpus as corpus
from tests.support import catboost_models
from tests.support.explaining import assert_close
from tests.support.plans import stored_of, with_row_kernel
from tests.support.requirements import emulated_python
from treecomp import Target
from treecomp.building.jobs import ForestJob
from treecomp.cache.disk import Cache
from treecomp.compiler.background.tables import PATTERNS_AT_ONCE, PIECE
from treecomp.compiler.interface import ColumnType
from treecomp.compiler.kernels import model_kernels
from treecomp.compiler.llvm import backend
from treecomp.compiler.row.tables import RowTables, SimdTopTables
from treecomp.compiler.shap.tables import PLACES
from treecomp.exporting.module import Module
from treecomp.runtime.background_pieces import cut_into_pieces

pytestmark = pytest.mark.slow

MACHINES = {
    "bochs": ("x86-64-v4", Program.run_on_bochs),
    "aarch64": ("neoverse-n1", Program.run_on_aarch64),
    "sse2": ("x86-64", lambda program: program.run_natively(*emulated_python("qemu64,-pni")[:-1])),
}
if Target.parse("x86-64-v4@linux").runs_on(Target.host()):
    MACHINES["this-cpu"] = ("x86-64-v4", Program.run_natively)
ROW_COUNTS = (0, 1, 3, 63, 65, 511, 512, 513)
EXPLAINED = ("lightgbm-16-leaves", "lightgbm-deep", "xgboost-categorical", "xgboost-multiclass")
FLUSHED = ("xgboost-wide",)  # It has subnormal thresholds.
CATBOOST = [
    f"catboost-{kind}" for kind in ("numeric", "many-borders", "ctrs", "multiclass", "lossguide-ctrs")
]
EXPORTED = ("lightgbm-categorical", "xgboost-multiclass", "xgboost-grown")


@dataclass(frozen=True)
class Check:
    what: str
    status: str
    result: str
    answers: list  # Any one of them passes.
    kind: str = "exact"  # Or "final", after another library's `exp`; or "explain", which may be fused.


class Suite:
    """One program for all the cases, and what each case must find in its results."""

    def __init__(self, folder, target):
        self.program, self.target = Program(folder, target), target
        self.checks = {}
        self.configs = set()
        self.row_plans = []

    def add_random(self, name):
        case = cases.case(name)
        stored, rows = stored_of(treecomp.compile(case.source, target=self.target)), case.rows
        (scores,) = stored.code
        if scores.plan.config.has_row_kernel:
            self.row_plans.append(scores.plan)
        with np.errstate(over="ignore"):
            narrow, whole = rows[:600].astype("f4"), np.nan_to_num(rows[:600]).clip(-1e6, 1e6).astype("i4")
        batches = [rows, *(rows[:count] for count in ROW_COUNTS), narrow, np.asfortranarray(rows[:600])]
        for batch in [*batches, np.asfortranarray(narrow), whole, np.asfortranarray(whole, "i8")]:
            self._call(name, scores, batch, [case.scores(batch, raw=True)] if len(batch) else [np.zeros(0)])
        by_row = (
            replace(scores, plan=with_row_kernel(scores.plan))
            if scores.plan.config.has_row_kernel
            else scores
        )
        for batch in (rows[:100], narrow[:5], whole[:5], np.asfortranarray(whole[:5], "i8")):
            self._call(name, by_row, batch, [case.scores(batch, raw=True)])
        self._call(name, scores, narrow, [case.scores(narrow, raw=False)], raw=False)
        if later := range(1, scores.plan.iteration_count - 1):
            for build, batch in ((scores, rows[:600]), (by_row, rows[:5])):
                self._call(
                    name, build, batch, [case.scores(batch, raw=True, iterations=later)], iterations=later
                )
        (leaves,) = ForestJob(stored.packed_forest, self.target, "leaves", Cache.open(True)).run().code
        for batch in (rows[:1].clip(-3e38, 3e38), rows[:1100].clip(-3e38, 3e38)):
            self._call(name, leaves, batch, [case.leaves(batch)])
        if name in EXPLAINED:
            (values,) = ForestJob(stored.packed_forest, self.target, "explain", Cache.open(True)).run().code
            for batch in (rows[:1], rows[:530]):
                self._call(name, values, batch, [explained_here(case, batch, values.plan.features)])
            self._add_interactions(name, stored, rows)
            self._add_background(name, stored, rows)
        if name in FLUSHED:
            self.program.set_flush_to_zero(True)
            self._call_export(name, Module("flushed", scores.plan, stored, self.target))
            self.program.set_flush_to_zero(False)
        if name in EXPORTED:
            self._call_export(name, Module(name.replace("-", "_"), scores.plan, stored, self.target))

    def add_stored(self, name):
        path, rows, answers = corpus.load(name)
        rows = rows if rows.dtype.kind == "f" else rows.astype(np.float32)  # As both trainers read integers.
        (scores,) = stored_of(treecomp.compile(path, target=self.target)).code
        self._call(name, scores, rows, [raw for raw, _ in answers])
        self._call(name, scores, rows[:2], [raw[:2] for raw, _ in answers])
        if "expectile" not in name:  # Its running sums magnify an ulp of `exp`.
            self._call(name, scores, rows, [final for _, final in answers], raw=False)

    def add_catboost(self, name):
        live, frame = catboost_models.trained(name.removeprefix("catboost-"))
        stored = stored_of(treecomp.compile(live, target=self.target))
        rows = catboost_models.with_hashes(frame, stored.schema)
        raw = catboost_cases.raw_scores(live, frame)
        (scores,) = stored.code
        for count in (len(rows), 65):
            self._call(name, scores, rows[:count], [raw[:count]])
        self._call(name, replace(scores, plan=with_row_kernel(scores.plan)), rows[:30], [raw[:30]])
        (leaves,) = ForestJob(stored.packed_forest, self.target, "leaves", Cache.open(True)).run().code
        self._call(name, leaves, rows, [live.calc_leaf_indexes(frame)])

    def _add_interactions(self, name, stored, rows):
        (build,) = ForestJob(stored.packed_forest, self.target, "interactions", Cache.open(True)).run().code
        features = build.plan.features
        places = self.program.address(np.array([len(features), *range(len(features))], PLACES))
        for batch in (rows[:1], rows[:130]):
            wanted = treecomp.compile(cases.case(name).source).explain_interactions(batch, features=features)
            wanted = wanted.reshape(len(batch), build.plan.output_count, -1)
            self._call(name, build, batch, [wanted], options=places, width=wanted[0].size)

    def _add_background(self, name, stored, rows):
        """The first call reduces the background, as `Piece` has it done."""
        program = self.program
        (build,) = ForestJob(stored.packed_forest, self.target, "background", Cache.open(True)).run().code
        background = rows[-64:]
        (cut,) = cut_into_pieces(build.plan, len(background))
        fields = {
            "first_group": cut.groups.start,
            "end_group": cut.groups.stop,
            "lists": program.words([word for start in cut.list_starts.tolist() for word in (start, 0)]),
            "patterns": program.result(cut.most_patterns.sum() + PATTERNS_AT_ONCE, np.uint16),
            "weights": program.result(cut.most_patterns.sum(), np.float64),
            "deep_patterns": program.result(cut.deep_words.sum() + PATTERNS_AT_ONCE, np.uint16),
            "row_weights": program.address(np.full(64, 1 / 256)),
            "total_weight": int(np.float64(1 / 4).view(np.int64)),
            "row_count": 64,
            "reduced_rows": 0,
        }
        piece = program.words([fields[field] for field in PIECE.names])
        self._call(name, build, background, None, options=piece, width=0)
        for batch in (rows[:1], rows[:530]):
            wanted = explained_here(cases.case(name), batch, build.plan.features, background=background)
            self._call(name, build, batch, [wanted], options=piece)

    def _call(self, name, build, rows, answers, *, raw=True, iterations=None, options=None, width=None):
        program, plan = self.program, build.plan
        self.configs.add(plan.config)
        for stage, file in build.objects.items():
            if stage in model_kernels(plan.config):  # Only Python calls the others.
                program.link(file.content)
        by_columns = not rows.flags.c_contiguous
        iterations = iterations or range(plan.default_iteration_count)
        width = plan.width(raw=raw, iterations=iterations) if width is None else width
        result = program.result((len(rows), width), plan.result_dtype)
        address = program.address(rows.T if by_columns else rows)
        row_stride, column_stride = rows.strides
        column_type = ColumnType[rows.dtype.name.upper()].value
        driver = build.objects["driver"].symbol
        if rows.dtype.kind == "f":
            driver += "_matrix"
            source = address, len(rows), row_stride, column_stride, column_type
        else:
            firsts = [f"{address} + {feature * column_stride}" for feature in plan.features]
            columns = [word for first in firsts for word in (first, row_stride, column_type, 0)]
            source = program.words(columns), len(rows), 0, 0, 0  # No margins, and nothing from an ensemble.
        model = program.address(plan.tables), options or program.code_address(plan.tree_code())
        status = program.call(driver, *model, iterations.start, iterations.stop, *source, result, int(raw))
        what = f"{plan.config.task} of {len(rows)} rows of {rows.dtype}, {by_columns=}, {raw=}"
        kind = "explain" if plan.config.task in ("explain", "interactions") else "exact" if raw else "final"
        kind = "background" if plan.config.task == "background" else kind
        if answers is not None:
            self.checks.setdefault(name, []).append(Check(what, status, result, answers, kind))

    def _call_export(self, name, module):
        program, case = self.program, cases.case(name)
        program.link(backend.to_object(module.to_llvm(), self.target))
        for rows in (case.rows, *case.rows[:40, None]):  # The block kernel, and the row kernel.
            result = program.result((len(rows), module.plan.width(raw=True)), np.float64)
            status = program.call(f"{module.name}_predict", program.address(rows), len(rows), 1, result)
            self.checks[name].append(Check("the C entry", status, result, [case.scores(rows, raw=True)]))


def explained_here(case, rows, features, **options):
    """This machine's SHAP values, which other tests compare with the trainers'."""
    values = treecomp.compile(case.source).explain(rows, **options).reshape(len(rows), -1, rows.shape[1] + 1)
    return values[..., [*features, -1]]


@pytest.fixture(scope="module", params=MACHINES)
def finished(request, tmp_path_factory):
    name, run = MACHINES[request.param]
    suite = Suite(tmp_path_factory.mktemp(request.param), Target.parse(name))
    for name in cases.NAMES:
        suite.add_random(name)
    for name in corpus.WITH_ARRAYS:
        suite.add_stored(name)
    for name in CATBOOST:
        suite.add_catboost(name)
    return suite, run(suite.program)


@pytest.mark.parametrize("name", [*cases.NAMES, *corpus.WITH_ARRAYS, *CATBOOST])
def test_answers(finished, name):
    suite, results = finished
    for check in suite.checks[name]:
        assert results[check.status] == 0, check.what
        got = results[check.result].reshape(check.answers[0].shape)
        answers = [answer.astype(got.dtype) for answer in check.answers]
        if check.kind == "explain":
            assert_close(got, answers[0], answers[0].sum(axis=-1))
        elif check.kind == "background":  # Python fills in the bias.
            assert_close(got[..., :-1], answers[0][..., :-1], answers[0].sum(axis=-1))
        elif check.kind == "final":
            assert any(corpus.agree(got, answer, corpus.LINK_ULPS) for answer in answers), check.what
        else:
            wrong = min((wrong_rows(got, answer) for answer in answers), key=len)
            assert not wrong, f"{check.what}: rows {wrong[:20]} differ"


def wrong_rows(got, wanted):
    """NaNs may differ in sign and payload; nothing else may."""
    bits = f"u{got.itemsize}"
    same = (got.view(bits) == wanted.view(bits)) | (np.isnan(got) & np.isnan(wanted))
    return np.unique(np.nonzero(~same)[0]).tolist()


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("task", ["scores", "leaves"])
def test_the_cases_reach_every_configuration(finished, task, precision):
    """The planner chooses them, so a change to its costs could leave a kernel untested."""
    configs = [each for each in finished[0].configs if (each.task, each.precision) == (task, precision)]
    assert {each.top_leaves for each in configs if not each.has_tail} >= {2, 8, 16, 32, 64, 128, 256, 512}
    assert {each.top_leaves > 256 for each in configs if each.has_tail} == {False, True}
    assert {each.leaf_number_bits for each in configs if each.has_tail} == {8, 16}
    assert {each.walk for each in configs} == {None, precision}
    if (task, precision) == ("scores", "float32"):
        assert {each.leaf_lanes for each in configs} >= {1, 2, 8}
    assert {each.has_tail for each in configs if each.categorical} == {False, True}
    if (task, precision) == ("scores", "float64"):
        assert {each.has_tail for each in configs if each.linear} == {False, True}


def test_the_cases_reach_every_part_of_the_row_kernel(finished):
    plans = [
        (plan.config, SimdTopTables.section(plan.tables), RowTables.section(plan.tables))
        for plan in finished[0].row_plans
    ]
    assert any(row["has_tails"] and not top["step_group_count"] for _, top, row in plans)
    if finished[0].row_plans[0].config.key_chunk_size:
        with_tops = [(config, top, row) for config, top, row in plans if top["step_group_count"]]
        assert len({(config.categorical, row["has_tails"]) for config, _, row in with_tops}) == 4
        assert any(top["key_page_count"] > 1 and top["tree_group_count"] > 1 for _, top, _ in with_tops)
