"""Damaged and edited model files. `pack` writes valid checksums, to reach the checks behind."""

import copy
import dataclasses
import io
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest

import gpuirf
from gpuirf._deploy import storage as _storage
from tests.fixtures.contents import FOLDER, table

from .files import (
    SAMPLE,
    X,
    assert_refused,
    assert_same_model,
    fit,
    npy,
    pack,
    unpack,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*drawn by every tree")


def load_or_none(path):
    try:
        return gpuirf.load(path)
    except ValueError as error:
        assert str(error).startswith(str(path))
        return None


def test_truncated_files(path):
    data = SAMPLE.read_bytes()
    for size in [*range(0, len(data), 37), len(data) - 1]:
        path.write_bytes(data[:size])
        assert_refused(path)


def test_a_flipped_bit_is_refused_or_harmless(path):
    data, original, rng = SAMPLE.read_bytes(), gpuirf.load(SAMPLE), np.random.default_rng(0)
    refused = 0
    for at in range(0, len(data), 11):
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << rng.integers(8)]) + data[at + 1 :])
        if (loaded := load_or_none(path)) is None:
            refused += 1
        else:
            assert_same_model(original, loaded)
    assert refused > 0.8 * len(data) / 11


def test_foreign_files(path):
    np.savez(stream := io.BytesIO(), x=X)
    for data in [b"x,y\n1,2\n", pickle.dumps(fit()), npy(X), stream.getvalue()]:
        path.write_bytes(data)
        assert_refused(path)
    for manifest in [[], {"version": 1}, {"format": "gpuirf model", "version": "1"}]:
        pack(path, manifest, {})
        assert_refused(path)


@pytest.mark.parametrize(
    ("name", "index", "value", "cause"),
    [
        ("start", 0, 1, "start does not rise"),
        ("start", 1, 0, "start does not rise"),
        ("start", 1, 1, "size does not match"),
        ("start", -1, 2**62, "shape"),
        ("left", 0, 0, "breadth-first"),
        ("left", 0, 2**31 - 1, "breadth-first"),
        ("left", 0, -2, "breadth-first"),
        ("left", 0, -1, "size does not match"),
        ("feature", 0, 4, "does not exist"),
        ("feature", 0, -1, "does not exist"),
        ("feature", -1, 0, "leaf holds a split"),
        ("threshold", 0, np.nan, "NaN"),
        ("weight", 0, 0, "not positive"),
        ("weight", -1, 1e6, "sum of its children"),
        ("value", 0, np.inf, "not finite"),
        ("value", 0, [2, -1, 0], "outside 0 to 1"),
        ("value", 0, 0.5, "add up to 1"),
    ],
)
def test_bad_nodes(name, index, value, cause, path):
    manifest, arrays = unpack()
    arrays[name][index] = value
    pack(path, manifest, arrays)
    assert_refused(path, cause)


def test_a_node_that_is_its_own_child(path):
    model = fit(n_estimators=1, max_depth=1)
    left = np.array([-1, 1, -1], np.int32)
    model._amend(forest=dataclasses.replace(model._forest, left=left))
    pack(path, *_storage._take_apart(model))
    assert_refused(path, "before its children")
    with pytest.raises(ValueError, match="before its children"):
        gpuirf.save(model, path)


@pytest.mark.parametrize("name", unpack()[1])
def test_arrays_that_are_absent_or_of_the_wrong_form(name, path):
    manifest, arrays = unpack()
    array = arrays.pop(name)
    pack(path, manifest, arrays)
    assert_refused(path, f"lacks.*{name}")
    forms = [array[..., :-1], array[None], array.astype(object), npy(array)[:-1], npy(array) + b"x"]
    forms.append(np.full(3, 2**31, "u4").view("U1") if name == "classes_" else array.astype("c8"))
    for form in forms:
        pack(path, manifest, arrays | {name: form})
        assert_refused(path)


@pytest.mark.parametrize(
    ("section", "key", "value", "cause"),
    [
        (None, "estimator", "SweepResult", "unknown estimator"),
        (None, "estimator", "TimeRobustForestClassifier", "unexpected keyword"),
        ("parameters", "n_jobs", 0, "n_jobs=0"),
        ("parameters", "class_weight", ["eval", "1"], "not a known kind"),
        ("attributes", "predict", 1, "should not hold.*predict"),
        ("attributes", "left", 1, "should not hold.*left"),
        ("attributes", "seed_", -1, "seed_"),
        ("attributes", "backend_", "tpu", "backend_"),
        ("attributes", "envs_", ["objects"], "envs_"),
        ("columns", "kinds", [], "no features"),
        ("columns", "kinds", ["number", "category", "date", "image"], "unknown kind"),
        ("columns", "names", ["x"], "do not match"),
        ("columns", "names", "abcd", "lists"),
        ("columns", "ordered", ["tuple", 0], "ordered feature"),
        ("columns", "with_gaps", ["tuple", 0], "with_gaps"),
        ("columns", "pools", ["dict", ["tuple", 1, ["tuple", 9, 0.5]]], "a pool"),
        ("columns", "rankings", ["tuple", ["tuple", 0, ["tuple", 0]]], "unordered categories"),
        ("columns", "rankings", ["tuple", ["tuple", 1, ["tuple", 0]]], "each category a rank"),
        ("columns", "categories", {}, "categorical features"),
        ("columns", "categories", {"1": [["a"]]}, "not text"),
    ],
)
def test_bad_manifests(section, key, value, cause, path):
    manifest, arrays = unpack()
    (manifest[section] if section else manifest)[key] = value
    pack(path, manifest, arrays)
    assert_refused(path, cause)


@pytest.mark.parametrize(
    ("sample", "name", "value", "cause"),
    [
        ("counts", "_link", "logistic", "the link 'logistic' is not one of"),
        ("booster", "_link", "identity", "the link 'identity' is not one of"),
        ("counts", "_link", None, "no value for.*_link"),
        ("counts", "ordered_", 1, "ordered_"),
        ("counts", "_nonnegative", "no", "_nonnegative"),
        ("counts", "n_estimators_", 2.0, "n_estimators_"),
        ("counts", "weights_", ["dict"], "should not hold.*weights_"),
        ("classifier", "_link", "softmax", "should not hold.*_link"),
        ("ensemble", "n_estimators_", 2, "should not hold.*n_estimators_"),
        ("ensemble", "weights_", ["list"], "weights_"),
        ("ensemble", "weights_", ["dict", ["tuple", 1, 1.0]], "weights_"),
        ("ensemble", "weights_", ["dict", ["tuple", "linear", ["float", "nan"]]], "weights_"),
        ("ensemble", "features_hedged_", np.zeros(3, bool), "features_hedged_ has the shape"),
        ("ensemble", "profile_percentiles", np.zeros((4, 100)), "percentiles has the shape"),
        ("ensemble", "profile_percentiles", -np.arange(404.0).reshape(4, -1), "do not rise"),
        ("ensemble", "profile_gaps", np.zeros(3), "profile_missing_run has the shape"),
        ("ensemble", "profile_missing", np.full(4, np.nan), "profile_missing is not 0 or more"),
    ],
)
def test_bad_attributes_of_format_3(sample, name, value, cause, path):
    manifest, arrays = unpack(FOLDER / "v3" / f"{sample}.gpuirf")
    (arrays if isinstance(value, np.ndarray) else manifest["attributes"])[name] = value
    pack(path, manifest, arrays)
    assert_refused(path, cause)


@pytest.mark.parametrize("name", ["_link", "weights_", "features_hedged_"])
def test_format_3_needs_what_it_added(name, path):
    manifest, arrays = unpack(FOLDER / "v3" / "ensemble.gpuirf")
    del (arrays if name in arrays else manifest["attributes"])[name]
    pack(path, manifest, arrays)
    assert_refused(path, f"lacks.*{name}")


def test_a_small_file_cannot_ask_for_much_memory(path):
    manifest, arrays = unpack()
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**8,)}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    files = []
    pack(path, manifest, arrays | {"score": stream.getvalue()})
    files.append(path.read_bytes())
    pack(path, manifest, arrays | {"score": np.zeros(10**6)}, zipfile.ZIP_DEFLATED)
    files.append(path.read_bytes())
    scalars = [["scalar", "V1", 10**8], ["scalar", "S1", 10**8], ["scalar", "99999999f8", 0]]
    for spelled in [*scalars, ["numbers", "U99999999", ["list", 1]]]:
        pack(path, manifest | {"attributes": manifest["attributes"] | {"envs_": spelled}}, arrays)
        files.append(path.read_bytes())
    data = bytearray(SAMPLE.read_bytes())
    sizes = data.index(b"PK\x01\x02") + 20  # of the first member, in the zip's directory
    data[sizes : sizes + 8] = 2 * (10**9).to_bytes(4, "little")
    for file in [*files, data]:
        path.write_bytes(file)
        tracemalloc.start()
        try:
            assert_refused(path)
            assert tracemalloc.get_traced_memory()[1] < 10**6
        finally:
            tracemalloc.stop()


def test_an_edited_file_is_refused_or_walks_to_its_own_leaves(path):
    frame, rng, original = table()[0], np.random.default_rng(0), unpack()
    accepted = 0
    for _ in range(300):
        manifest, arrays = copy.deepcopy(original)
        for name in rng.choice(["start", "left", "feature", "threshold"], rng.integers(1, 3)):
            array = arrays[name]
            i, j = rng.integers(len(array), size=2)
            if rng.random() < 0.5:
                array[[i, j]] = array[[j, i]]
            else:
                array[i] += rng.integers(-2, 3)
        pack(path, manifest, arrays)
        if (model := load_or_none(path)) is not None:
            accepted += 1
            leaves = model.apply(frame)
            assert ((leaves >= 0) & (leaves < model.n_nodes_)).all()
            assert (model._forest.left[model._forest.start[:-1] + leaves] == -1).all()
    assert 20 < accepted < 280
