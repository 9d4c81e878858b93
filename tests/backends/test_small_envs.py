"""The grid and the sweep, for nodes with few rows of each environment, change no tree."""

import numpy as np
import pytest

import gpuirf
from gpuirf._backends.cpu import workspace
from tests.helpers import assert_same_forest, make_table

pytestmark = pytest.mark.filterwarnings("ignore::gpuirf.GpuirfWarning")


def random_table(rng, n_classes):
    n_envs = int(rng.choice([12, 60, 400, 1500]))
    X, y, _ = make_table(rng, 2000, 6, 2, n_classes, missing=rng.choice([0, 0.1]))
    X[:, 3] = X[:, 0]  # every score of these two ties
    X[:, 4] = np.round(X[:, 4])
    env = (n_envs * rng.random(len(y)) ** rng.choice([1, 3])).astype(int)
    X[:, 1] *= np.where(env % 3, 1, -1)
    weight = rng.lognormal(0, 4, len(y)) if not n_classes and rng.random() < 0.4 else None
    return {"X": X, "y": y, "env": env, "sample_weight": weight}


def assert_same_without_a_grid(fit, monkeypatch):
    models = fit()
    monkeypatch.setattr(workspace, "GRID_ROWS", 0)
    assert max(model.n_nodes_.max() for model in models) > 7
    for a, b in zip(models, fit(), strict=True):
        assert_same_forest(a, b)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
@pytest.mark.parametrize("kind", ["StableForest", "InvariantRandomForest"])
def test_forests(kind, task, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    table = random_table(rng, 2 if task == "Classifier" else 0)
    model = getattr(gpuirf, kind + task)(
        2, max_depth=7, max_features=4, min_samples_env=0, backend="cpu", random_state=seed
    )
    if kind == "StableForest":
        model.set_params(max_instability=None)
    penalties = [1e-4, 1e-2, 1.0] if seed % 2 else [1e-3 if kind != "StableForest" else 1.0]
    assert_same_without_a_grid(
        lambda: list(gpuirf.penalty_path(model, **table, penalties=penalties)), monkeypatch
    )


@pytest.mark.parametrize("seed", range(8))
def test_boosters(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    table = random_table(rng, 0)
    if seed % 2:  # a target of two values makes many sums equal
        table["y"] = 1.0 * (table["y"] > np.median(table["y"]))

    def fit():
        model = gpuirf.StableBoostingRegressor(
            4,
            max_depth=7,
            trees_per_round=1,
            invariance_penalty=[1, 0.05, 10][seed % 3],
            max_instability=None,
            env_intercepts=False,
            backend="cpu",
            random_state=seed,
        )
        return [model.fit(**table)]

    assert_same_without_a_grid(fit, monkeypatch)
