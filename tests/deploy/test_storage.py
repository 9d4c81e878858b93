"""Model files: what comes back, what cannot be saved, and what earlier releases wrote."""

import enum
import json
import os
import pickle
import stat
import subprocess
import sys
from fractions import Fraction

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import gpuirf
from gpuirf._deploy import storage as _storage
from gpuirf._deploy.json_values import from_json, to_json
from gpuirf._estimators.model import MIN_DEVICE_ROWS
from tests.fixtures.contents import CONTAINERS, FOLDER, LABELS, READING, table
from tests.helpers import CLASSIFIERS, FORESTS, assert_same_forest, make_table, table_for

from .files import (
    ENV,
    SAMPLE,
    X,
    Y,
    assert_same_model,
    assert_same_value,
    fit,
    pack,
    reload,
    unpack,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*drawn by every tree")

VERSIONS = range(1, _storage.VERSION + 1)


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
    weight = pick(None, rng.permutation(np.logspace(-20, 20, len(y))), rng.random(len(y)))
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
        gpuirf.save(model, path)
    assert caught[0].filename == __file__
    loaded = gpuirf.load(path)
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
        gpuirf.save(model, path)
    assert caught[0].filename == __file__
    assert not hasattr(gpuirf.load(path), "note")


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


@pytest.mark.slow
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
    model._amend(reading=READING)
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
        assert booster._sum.link == "softmax"
    assert classifier.features_hedged_.dtype == bool
    assert (classifier._profile is None) == (version < 3)
    if version > 2:
        counts, ensemble = (gpuirf.load(folder / f"{n}.gpuirf") for n in ("counts", "ensemble"))
        np.testing.assert_allclose(counts.predict(frame), expected["counts"], rtol=1e-14)
        assert ensemble.predict(frame).tolist() == expected["ensemble"]
        assert counts.ordered_ and sum(ensemble.weights_.values()) == pytest.approx(1)
        report = gpuirf.drift_report(counts, frame.assign(x=frame["x"] + 100))
        assert report["problem"].dropna().index.tolist() == ["x"]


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
