"""Model files: what comes back, what is refused, and what earlier releases wrote."""

import copy
import dataclasses
import enum
import io
import json
import os
import pickle
import stat
import subprocess
import sys
import tracemalloc
import zipfile
from fractions import Fraction

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import gpuirf
from gpuirf._estimators.model import MIN_DEVICE_ROWS
from gpuirf._io import storage as _storage
from gpuirf._io.json_values import from_json, to_json
from tests.fixtures.contents import CONTAINERS, FOLDER, LABELS, READING, table
from tests.helpers import CLASSIFIERS, FORESTS, assert_same_forest, make_table, table_for

pytestmark = pytest.mark.filterwarnings("ignore:.*drawn by every tree")

X, Y, ENV = make_table(missing=0.1)
SAMPLE = FOLDER / "v1" / "classifier.gpuirf"
VERSIONS = range(1, _storage.VERSION + 1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def fit(X=X, y=Y, env=ENV, **parameters):
    defaults = {"n_estimators": 3, "max_depth": 3, "random_state": 0}
    return gpuirf.StableForestClassifier(**defaults | parameters).fit(X, y, env=env)


def reload(model, path):
    gpuirf.save(model, path)
    return gpuirf.load(path)


def assert_same_value(a, b):
    """Equal, and of the same types all the way down."""
    assert type(a) is type(b)
    if isinstance(a, np.ndarray):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if a.dtype != object:
            assert a.tobytes() == b.tobytes()
            return
    if isinstance(a, dict):
        a, b = list(a.items()), list(b.items())
    if isinstance(a, tuple | list | np.ndarray):
        for pair in zip(a, b, strict=True):
            assert_same_value(*pair)
    else:
        assert repr(a) == repr(b)
        assert getattr(a, "unit", None) == getattr(b, "unit", None)


def assert_same_model(a, b):
    assert type(a) is type(b)
    assert vars(a).keys() == vars(b).keys()
    assert_same_forest(a, b)
    assert a._columns == b._columns
    for name in vars(a).keys() - {"_forest", "_columns"}:
        assert_same_value(getattr(a, name), getattr(b, name))


# What comes back.


@pytest.mark.filterwarnings("error:The model file differs")
@pytest.mark.parametrize("oob_score", [False, True])
@pytest.mark.parametrize("forest_class", FORESTS)
def test_the_model_comes_back_whole(forest_class, oob_score, path):
    frame, y = table()
    y = y > 7 if forest_class in CLASSIFIERS else y
    model = forest_class(4, oob_score=oob_score, env_column="month").fit(frame, y)
    loaded = reload(model, path)
    assert_same_model(model, loaded)
    np.testing.assert_array_equal(loaded.predict(frame), model.predict(frame), strict=True)
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(30))
def test_whatever_fit_grows_passes_the_checks(seed, path):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    forest_class = FORESTS[seed % len(FORESTS)]
    n_classes = pick(1, 2, 5) if forest_class in CLASSIFIERS else 0
    X, y, env = make_table(seed, pick(6, 150), pick(1, 5), pick(1, 3), n_classes, pick(0, 0.4))
    X[rng.random(X.shape) < 0.1] = pick(np.inf, -np.inf)
    weight = pick(None, 10 ** rng.uniform(-20, 20, len(y)), rng.random(len(y)))
    model = forest_class(3, max_depth=pick(1, 4, None), min_samples_env=pick(0, 1), random_state=0)
    if n_classes:
        model.set_params(class_weight=pick(None, "balanced", "balanced_subsample"))
    else:
        y = y * pick(1e-140, 1, 1e140)
    if "invariance_penalty" in model.get_params():
        model.set_params(invariance_penalty=pick(0, 1, 1e300))
    model.fit(X, y, weight, env=env)
    assert_same_model(model, reload(model, path))


def test_the_models_of_a_path_come_back(path):
    estimator = gpuirf.InvariantRandomForestClassifier(3, max_depth=4)
    for model in gpuirf.penalty_path(estimator, X, Y, env=ENV, penalties=np.array([0, 0.5])):
        assert_same_model(model, reload(model, path))


@pytest.mark.parametrize("kind", LABELS)
def test_environments_of_any_type(kind, path):
    model = fit(env=np.fromiter(LABELS[kind], object)[ENV % 2])
    assert_same_model(model, reload(model, path))


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f4", "U5", "S3", "M8[M]", "M8[ns]", "m8[h]"])
def test_environments_of_any_dtype(dtype, path):
    model = fit(env=ENV.astype(dtype))
    assert model.envs_.dtype == dtype
    assert_same_model(model, reload(model, path))


@pytest.mark.parametrize(
    "env",
    [
        pd.Series(pd.date_range("2024-03-30", periods=3, tz="America/New_York")[ENV]),
        pd.cut(pd.Series(ENV), 3),
        pd.Series(ENV, dtype="Int64"),
        pd.Series(ENV).astype("string"),
        ENV.astype("T"),
        pd.MultiIndex.from_arrays([ENV % 2, np.array(["a", "b", "c"])[ENV]]),
    ],
    ids=["zoned", "cut", "nullable", "string", "numpy string", "multi-index"],
)
def test_environments_in_other_containers(env, path):
    model = fit(env=env)
    assert_same_model(model, reload(model, path))


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f4", "U5", "O", "M8[D]"])
def test_classes_of_any_dtype_as_keys_of_class_weight(dtype, path):
    y = np.array(["no", "yes"], object)[Y] if dtype == "O" else Y.astype(dtype)
    low, high = np.unique(y).tolist()
    model = fit(y=y, class_weight={high: 2, low: 1.0})
    assert model.classes_.dtype == dtype
    assert_same_model(model, reload(model, path))


@pytest.mark.parametrize(
    "parameters",
    [
        {"max_features": 1, "max_samples": 1.0, "verbose": False},
        {"max_features": 1.0, "max_samples": 100, "max_depth": None, "n_jobs": None},
        {"max_depth": np.int16(2), "max_features": np.float32(0.7), "bootstrap": np.False_},
        {"invariance_penalty": Fraction(1, 3), "backend": np.str_("cpu")},
        {"monotonic_cst": [1, 0, 0, -1]},
        {"monotonic_cst": np.array([1, 0, 0, -1], np.int8)},
        {"random_state": 2**63 - 1, "class_weight": {np.int64(0): np.float64(2), True: 1}},
    ],
)
def test_parameters_keep_their_types(parameters, path):
    model = fit(**parameters)
    assert_same_model(model, reload(model, path))


@pytest.mark.parametrize("generator", [np.random.RandomState, np.random.default_rng])
def test_a_generator_is_saved_as_the_seed_it_gave(generator, path):
    model = fit(random_state=(given := generator(1)))
    with pytest.warns(UserWarning, match=f"random_state is saved as {model.seed_}") as caught:
        loaded = reload(model, path)
    assert caught[0].filename == __file__
    assert model.random_state is given
    assert_same_forest(model, loaded.fit(X, Y, env=ENV))


def test_a_scoring_function_is_saved_as_true(path):
    model = fit(oob_score=lambda y, predicted: 42)
    with pytest.warns(UserWarning, match="oob_score is saved as True"):
        loaded = reload(model, path)
    assert (loaded.oob_score, loaded.oob_score_) == (True, 42)


def test_foreign_attributes_are_left_out_with_a_warning(path):
    model = fit()
    model.note = "mine"
    with pytest.warns(UserWarning, match=r"leaves out the attributes \['note'\]") as caught:
        assert not hasattr(reload(model, path), "note")
    assert caught[0].filename == __file__


@pytest.mark.parametrize("forest_class", FORESTS)
def test_a_warm_start_continues(forest_class, path):
    X, y, env = table_for(forest_class)
    X = pd.DataFrame({"x": X[:, 0], "kind": pd.Categorical(X[:, 1])})
    model = forest_class(2, max_depth=4, warm_start=True).fit(X, y, env=env)
    model.set_params(n_estimators=5)
    continued = reload(model, path).fit(X, y, env=env)
    whole = forest_class(5, max_depth=4, random_state=model.seed_).fit(X, y, env=env)
    assert_same_forest(continued, whole)


@pytest.mark.parametrize("how", ["pickle", "joblib", "mmap"])
def test_pickle_and_joblib(how, path):
    model = fit(oob_score=True, warm_start=True)
    expected = model.predict_proba(X)
    if how == "pickle":
        loaded = pickle.loads(pickle.dumps(model))
    else:
        joblib.dump(model, path)
        loaded = joblib.load(path, mmap_mode="r" if how == "mmap" else None)
    assert isinstance(loaded._forest.value, np.memmap) == (how == "mmap")
    np.testing.assert_array_equal(loaded.predict_proba(X), expected)
    assert_same_model(model, reload(loaded, path.with_name("again")))
    loaded.set_params(n_estimators=4).fit(X, Y, env=ENV)
    assert_same_forest(loaded, fit(n_estimators=4))


def test_a_cuda_model_predicts_where_cupy_is_absent(tmp_path):
    model, rows = fit(), np.resize(X, (MIN_DEVICE_ROWS, X.shape[1]))
    np.savez(tmp_path / "data", rows=rows, expected=model.predict_proba(rows))
    model.backend = model.backend_ = "cuda"
    gpuirf.save(model, tmp_path / "model")
    joblib.dump(model, tmp_path / "pickled")
    code = """if True:
        import sys
        sys.modules["cupy"] = None
        import gpuirf, joblib, numpy
        data = numpy.load("data.npz")
        for model in gpuirf.load("model"), joblib.load("pickled"):
            assert model.backend == model.backend_ == "cuda"
            assert (model.predict_proba(data["rows"]) == data["expected"]).all()
    """
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=False).returncode == 0


def test_how_the_table_was_read_is_kept_until_the_next_fit(path):
    model = fit()
    model._reading = READING
    assert_same_model(model, reload(model, path))
    assert reload(model.fit(X, Y, env=ENV), path)._reading is None


# Writing.


def test_exactly_that_path_is_written_and_always_alike(tmp_path):
    gpuirf.save(fit(), str(tmp_path / "a"))
    gpuirf.save(gpuirf.load(tmp_path / "a"), tmp_path / ("b" * 255))
    first, second = sorted(tmp_path.iterdir())
    assert (first.name, second.name) == ("a", "b" * 255)
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
def test_permissions_and_links_behave_as_with_open(path):
    before = os.umask(0o027)
    try:
        gpuirf.save(fit(), path)
    finally:
        os.umask(before)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    path.chmod(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    gpuirf.save(fit(n_estimators=2), link)
    assert link.is_symlink()
    assert gpuirf.load(path).n_estimators == 2
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(error, path, monkeypatch):
    def fail(*arguments):
        raise error

    path.write_bytes(b"old")
    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(error):
        gpuirf.save(fit(), path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def test_paths_that_cannot_be_used(path):
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        gpuirf.save(fit(), path / "model")
    with pytest.raises(OSError, match="Name a file"):
        gpuirf.save(fit(), path.parent)
    with pytest.raises(FileNotFoundError):
        gpuirf.load(path)


def test_what_a_file_cannot_hold_is_refused(path):
    class Mine(gpuirf.StableForestClassifier):
        pass

    with pytest.raises(NotFittedError):
        gpuirf.save(gpuirf.StableForestClassifier(), path)
    with pytest.raises(TypeError, match="Expected a gpuirf forest"):
        gpuirf.save(make_pipeline(fit()), path)
    with pytest.raises(TypeError, match="subclass Mine"):
        gpuirf.save(Mine(2).fit(X, Y, env=ENV), path)
    with pytest.raises(ValueError, match="max_depth=0"):
        gpuirf.save(fit().set_params(max_depth=0), path)
    model = fit(env=np.array(list(enum.IntEnum("Site", "a b c")), object)[ENV])
    with pytest.raises(TypeError, match=r"envs_.*of type Site.*astype\(str\)"):
        gpuirf.save(model, path)
    assert not path.exists()
    model.envs_ = model.envs_.astype(str)
    assert_same_model(model, reload(model, path))


# Files of every version.


@pytest.mark.parametrize("version", VERSIONS)
def test_earlier_files_predict_as_they_did(version):
    folder, frame = FOLDER / f"v{version}", table()[0]
    expected = json.loads((folder / "predictions.json").read_text())
    classifier = gpuirf.load(folder / "classifier.gpuirf")
    regressor = gpuirf.load(folder / "regressor.gpuirf")
    assert classifier.predict_proba(frame).tolist() == expected["classifier"]
    assert regressor.predict(frame).tolist() == expected["regressor"]
    assert_same_value(classifier.classes_, np.array(["high", "low", "mid"]))
    assert_same_value(classifier.class_weight, {"high": 2, "low": 1.5})
    assert_same_value(regressor.invariance_penalty, np.float32(0.5))
    assert_same_value(regressor.envs_, frame["month"][:2].to_numpy())
    assert regressor.feature_names_in_.tolist() == ["x", "colour", "day", "wait"]
    assert regressor._reading == (None if version == 1 else READING)
    if version > 1:
        booster = gpuirf.load(folder / "booster.gpuirf")
        assert booster.decision_function(frame).tolist() == expected["booster"]


@pytest.mark.parametrize("version", VERSIONS)
def test_the_spellings_of_labels_never_change(version):
    for kind, spelled in json.loads((FOLDER / f"v{version}" / "labels.json").read_text()).items():
        values = (LABELS | CONTAINERS)[kind]
        assert_same_value([from_json(label) for label in spelled], values)
        assert [to_json(label) for label in values] == spelled


def test_migrations_run_in_order(monkeypatch):
    def append(digit):
        def migrate(manifest, arrays):
            manifest["attributes"]["seed_"] = 10 * manifest["attributes"]["seed_"] + digit

        return migrate

    now = _storage.VERSION
    monkeypatch.setattr(_storage, "VERSION", now + 2)
    monkeypatch.setitem(_storage._MIGRATIONS, now, append(1))
    monkeypatch.setitem(_storage._MIGRATIONS, now + 1, append(2))
    assert gpuirf.load(SAMPLE).seed_ == 12


def test_a_parameter_that_the_file_lacks_takes_its_default(path):
    manifest, arrays = unpack()
    del manifest["parameters"]["max_depth"]
    pack(path, manifest, arrays)
    assert gpuirf.load(path).max_depth == gpuirf.StableForestClassifier().max_depth


def test_a_newer_file_asks_for_an_upgrade(path):
    manifest = {"format": "gpuirf model", "version": _storage.VERSION + 1, "written_by": "99.0"}
    pack(path, manifest, {"anything": b"at all"})
    with pytest.raises(ValueError, match=r"from gpuirf 99\.0.*Upgrade gpuirf"):
        gpuirf.load(path)


# Bad files. `pack` writes valid checksums, so that the checks behind them are reached.


def unpack():
    with np.load(SAMPLE, allow_pickle=False) as archive:
        members = dict(archive)
    return json.loads(members.pop("model.json")), members


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def pack(path, manifest, arrays, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("model.json", json.dumps(manifest))
        for name, array in arrays.items():
            archive.writestr(f"{name}.npy", array if isinstance(array, bytes) else npy(array))


def assert_refused(path, cause=""):
    with pytest.raises(ValueError, match=f"(?s)not a gpuirf model file.*{cause}"):
        gpuirf.load(path)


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
    model._forest = dataclasses.replace(model._forest, left=left)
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
        ("columns", "categories", {}, "categorical features"),
        ("columns", "categories", {"1": [["a"]]}, "not text"),
    ],
)
def test_bad_manifests(section, key, value, cause, path):
    manifest, arrays = unpack()
    (manifest[section] if section else manifest)[key] = value
    pack(path, manifest, arrays)
    assert_refused(path, cause)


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
