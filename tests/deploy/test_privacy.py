"""Nothing that is stored, exported or reported holds a rare label or one row's number."""

import pickle

import numpy as np
import pandas as pd
import pytest

import gpuirf
from gpuirf._training import profile
from gpuirf.model_selection import EnvGridSearchCV

pytestmark = pytest.mark.filterwarnings("ignore::gpuirf.GpuirfWarning")

N = 300
RNG = np.random.default_rng(0)
ILL = RNG.integers(2, size=N)
# Each secret label is in one to four rows.
SECRETS = np.array([f"secret{i}" for i in np.arange(200).repeat(RNG.integers(1, 5, 200))[:N]])
X = pd.DataFrame(
    {
        "patient": SECRETS,
        "doctor": np.where(np.arange(N) < 40, SECRETS, np.where(ILL, "surgeon", "family")),
        "typo": np.where(np.arange(N) == 7, "secret", np.where(np.arange(N) % 2, "a", "b")),
        "enum": pd.Categorical(np.where(np.arange(N) < 99, SECRETS, "nobody"), ordered=True),
        "marker": ILL + RNG.normal(size=N),
        "salary": RNG.lognormal(11, 0.5, N).round(2),
        "debt": np.where(np.arange(N) % 2, 0, RNG.integers(10**6, 10**9, N)),
    }
)
SITE = np.where(np.arange(N) < 4, "secret site", np.array(list("abc"))[np.arange(N) % 3])


def assert_discreet(stored):
    assert b"secret" not in stored and "secret".encode("utf-32-le") not in stored
    numbers = X[["marker", "salary", "debt"]].to_numpy(float).ravel()
    for number in numbers[numbers != 0].tolist():
        spelled = np.float64(number).tobytes(), repr(number).removesuffix(".0").encode()
        assert not any(form in stored for form in spelled), number


@pytest.mark.parametrize(
    "model",
    [
        gpuirf.StableEnsembleClassifier(random_state=0),
        gpuirf.StableBoostingRegressor(5, random_state=0),
        gpuirf.StableForestClassifier(5, random_state=0),
    ],
    ids=type,
)
def test_files_pickles_and_exports(model, path):
    model.fit(X, ILL, env=SITE)
    assert model.envs_.tolist() == ["a", "b", "c", None]
    for own in model, gpuirf.adapt(model, X, 1 - ILL):
        gpuirf.save(own, path)
        assert_discreet(path.read_bytes())
        assert_discreet(pickle.dumps(own))
        assert_discreet(gpuirf.to_onnx(own, raw=True).SerializeToString())
        assert_discreet(gpuirf.to_treelite(own).serialize_bytes())
        assert_discreet(pickle.dumps(gpuirf.to_shap(own)))
    assert b"surgeon" in path.read_bytes()


def test_a_fitted_search():
    forest = gpuirf.StableForestRegressor(2, random_state=0)
    search = EnvGridSearchCV(forest, {"max_depth": [1, 2]}, cv=2).fit(X, ILL, env=SITE)
    assert_discreet(pickle.dumps(search))
    assert "env_a_test_score" in search.cv_results_


def test_a_short_declared_scale_is_stored_alike_whatever_grades_the_rows_have():
    scales = (pd.Categorical([*own, *"B" * 20], [*"CBA"], ordered=True) for own in ("AA", "CC"))
    for scale in scales:
        model = gpuirf.StableForestRegressor(1).fit(pd.DataFrame({"grade": scale}), np.arange(22))
        assert model._columns.categories == {0: ("C", "B", "A")}


def test_reports(tmp_path):
    models = {"forest": gpuirf.StableForestClassifier(5, random_state=0)}
    result = gpuirf.compare(X, ILL, env=np.arange(N) % 3, models=models)
    result.to_html(tmp_path / "report.html")
    assert_discreet((tmp_path / "report.html").read_bytes())
    assert_discreet(pickle.dumps(result))
    model = models["forest"].fit(X, ILL, env=SITE)
    problems = gpuirf.drift_report(model, X.assign(salary=-1.0, marker=np.arange(N) + 99))
    assert problems["problem"].count() == 2
    assert_discreet(problems.to_csv().encode())


@pytest.mark.parametrize("seed", range(6))
def test_a_profile_brackets_the_rows_and_holds_none_of_their_values(seed):
    rng, n = np.random.default_rng(seed), [3, 30, 3000][seed % 3]
    columns = [rng.standard_cauchy(n), rng.lognormal(0, 4, n), 1e12 + rng.permutation(n)]
    values = np.column_stack(columns) * rng.choice([-1, 1], 3)
    model = gpuirf.StableForestRegressor(1, max_depth=1).fit(values, rng.random(n))
    percentiles = model._profile.percentiles
    assert not np.isin(percentiles, values).any()
    assert ((percentiles[:, 0] < values) & (values < percentiles[:, -1])).all()
    if n == 3000:
        below = (values[:, :, None] < percentiles).mean(axis=0)
        assert abs(below - np.linspace(0, 1, 101)).max() < 0.02


def test_a_column_that_no_tree_uses_keeps_only_its_common_labels_in_the_order_of_text():
    town = np.where(np.arange(900) < 50, np.arange(900) // 5 + 10, np.arange(900) % 3)
    X = pd.DataFrame({"x": np.arange(900) // 450, "town": [f"t{i}" for i in town]})
    y = 100.0 * X["x"] - town
    model = gpuirf.StableForestRegressor(2, max_depth=1, max_features=None, max_instability=None)
    model.fit(X, y, env=np.arange(900) // 3 % 2)
    assert list(model._columns.known[1]) == ["t0", "t1", "t2"]
    assert gpuirf.drift_report(model, X)["problem"].isna().all()
    assert "new labels" in gpuirf.drift_report(model, X.assign(town="t9")).loc["town", "problem"]
    # A warm start learns the column anew.
    model.set_params(warm_start=True, n_estimators=4, max_depth=5).fit(X, y)
    assert list(model._columns.known[1])[::12] == ["t19", "t0"]


def test_an_unused_column_that_the_sample_misses_keeps_no_label(monkeypatch, path):
    monkeypatch.setattr(profile, "_ROWS", (10, 10))
    X = pd.DataFrame({"x": np.arange(5000) % 2, "note": ["secret"] * 5 + [None] * 4995})
    gpuirf.save(gpuirf.StableForestRegressor(1, max_depth=1).fit(X, X["x"]), path)
    assert b"secret" not in path.read_bytes()
