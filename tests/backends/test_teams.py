"""However threads share a booster's rounds, and however it counts, its bits are the same."""

import numpy as np
import pytest
from sklearn.base import clone

import gpuirf
from gpuirf._backends.cpu import boost, workspace
from gpuirf._backends.cpu.backend import CpuBackend
from tests.helpers import assert_same_forest, make_table


@pytest.fixture
def small_pieces(monkeypatch):
    """Threads then share nodes of a hundred rows, as they do those of ten thousand."""
    monkeypatch.setattr(workspace, "PIECE", 40)
    monkeypatch.setattr(boost, "_ROWS_PER_THREAD", 1)
    monkeypatch.setattr(boost, "_SCORES_PER_THREAD", 1)


def random_booster(seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    n_classes, n_features = pick(0, 0, 2, 3), pick(3, 9, 17, 30)
    X, y, env = make_table(rng, 5000, n_features, pick(2, 5, 90), n_classes, pick(0, 0.1))
    X = X.round(1) if pick(False, True) else X  # with few codes, slots keep the environments apart
    kind = gpuirf.StableBoostingClassifier if n_classes else gpuirf.StableBoostingRegressor
    model = kind(
        6,
        trees_per_round=pick(1, 1, 2),
        invariance_penalty=pick(0, 1),
        env_intercepts=pick(False, False, True),
        max_instability=None,
        ordered=False,
        max_depth=pick(1, 3, 6, None),
        max_features=pick("sqrt", 0.5, None),
        min_samples_leaf=pick(1, 1, 7),
        backend="cpu",
        n_jobs=1,
        random_state=seed,
    )
    if pick(False, False, True):
        model.set_params(bootstrap=True, max_samples=pick(None, 0.6))
    if n_classes < 3 and pick(False, True):
        model.set_params(monotonic_cst=rng.integers(-1, 2, n_features).tolist())
    weight = pick(None, rng.lognormal(size=len(y)))
    return model, {"X": X, "y": y, "sample_weight": weight, "env": env}


@pytest.mark.parametrize("seed", range(24))
def test_threads_change_nothing(seed, small_pieces, monkeypatch):
    model, data = random_booster(seed)
    model.fit(**data)
    assert_same_forest(model, clone(model).set_params(n_jobs=2).fit(**data))
    monkeypatch.setattr(boost, "_LONG_ROUND", 0)
    assert_same_forest(model, clone(model).set_params(n_jobs=5).fit(**data))


@pytest.mark.parametrize("penalty", [0, 1])
@pytest.mark.parametrize("max_features", [3, None])
def test_a_second_thread_works_inside_one_tree(max_features, penalty, small_pieces, monkeypatch):
    """It is the system that decides when that thread runs, so there are many chances."""
    X, y, env = make_table(n_rows=20_000, n_features=16, n_classes=0, missing=0.1)
    model = gpuirf.StableBoostingRegressor(8, trees_per_round=1, invariance_penalty=penalty)
    model.set_params(max_features=max_features, max_instability=None, env_intercepts=False)
    model.set_params(ordered=False, backend="cpu", random_state=0)
    teams, make_team = [], workspace.make_team
    monkeypatch.setattr(
        workspace, "make_team", lambda *a, **k: teams.append(make_team(*a, **k)) or teams[-1]
    )

    def took_part(max_depth):
        alone, shared = (
            clone(model).set_params(max_depth=max_depth, n_jobs=n_jobs).fit(X, y, env=env)
            for n_jobs in (1, 2)
        )
        assert_same_forest(alone, shared)
        second = teams.pop()[1][1]
        teams.clear()
        # A stump has no subtree to take, only pieces of its root.
        return second.state["block"]["width"][0] > 0 if max_depth == 1 else second.sample.any()

    assert any(took_part(1) for _ in range(300))
    assert any(took_part(6) for _ in range(300))


@pytest.mark.parametrize("seed", range(16))
def test_subtraction_and_overflow_change_nothing(seed, small_pieces, monkeypatch):
    model, data = random_booster(seed)
    model.set_params(max_features=None).fit(**data)
    monkeypatch.setattr(workspace, "_SLOT_BYTES", 0)
    monkeypatch.setattr(workspace, "FIRST_OUTPUT_BYTES", 100)
    assert_same_forest(model, clone(model).set_params(n_jobs=1 + seed % 2).fit(**data))


@pytest.mark.parametrize("seed", range(8))
def test_the_running_scores_are_those_of_the_finished_trees(seed, monkeypatch):
    """With no gap between the codes of a node, rows that were not drawn go the same way too."""
    model, data = random_booster(seed)
    data["X"] = np.where(np.isnan(data["X"]), np.nan, data["X"] > 0)
    seen, start, trees = [], CpuBackend.start_boosting, boost.CpuBooster.trees
    monkeypatch.setattr(
        CpuBackend,
        "start_boosting",
        lambda self, table, *rest: seen.append(table) or start(self, table, *rest),
    )
    monkeypatch.setattr(
        boost.CpuBooster, "trees", lambda own: seen.append(own.scores()) or trees(own)
    )
    model.fit(**data)
    table, scores = seen[-2:]
    X = np.where(table.bins.codes == 255, np.nan, table.bins.codes)
    found = getattr(model, "decision_function", model.predict)(X).reshape(len(X), -1)
    np.testing.assert_allclose(model.base_score_ + scores.T, found, atol=1e-12)


def test_threads_totals_for_many_environments_take_no_more_room_than_the_scores(
    small_pieces, monkeypatch
):
    X, y, _ = make_table(n_rows=1200, n_classes=3)
    shares, close = [], boost.CpuBooster.close

    def note(own):
        shares.append(own._totals.nbytes / own._shared.scores.nbytes)
        close(own)

    monkeypatch.setattr(boost.CpuBooster, "close", note)
    model = gpuirf.StableBoostingClassifier(1, invariance_penalty=0, env_intercepts=False)
    model.set_params(max_instability=None, ordered=False, backend="cpu", n_jobs=8)
    model.fit(X, y, env=np.arange(1200) % 200)
    assert shares == [1]
