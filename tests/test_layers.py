"""The shape of the package: imports flow one way, and each library's rules stay in two places."""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

import pytest

import treecomp
from tests.support.processes import run_python
from treecomp.forest.conventions import CONVENTIONS

PACKAGE = Path(treecomp.__file__).parent

# For each folder, its modules and subfolders in order. Each imports only from those before it.
ORDERS = {
    "treecomp": (
        "errors process forest targets importers compiler artifact cache building inputs runtime portable "
        "calls model ensemble loading exporting datafiles __init__ sklearn ray cli __main__"
    ),
    "treecomp.inputs": (
        "content labels request rows names columns frame selection kinds shared_codes opening "
        "column_types __init__"
    ),
    "treecomp.ray": "methods cluster deployment planning predictor __init__",
    "treecomp.sklearn": (
        "finding finite tags stand_in columns wrappers catboost tree_models pipelines compiling __init__"
    ),
    "treecomp.compiler": (
        "llvm machine objects config tables model_tables interface plan table_view costs nodes tree_order "
        "masks lookups binning scores block row combinations walk sparse shap background driver threads "
        "ensemble python choose planner listing kernels __init__"
    ),
}
# The package's own `__getattr__` imports these, so that they need no import of their own.
ON_FIRST_USE = {("treecomp.__init__", "treecomp.ray"), ("treecomp.__init__", "treecomp.sklearn")}
# Helpers, and the tests that run on another CPU, on another system or platform, or inside a Ray cluster.
FOLDERS_OF_TESTS_ALONE = {"support", "emulated", "systems", "platforms", "ray/inside"}
HEAVY = {"cpuinfo", "filelock", "lightgbm", "llvmlite", "pandas", "platformdirs", "polars", "pyarrow"}
HEAVY |= {"ray", "rich", "scipy", "sklearn", "typer", "xgboost"}


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)


TREES = {module_name(path): ast.parse(path.read_text(encoding="utf-8")) for path in PACKAGE.rglob("*.py")}


def imports_of(module):
    """Imports inside functions count too. A folder is given as its `__init__`."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name(
                "." * node.level + (node.module or ""), module.rpartition(".")[0]
            )
            submodules = [f"{source}.{alias.name}" for alias in node.names]
            names = [name if {name, f"{name}.__init__"} & TREES.keys() else source for name in submodules]
        else:
            continue
        yield from (f"{name}.__init__" if f"{name}.__init__" in TREES else name for name in names)


IMPORTS = {module: set(imports_of(module)) for module in TREES}


def part_of(folder, module):
    """The module or subfolder of the folder that holds the module, or None."""
    return module.removeprefix(f"{folder}.").partition(".")[0] if module.startswith(f"{folder}.") else None


def reachable_from(module):
    found = set()
    pending = [module]
    while pending:
        new = IMPORTS.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


@pytest.mark.parametrize("folder", ORDERS)
def test_imports_flow_one_way(folder):
    order = ORDERS[folder].split()
    parts = {part_of(folder, module) for module in TREES} - {None}
    assert parts == set(order), "give each new module its place in ORDERS"
    backwards = [
        f"{module} imports {imported}"
        for module in TREES
        for imported in IMPORTS[module]
        if part_of(folder, module)
        and part_of(folder, imported)
        and order.index(part_of(folder, imported)) > order.index(part_of(folder, module))
        and (module, imported.removesuffix(".__init__")) not in ON_FIRST_USE
    ]
    assert not backwards


def test_no_folder_has_a_cycle_of_imports():
    """This covers the folders that have no stated order."""
    folders = {module.rpartition(".")[0] for module in TREES} - set(ORDERS)
    for folder in folders:
        needs = {}
        for module in TREES:
            if part := part_of(folder, module):
                needs.setdefault(part, set()).update(
                    {part_of(folder, each) for each in IMPORTS[module]} - {None, part}
                )
        graphlib.TopologicalSorter(needs).prepare()


def test_the_tests_have_the_folders_of_the_package():
    def folders(root, pattern):
        return {path.parent.relative_to(root).as_posix() for path in root.rglob(pattern)}

    package, tests = folders(PACKAGE, "__init__.py"), folders(Path(__file__).parent, "*.py")
    assert tests - package == FOLDERS_OF_TESTS_ALONE
    assert {folder for folder in package if "/" not in folder} <= tests


def test_planners_load_neither_emitters_nor_llvm():
    """So an artifact loads and runs without the IR builder."""
    planners = [module for module in TREES if re.search(r"^treecomp\.compiler\..*(plan\w*|tables)$", module)]
    assert len(planners) > 20
    for planner in planners:
        assert not [each for each in reachable_from(planner) if re.search(r"\.emit|^llvmlite", each)], planner


def test_the_llvm_layer_knows_nothing_of_trees():
    allowed = ("treecomp.compiler.llvm.", "treecomp.targets.")
    for module in TREES:
        if module.startswith("treecomp.compiler.llvm."):
            ours = [each for each in IMPORTS[module] if each.startswith("treecomp.")]
            assert all(each.startswith(allowed) for each in ours), module


def test_no_other_package_reaches_into_a_model():
    """`ray/` and `cli/` use `members_of`, and no private attribute of any object of ours."""
    reaches = [
        f"{module}: {ast.unparse(node)}"
        for module, tree in TREES.items()
        if part_of("treecomp", module) in ("ray", "cli", "datafiles", "exporting")
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and re.fullmatch(r"_[a-z]\w*", node.attr)
        if ast.unparse(node.value) not in ("self", "cls", "ray")
        and node.attr not in ("_asdict", "_replace", "_fields")
    ]
    assert not reaches


def comparisons_with_a_library(tree):
    """Each use of a library's name or title to choose what to do, with its line."""
    names = {*CONVENTIONS, *(conventions.title for conventions in CONVENTIONS.values())}

    def is_name(node):
        return isinstance(node, ast.Constant) and node.value in names

    for node in ast.walk(tree):
        if isinstance(node, ast.Compare | ast.MatchValue):
            chooses = any(map(is_name, ast.walk(node)))
        elif isinstance(node, ast.Dict):
            chooses = any(map(is_name, node.keys))
        elif isinstance(node, ast.Call):  # Such as `is_instance(booster, "xgboost", "Booster")`.
            chooses = any(map(is_name, node.args))
        else:
            chooses = False
        if chooses:
            yield f"line {node.lineno}: {ast.unparse(node)[:80]}"


@pytest.mark.parametrize(
    "code",
    [
        'a = schema.library == "xgboost"',
        'a = library in ("lightgbm", "other")',
        'a = {"LightGBM": 1}[title]',
        'a = library.startswith("xgboost")',
        'match library:\n case "lightgbm": pass',
    ],
)
def test_a_comparison_with_a_library_is_found(code):
    assert list(comparisons_with_a_library(ast.parse(code)))


def test_only_importers_and_conventions_tell_the_libraries_apart():
    found = [
        f"{module}, {comparison}"
        for module, tree in TREES.items()
        if not module.startswith(("treecomp.importers.", "treecomp.forest.conventions"))
        if module != "treecomp.__init__"  # Its "sklearn" is our own module.
        for comparison in comparisons_with_a_library(tree)
    ]
    assert not found, "add a field to Conventions, or to the library's entry in the importers"


def test_importing_the_package_loads_nothing_heavy():
    assert not HEAVY & set(run_python("import sys; from treecomp import *; print(*sys.modules)").split())
