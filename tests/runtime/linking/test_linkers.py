"""Either linker serves. `nox -s mcjit` and `nox -s windows` test the second."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
import pytest

import treecomp
from tests.compiler.test_calling_convention import configs, forests
from tests.support.forests import RandomModel, Recipe, assert_same_bits
from tests.support.plans import stored_of
from tests.support.processes import run_python
from tests.support.requirements import require_program
from treecomp.compiler.kernels import all_kernels
from treecomp.forest.kinds import Link
from treecomp.runtime.linking import linker_in_use, mcjit
from treecomp.runtime.linking.mcjit import WINDOWS_FUNCTIONS

FAULTS = {
    "missing": "del binding.create_lljit_compiler",
    "changed": "del binding.JITLibraryBuilder.add_object_img",
    "fails after three objects": """
links = [binding.JITLibraryBuilder.link] * 3
binding.JITLibraryBuilder.link = lambda *arguments: links.pop()(*arguments)
""",
}
SCRIPT = """
import llvmlite.binding as binding, numpy, treecomp
from treecomp.runtime.linking import linker_in_use
{fault}
model = treecomp.compile("model.txt")
numpy.save("scores.npy", treecomp.compile_many([model]).predict(numpy.load("rows.npy"))[:, 0])
print(linker_in_use())
"""


@pytest.mark.parametrize("fault", FAULTS)
def test_mcjit_takes_over_from_an_orc_that_is(fault, tmp_path):
    made = RandomModel(Recipe(seed=1))
    rows = made.rows(300)
    (tmp_path / "model.txt").write_text(made.lightgbm_text(), newline="")
    np.save(tmp_path / "rows.npy", rows)
    environment = os.environ | {"TREECOMP_LINKER": ""}
    assert run_python(SCRIPT.format(fault=FAULTS[fault]), cwd=tmp_path, env=environment) == "mcjit"
    wanted = lightgbm.Booster(model_str=made.lightgbm_text()).predict(rows)
    assert_same_bits(np.load(tmp_path / "scores.npy"), wanted)


def test_orc_has_not_failed_in_this_process():
    """So that a fault in it cannot hide behind MCJIT."""
    treecomp.compile(RandomModel(Recipe(seed=1)).lightgbm_text()).predict(np.zeros(4))
    takes_mcjit = sys.platform == "win32" or os.environ.get("TREECOMP_LINKER")
    assert linker_in_use() == ("mcjit" if takes_mcjit else "orc")


def test_a_bad_setting_is_named(monkeypatch):
    monkeypatch.setenv("TREECOMP_LINKER", "gold")
    with pytest.raises(treecomp.InputError, match="TREECOMP_LINKER must be mcjit or unset, not 'gold'"):
        linker_in_use()


@pytest.mark.slow
def test_code_for_windows_calls_only_the_listed_functions(tmp_path):
    """MCJIT would take any other from the wrong library, or leave its address null."""
    target = treecomp.Target.parse("x86-64@windows")  # It leaves the most to the C library.
    all_configs = [config for forest in forests() for config in configs(forest, target)]
    for precision in ("float32", "float64"):
        all_configs += [replace(all_configs[0], link=link, precision=precision) for link in Link]
    kernels = {
        kernel.name: kernel
        for number, config in enumerate(all_configs)
        for stage, kernel in all_kernels(config).items()
        if stage != "driver" or number < 3  # Drivers are many and alike.
    }
    for number, kernel in enumerate(kernels.values()):
        (tmp_path / f"{number}.obj").write_bytes(kernel.to_object(target))
    command = [require_program("llvm-nm"), "--undefined-only", "--just-symbol-name", *tmp_path.iterdir()]
    symbols = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    called = {symbol for symbol in symbols if not symbol.startswith(("treecomp_", "/"))} - {"_fltused"}
    listed = {name for names in WINDOWS_FUNCTIONS.values() for name in names}
    assert {"exp2", "log1pf", "__chkstk"} <= called <= listed


def test_windows_objects_lose_their_negative_addends():
    """On Windows, the corpus's models with categories then link for this target."""
    target = treecomp.Target.parse("x86-64-v2@windows")
    path = Path(__file__).parents[2] / "corpus/lgb-3.3.5-gamma-categorical/model.txt"
    (code,) = stored_of(treecomp.compile(path, target=target)).code
    content = code.objects["categorical"].content
    patched = mcjit.without_negative_addends(content)
    assert patched != content
    assert len(patched) == len(content)
    assert mcjit.without_negative_addends(patched) == patched
