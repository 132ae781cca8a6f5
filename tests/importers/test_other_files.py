"""A packaged model, another library's model or a data file is named for what it is."""

import bz2
import gzip
import io
import json
import shutil
import struct
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.datasets import dump_svmlight_file

from tests.support.kinds import forest_of, trained, training_data, xgboost_document
from treecomp.errors import ModelError, UnsupportedModelError
from treecomp.importers.packages import refuse_packaged_folder


def folder_of(parent, names):
    for name in names:
        path = parent / "package" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("content")
    return parent / "package"


def archive_of(folder, archive_format):
    return Path(shutil.make_archive(folder.parent / "packed", archive_format, folder.parent, folder.name))


PACKAGES = {
    "_SUCCESS part-00000-c000.txt": r"Spark.*part-00000-c000\.txt",
    "metadata/_SUCCESS metadata/part-00000 complexParams/lightGBMBooster": "Spark ML.*saveNativeModel",
    "model.ini trees/t00_000.bin": "H2O MOJO.*original",
    "saved_model.pb variables/variables.index": "TensorFlow",
    "data_spec.pb header.pb": "YDF",
    "config.json model.weights.h5": "Keras",
}


@pytest.mark.parametrize("names", PACKAGES)
def test_a_package_as_a_folder_and_in_archives(names, tmp_path):
    folder = folder_of(tmp_path, names.split())
    for source in (folder, archive_of(folder, "zip"), archive_of(folder, "gztar")):
        with pytest.raises(UnsupportedModelError, match=PACKAGES[names]):
            forest_of(source)


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_an_mlflow_model_in_an_archive(archive_format, tmp_path):
    with pytest.raises(UnsupportedModelError, match=r"unpack it first.*MLflow.*Give the folder"):
        forest_of(archive_of(folder_of(tmp_path, ["MLmodel", "model.lgb"]), archive_format))


def test_a_folder_of_models_is_no_package(tmp_path):
    folder = folder_of(tmp_path, ["model.json", "part-1.txt", "metadata/notes.txt", "run/MLmodel"])
    refuse_packaged_folder(folder)
    with pytest.raises(ModelError, match="compile_many"):
        forest_of(folder)


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_lists_its_files(archive_format, tmp_path):
    archive = archive_of(folder_of(tmp_path, ["xgboost-model", "schema.json"]), archive_format)
    with pytest.raises(UnsupportedModelError, match=r"archive that holds .*xgboost-model.*Unpack"):
        forest_of(archive)


@pytest.mark.parametrize("archive_format", ["zip", "tar"])
def test_a_cut_archive(archive_format, tmp_path):
    archive = archive_of(folder_of(tmp_path, ["model.txt"]), archive_format)
    beginning = archive.read_bytes()[: 300 if archive_format == "tar" else 60]
    with pytest.raises(UnsupportedModelError, match=r"archive.*cannot be listed"):
        forest_of(beginning)


@pytest.mark.parametrize(
    ("names", "advice"),
    [("schema.json 1405.npy", r"skops\.io\.load"), ("net/data.pkl net/version net/data/0", "PyTorch")],
)
def test_formats_that_are_zip_archives(names, advice, tmp_path):
    archive = shutil.make_archive(tmp_path / "packed", "zip", folder_of(tmp_path, names.split()))
    with pytest.raises(UnsupportedModelError, match=advice):
        forest_of(archive)


@pytest.mark.parametrize(
    ("start", "advice"),
    [
        (b'{\n  "features_info":\n    {', "CatBoost"),
        (b'{\n  "ctr_data":\n    {', "CatBoost"),
        (b"\x08\x04\x12\x0bOnnxMLTools", "ONNX.*original"),
        (b"\x08\x0a\x3a\x03\x12\x01g", "ONNX"),
        (b"\x08\x01\x12\xa10\n\x0f\n\tfeature_0\x1a\x02", "Core ML"),
        (b'<?xml version="1.0"?>\n<PMML version="4.4">', "PMML.*original"),
        (struct.pack("<3i2b", 4, 4, 1, 2, 2), "Treelite.*original"),
        (b'{\n    "threshold_type": "float32",', "Treelite"),
        (b"\x89HDF\r\n\x1a\n", "HDF5.*Keras"),
        (b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch"),
        (struct.pack("<q", 64) + b'{"a":{"dtype":"F64"', "safetensors"),
        (gzip.compress(b"X\n\0\0\0\x03\0\x04"), r"R data.*lgb\.save"),
        (b"RDX3\nX\n\0\0\0\x03", r"R data.*xgb\.save"),
        (b"\xac\xed\0\x05sr", "Java.*saveNativeModel"),
        (b"\x7fELF\x02\x01", "compiled code"),
        (b'#include "gbdt.h"\n', "source code"),
        (b"artifact_path: model\nflavors:\n  lightgbm:\n", "MLmodel.*folder that holds it"),
        (b"7z\xbc\xaf\x27\x1c", "archive.*Unpack"),
        (bz2.compress(b"tree\n"), "compressed.*Unpack"),
        (gzip.compress(gzip.compress(b"tree\n")), "twice.*Unpack"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_libraries_files(start, advice):
    with pytest.raises(UnsupportedModelError, match=advice):
        forest_of(start)


@pytest.mark.parametrize(
    ("start", "advice"),
    [
        (b"# Training\ntask = train\nnum_leaves = 63\n", "configuration file.*save_model"),
        (b"\n<!DOCTYPE html>\n<html>", "web page.*raw file"),
        (b"outs:\n- md5: 0a1b\n", "dvc pull"),
        (b"a model, surely", "^model bytes: This is not a LightGBM, .* model"),
    ],
)
def test_other_text(start, advice):
    with pytest.raises(ModelError, match=advice):
        forest_of(start)


def test_lightgbm_text_inside_something_else():
    text = trained("lgb/regression").model_to_string()
    for wrapped in (json.dumps(text), f"My model\n{text}", text[20:]):
        with pytest.raises(ModelError, match="does not start with the line 'tree'"):
            forest_of(wrapped.encode())


WRITERS = {
    "such as CSV": lambda frame, path: frame.to_csv(path, sep=";"),
    "table of data": lambda frame, path: np.savetxt(path, frame),
    "Parquet": lambda frame, path: frame.to_parquet(path),
    "Arrow": lambda frame, path: frame.to_feather(path),
    "JSON Lines": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "JSON list": lambda frame, path: frame.to_json(path, orient="records"),
    "LIBSVM": lambda frame, path: dump_svmlight_file(frame, frame.a, str(path)),
    "binary Dataset": lambda frame, path: lightgbm.Dataset(frame, params={"verbose": -1}).save_binary(path),
    "binary DMatrix": lambda frame, path: xgboost.DMatrix(frame, nthread=1).save_binary(path),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_data_given_as_the_model(kind, tmp_path):
    WRITERS[kind](pd.DataFrame(training_data()[0][:, [0, 2]], columns=["a", "b"]), tmp_path / "data")
    with pytest.raises(ModelError, match=f"{kind}.*save_model"):
        forest_of(tmp_path / "data")


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_numpy_files(save):
    file = io.BytesIO()
    save(file, np.zeros(3))
    with pytest.raises(ModelError, match="NumPy array"):
        forest_of(file.getvalue())


def test_a_model_with_line_breaks_is_not_json_lines():
    document, _ = xgboost_document()
    assert (
        forest_of(json.dumps(document, separators=(",", ":\n"))).to_bytes() == forest_of(document).to_bytes()
    )
