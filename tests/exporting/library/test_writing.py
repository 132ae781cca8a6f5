"""The files of a library, with and without a linker, from the command and from Python."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import treecomp
from tests.support.forests import RandomModel, Recipe, assert_same_bits
from tests.support.libraries import Library
from tests.support.requirements import posix_only, require_program
from treecomp.exporting.library import objects

MADE = RandomModel(Recipe(seed=0, leaves=8))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.json").write_bytes(MADE.xgboost_json())
    return tmp_path


def command(*arguments, **settings):
    line = [sys.executable, "-m", "treecomp", "export", *arguments, "--shared"]
    return subprocess.run(line, capture_output=True, text=True, env=os.environ | settings)


def check_scores(folder):
    library, rows = Library(folder), MADE.rows(100).astype("f8")
    wanted = treecomp.compile("model.json").predict(rows)
    assert_same_bits(library.score(library.predict, rows), wanted.astype("f8"))
    return library


@posix_only
def test_without_a_compiler_the_script_links_it_and_a_new_library_is_a_new_file(folder):
    require_program("cc")
    done = command("model.json", "-o", "my out", PATH="")
    assert done.returncode == 0 and "there is no C compiler here" in done.stderr
    assert (
        done.stderr.splitlines()[-1].strip() == (folder / "my out/link_model.sh").read_text().splitlines()[-1]
    )
    subprocess.run([folder / "my out/link_model.sh"], check=True)
    library = check_scores(folder / "my out")

    loaded = library.path.stat().st_ino
    with library.path.open("rb"):  # So that its number is not used again.
        assert "libmodel." in command("model.json", "-o", "my out").stdout
        assert library.path.stat().st_ino != loaded


@posix_only
def test_a_linker_that_fails_is_quoted_and_the_old_export_is_kept(folder, monkeypatch):
    compiler = require_program("cc")
    before = {file: file.read_bytes() for file in treecomp.export("model.json", "out", shared=True)}
    (folder / "model.json").write_bytes(RandomModel(Recipe(seed=1, leaves=8)).xgboost_json())
    monkeypatch.setenv("CC", f"{compiler} --no-such-option")
    with pytest.raises(treecomp.FileError, match=r"(?s)status 1.*--no-such-option.*set CC to nothing"):
        treecomp.export("model.json", "out", shared=True)
    assert {file: file.read_bytes() for file in Path("out").iterdir()} == before


@posix_only
def test_no_earlier_library_or_script_stays_beside_a_new_header(monkeypatch):
    compiler = require_program("cc")
    library = treecomp.export("model.json", "out", shared=True)[0]
    monkeypatch.setenv("CC", "")
    with pytest.warns(treecomp.TreecompWarning, match="earlier library there has been removed"):
        treecomp.export("model.json", "out", shared=True)
    assert not library.exists() and Path("out/link_model.sh").exists()
    monkeypatch.setenv("CC", compiler)
    treecomp.export("model.json", "out", shared=True)
    assert library.exists() and not Path("out/link_model.sh").exists()


@pytest.mark.parametrize("change", [lambda text: "mine = 1\n", lambda text: text + "mine = 1\n"])
def test_only_an_unchanged_module_is_replaced(folder, change):
    require_program("cc")
    module = Path("model.py")
    assert module in treecomp.export("model.json", ".", shared=True)
    module.write_bytes(module.read_bytes().replace(b"\n", b"\r\n"))
    assert module in treecomp.export("model.json", ".", shared=True)

    own_text = change(module.read_text())
    module.write_text(own_text)
    with pytest.warns(treecomp.TreecompWarning, match="model.py was not written, as treecomp did not write"):
        assert module not in treecomp.export("model.json", ".", shared=True)
    assert module.read_text() == own_text
    check_scores(folder)


@pytest.mark.parametrize("name", ["json", "class", "xgboost"])
def test_no_module_takes_a_name_that_python_needs(name, monkeypatch):
    monkeypatch.setenv("CC", "")
    with pytest.warns(treecomp.TreecompWarning) as warnings:
        treecomp.export("model.json", ".", name=name, shared=True)
    assert "another use for the name" in str(warnings[0].message) and not Path(f"{name}.py").exists()


@pytest.mark.parametrize("shared", [False, True])
def test_the_users_own_header_is_kept(folder, shared):
    Path("model.h").write_text("int mine;\n")
    with pytest.raises(treecomp.InputError, match=r"model\.h exists, and treecomp did not write it"):
        treecomp.export("model.json", ".", shared=shared)
    assert len(list(folder.iterdir())) == 2


def test_each_platform_gets_a_folder(folder, monkeypatch):
    monkeypatch.setenv("CC", "")
    with pytest.warns(treecomp.TreecompWarning, match="was not linked"):
        files = treecomp.export("model.json", "out", shared=True, target=["apple-m1", "x86-64@windows"])
    assert {file.absolute() for file in files} == set(folder.glob("out/*/*"))
    for platform, library, object_file, magic, script in [
        ("macos-aarch64", "libmodel.dylib", "libmodel_aarch64.o", b"\xcf\xfa\xed\xfe", "link_model.sh"),
        ("windows-x86-64", "model.dll", "libmodel_x86_64.obj", b"\x64\x86", "link_model.bat"),
    ]:
        own = folder / "out" / platform
        assert json.loads((own / "libmodel.json").read_text())["file"] == library
        assert (own / object_file).read_bytes().startswith(magic)
        assert f"-o {library} " in (own / script).read_text() and object_file in (own / script).read_text()


def test_without_shared_python_writes_what_the_command_does(folder):
    subprocess.run([sys.executable, "-m", "treecomp", "export", "model.json", "-o", "command"], check=True)
    files = treecomp.export(treecomp.compile("model.json"), "python")
    assert len(files) == 3
    assert {file.name: file.read_bytes() for file in files} == {
        file.name: file.read_bytes() for file in folder.glob("command/*")
    }


def test_a_library_too_large_to_link_is_refused(folder, monkeypatch):
    monkeypatch.setattr(objects, "MOST_BYTES", 1000)
    with pytest.raises(treecomp.UnsupportedModelError, match="fewer targets or fewer members"):
        treecomp.export("model.json", "out", shared=True)
    assert not list(folder.glob("out/*"))


@pytest.mark.parametrize(
    ("model", "out", "options", "fault"),
    [
        (np.zeros(3), "out", {}, "not a ndarray"),
        ("model.json", None, {}, "writes to a folder"),
        ("model.json", "model.json", {}, "must name a folder"),
        ("absent.txt", "out", {}, "absent.txt"),
        ("model.json", "out", {"name": "a-b"}, "no name in C"),
        ("model.json", "out", {"target": []}, "empty"),
        ("model.json", "out", {"category_columns": "city"}, "a list of names"),
        ("model.json", "out", {"category_columns": ["city"], "shared": False}, "Only a shared library"),
        ("libmodel.json", ".", {"name": "model"}, "would replace libmodel.json"),
    ],
)
def test_mistakes_are_refused_and_write_nothing(folder, model, out, options, fault):
    (folder / "libmodel.json").write_bytes(MADE.xgboost_json())
    with pytest.raises(treecomp.TreecompError, match=fault):
        treecomp.export(model, out, **{"shared": True} | options)
    assert len(list(folder.iterdir())) == 2
