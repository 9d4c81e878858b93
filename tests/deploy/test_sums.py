"""Ensembles, and boosters of every loss, through the model file and pickle."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import gpuirf
from gpuirf._estimators.model import MODELS
from gpuirf._estimators.parameters import LOSSES
from gpuirf._model.kinds import KINDS
from tests.fixtures.release import outputs
from tests.helpers import make_table

from .files import assert_same_model, modules_named_in, reload

pytestmark = [
    pytest.mark.filterwarnings("ignore::gpuirf.GpuirfWarning"),
    pytest.mark.filterwarnings("error:The model file differs"),
]


def rows(seed, n_classes):
    X, y, env = make_table(seed, n_rows=160, n_envs=4, n_classes=n_classes, missing=0.1)
    frame = pd.DataFrame(X).add_prefix("x").astype({"x1": "category"})
    return frame, y if n_classes else np.exp(y / 2), env


def assert_comes_back(model, X, path):
    amended = copy.copy(model)._amend()
    for loaded in reload(model, path), pickle.loads(pickle.dumps(model)), amended:
        assert_same_model(model, loaded)
        assert outputs(loaded, X) == outputs(model, X)
    assert modules_named_in(model) == {"gpuirf"}


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_booster_of_any_loss(loss, ordered, path):
    X, y, env = rows(0, 0)
    model = gpuirf.StableBoostingRegressor(4, loss=loss, ordered=ordered, random_state=0)
    model.set_params(**{"quantile": 0.8} if loss == "quantile" else {}).fit(X, y, env=env)
    assert model._sum.link == ("log" if loss in ("poisson", "gamma", "tweedie") else "identity")
    assert model.ordered_ is ordered and not hasattr(model, "weights_")
    assert_comes_back(model, X, path)


@pytest.mark.parametrize(
    ("n_classes", "parameters", "spread"),
    [
        (0, {}, 0),
        (0, {"loss": "poisson", "ordered": True}, 0),
        (0, {"ordered": True, "monotonic_cst": {"x0": 1}}, 9),
        (1, {}, 0),
        (2, {"ordered": True, "class_weight": "balanced"}, 9),
        (3, {}, 1),
    ],
)
def test_an_ensemble(n_classes, parameters, spread, path):
    X, y, env = rows(n_classes, n_classes)
    weight = 10 ** np.random.default_rng(0).uniform(-spread, spread, len(y))
    model = MODELS["stable-ensemble", bool(n_classes)](random_state=0, **parameters)
    model.fit(X, y, weight, env=env)
    assert model.weights_ and not hasattr(model, "n_estimators_")
    assert_comes_back(model, X, path)


def test_hedged_features_come_back(path):
    X, y, env = rows(0, 2)
    model = gpuirf.StableForestClassifier(2).fit(X, y, env=env)
    hedged = np.array([False, True, False, True])
    model._amend(selection=model._fitted.selection._replace(hedged=hedged))
    assert reload(model, path).features_hedged_.tolist() == hedged.tolist()


def test_the_table_of_kinds_holds_the_public_estimators_and_no_subclass():
    class Mine(gpuirf.StableForestClassifier):
        def __init__(self):
            super().__init__()

    public = {getattr(gpuirf, name) for name in gpuirf.__all__}
    assert set(MODELS.values()) == {
        value for value in public if hasattr(value, "predict") and isinstance(value, type)
    }
    assert MODELS.keys() == {(name, classifies) for name in KINDS for classifies in (False, True)}
    assert Mine._kind is KINDS["stable"]
