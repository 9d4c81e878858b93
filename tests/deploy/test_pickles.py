"""Pickle, joblib and skops: what release 0.1 wrote, and what names are stored now."""

import copy
import json
import pickle
import subprocess
import sys
from dataclasses import fields
from types import ModuleType

import joblib
import numpy as np
import pytest
import skops.io
from sklearn.base import clone

import gpuirf
from gpuirf import model_selection
from tests.fixtures.contents import FOLDER, table
from tests.fixtures.release import outputs

from .files import modules_named_in

pytestmark = pytest.mark.filterwarnings("ignore::gpuirf.GpuirfWarning")

RELEASE = FOLDER / "pickles-0.1.0"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())
FRAME, Y = table()
READERS = {
    "pickle": lambda: pickle.loads((RELEASE / "objects.pickle").read_bytes()),
    "joblib": lambda: joblib.load(RELEASE / "objects.joblib"),
    "mmap": lambda: joblib.load(RELEASE / "objects.joblib", mmap_mode="r"),
}


@pytest.fixture(autouse=True)
def old_functions(monkeypatch):
    """Beside its objects, the release's pickle lists these functions. No object refers to them."""
    homes = {
        "_backends": ["cuda_status"],
        "_export": ["to_shap", "to_treelite"],
        "_report": ["instability_report"],
        "_scoring": ["score_by_env"],
        "_storage": ["load", "save"],
        "_sweep": ["penalty_path", "penalty_sweep"],
    }
    for home, names in homes.items():
        module = sys.modules.get(f"gpuirf.{home}", ModuleType(home))
        monkeypatch.setitem(sys.modules, f"gpuirf.{home}", module)
        for name in names:
            monkeypatch.setattr(module, name, None, raising=False)


@pytest.fixture
def old():
    return {name: value for name, value in READERS["pickle"]().items() if name != "names"}


@pytest.mark.parametrize("reader", READERS)
def test_what_the_release_stored_gives_the_same_answers(reader):
    old = READERS[reader]()
    assert len(old["models"]) == 7
    for name, model in old["models"].items():
        assert outputs(model, FRAME) == EXPECTED[name]
    folds = old["splitter"].split(FRAME, Y, FRAME["month"])
    assert [test.tolist() for _, test in folds] == EXPECTED["folds"]
    assert old["sweep"].summary()["mean"].tolist() == pytest.approx(EXPECTED["sweep"], rel=1e-12)
    assert old["report"].features["instability"].to_dict() == EXPECTED["report"]


@pytest.mark.slow
def test_it_loads_in_a_process_that_has_not_imported_gpuirf():
    """The first name looked up is then a module that no longer exists."""
    code = "import pickle; print(pickle.loads(b'cgpuirf._sweep\\nSweepResult\\n.'))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "gpuirf.SweepResult" in done.stdout


def test_old_objects_are_whole(old, tmp_path):
    from matplotlib.figure import Figure

    search = old["models"].pop("search")
    for name, model in old["models"].items():
        assert clone(model).get_params() == model.get_params()
        gpuirf.save(model, tmp_path / name)
        assert outputs(gpuirf.load(tmp_path / name), FRAME) == EXPECTED[name]
        model.set_params(n_estimators=3, warm_start=True)
        assert len(model.fit(FRAME, Y > 7 if "Class" in name else Y).n_nodes_) == 3
    assert np.isfinite(search.score(FRAME, Y))
    assert clone(search).fit(FRAME, Y).best_params_["max_depth"] in (1, 2)
    assert old["unfitted"].fit(FRAME, Y).n_features_in_ == 4
    for result in old["sweep"], old["report"]:
        assert all(hasattr(result, field.name) for field in fields(result))
        assert result.plot(Figure().subplots()).has_data()


class Shallow(gpuirf.StableForestClassifier):
    def __init__(self, depth=2):
        super().__init__(max_depth=depth)
        self.depth = depth


def test_a_parameter_that_a_pickle_lacks_takes_its_default():
    search = model_selection.EnvGridSearchCV(None, {}, verbose=1)
    cases = [
        (gpuirf.StableForestRegressor(max_bins=3), "max_bins", 255),
        (Shallow(), "max_bins", 255),
        (search, "verbose", 0),
        (model_selection.EnvKFold(3), "n_splits", 5),
    ]
    for stored, name, default in cases:
        delattr(stored, name)
        assert getattr(pickle.loads(pickle.dumps(stored)), name) == default


def test_the_names_of_private_modules_are_not_stored_again(old):
    assert modules_named_in(old) == {
        "gpuirf",
        "gpuirf.datasets",
        "gpuirf.model_selection",
    }


def test_a_copy_shares_the_arrays_and_leaves_the_model_alone(old):
    model = old["models"]["StableForestRegressor"]
    forest = model._forest
    assert copy.copy(model)._forest.value is forest.value
    assert model._forest is forest


@pytest.mark.parametrize("search", [False, True])
def test_skops_needs_to_trust_only_the_public_classes(search):
    frame = FRAME.assign(month=FRAME["month"].astype(str))
    model = gpuirf.StableForestClassifier(3, env_column="month", random_state=0)
    trusted = ["gpuirf.StableForestClassifier"]
    if search:
        model = model_selection.EnvGridSearchCV(model, {"max_depth": [1, 2]}, cv=2)
        trusted.append("gpuirf.model_selection.EnvGridSearchCV")
    data = skops.io.dumps(model.fit(frame, Y > 7))
    asked = skops.io.get_untrusted_types(data=data)
    assert [name for name in asked if not name.startswith("sklearn.metrics.")] == trusted
    assert outputs(skops.io.loads(data, trusted=asked), frame) == outputs(model, frame)
