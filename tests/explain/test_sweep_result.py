"""What follows from a sweep's scores, and its verdict."""

import numpy as np
import pandas as pd
import pytest

import gpuirf
from gpuirf import SweepResult, datasets, penalty_sweep
from tests.helpers import make_table

pytestmark = pytest.mark.filterwarnings("error")
PENALTIES = [0, 0.1, 1, 10, 100]


def made_up(gains):
    """A result without blocks, from the gains over the plain forest by (environment, penalty)."""
    rows = [("plain", 0.0, e, 0.5) for e in range(len(gains))]
    rows += [("stable", float(p), e, 0.5 + gain) for (e, p), gain in np.ndenumerate(gains)]
    scores = pd.DataFrame(rows, columns=["model", "penalty", "env", "score"])
    return SweepResult(scores.assign(repeat=0, fold=0, split="holdout"), "roc_auc")


def test_the_best_penalty_has_the_highest_mean_and_is_the_smallest_of_ties():
    assert made_up(np.array([[0.25, 0.125, 0.125], [-0.25, 0.125, 0.125]])).best_penalty == 1
    worse = made_up(np.tile([-0.2, -0.1], (20, 1)))
    assert (worse.best_penalty, worse.beats_plain) == (1, False)


def test_a_gain_needs_enough_evidence():
    assert made_up(np.full((12, 1), 0.01)).beats_plain is True
    assert made_up(np.full((1, 1), 0.4)).beats_plain is False
    assert made_up(np.zeros((12, 3))).beats_plain is False


def test_picking_among_unlike_forests_costs_more_than_among_copies():
    gains = np.random.default_rng(0).normal(size=(30, 100))
    gains = (gains - gains.mean(axis=0)) / gains.std(axis=0) / 100
    gains[:, 0] += 0.005  # 2.7 standard errors
    assert made_up(np.tile(gains[:, :1], 100)).beats_plain
    assert not made_up(gains).beats_plain


@pytest.mark.parametrize("classifies", [True, False])
def test_noise_rarely_beats_the_plain_forest(classifies):
    kind = (
        gpuirf.InvariantRandomForestClassifier
        if classifies
        else gpuirf.InvariantRandomForestRegressor
    )
    wins = ahead = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X, y, env = rng.normal(size=(1200, 4)), rng.normal(size=1200), np.arange(1200) % 3
        y = y > 0 if classifies else y
        forest, holdout = kind(4, max_depth=6, random_state=seed), (X[600:], y[600:], env[600:])
        result = penalty_sweep(
            forest, X[:600], y[:600], env=env[:600], penalties=PENALTIES, holdout=holdout
        )
        wins += result.beats_plain
        ahead += result.summary()["mean"].idxmax() > 0
    assert wins <= 1
    assert ahead >= 5


def hits(model, X, y):
    return np.mean(model.predict(X) == y)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss", hits])
def test_the_synthetic_task_beats_the_plain_forest(scoring):
    (X, y, env), holdout = datasets.make_classification_task(1500, 5, random_state=0)
    forest = gpuirf.StableForestClassifier(6, max_depth=4, random_state=0)
    result = penalty_sweep(forest, X, y, env=env, penalties=[1], holdout=holdout, scoring=scoring)
    assert result.beats_plain


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_both_backends_score_the_blocks_and_the_constant_alike(scoring, cuda):
    X, y, env = make_table(n_rows=90, n_classes=0)
    on_cpu, on_gpu = (
        penalty_sweep(
            gpuirf.InvariantRandomForestRegressor(2, max_depth=2, random_state=0, backend=name),
            X,
            y,
            env=env,
            penalties=[1],
            cv=[(np.arange(60), np.arange(90))],
            scoring=scoring,
        ).block_scores
        for name in ("cpu", "cuda")
    )
    assert set(on_cpu["model"]) == {"plain", "invariant", "constant"}
    pd.testing.assert_frame_equal(on_gpu, on_cpu, check_exact=True)


def test_blocks_keep_their_rows_through_the_folds():
    rng, seen = np.random.default_rng(0), []
    X, y, env = np.arange(120.0)[:, None], rng.normal(size=120), np.arange(120) % 2

    def note(model, X, y):
        seen.extend([frozenset(X[:, 0])] * (len(X) < 20))
        return 0.0

    tested, forest = np.arange(120), gpuirf.InvariantRandomForestRegressor(1, max_depth=1)
    cv = [(tested, tested), (tested, tested[::-1])]
    result = penalty_sweep(forest, X, y, env=env, penalties=[1], cv=cv, scoring=note)
    assert sorted(row for block in set(seen) for row in block) == tested.tolist()
    assert result.block_scores.groupby("model").size().tolist() == [12, 12, 12]


def test_a_scorer_that_needs_whole_environments_and_a_real_fit_is_judged_by_environment():
    X, y, env = make_table(n_rows=600, n_envs=10)

    def fussy(model, X, y):
        assert len(X) == 60
        return model.oob_score_ + model.invariance_penalty

    forest = gpuirf.InvariantRandomForestClassifier(30, max_depth=1, oob_score=True, random_state=0)
    result = penalty_sweep(forest, X, y, env=env, penalties=[1], holdout=(X, y, env), scoring=fussy)
    assert result.block_scores["score"].isna().all()
    assert result.beats_plain


@pytest.mark.parametrize(
    ("gains", "sentences"),
    [
        ([0.027, 0.029], ["gains 0.002 over penalty 0, which is more", "beats the plain forest"]),
        ([0.027, 0.02], ["No penalty adds anything", "beats the plain forest beyond"]),
        ([-0.2, -0.1], ["gains 0.100 over penalty 0", "No penalty beats the plain forest"]),
    ],
)
def test_the_verdict_credits_the_penalty_with_what_it_adds_over_penalty_0(gains, sentences):
    result = made_up(np.tile(gains, (12, 1)))
    assert result.penalty_gain == pytest.approx(max(gains) - gains[0])
    for words in (*sentences, "only for environments like those that were scored"):
        assert words in str(result)


def test_an_unsteady_gain_is_not_credited():
    result = made_up(np.c_[np.zeros(12), 0.002 + 0.05 * (-1) ** np.arange(12)])
    assert "gains 0.002 over penalty 0, which may be noise" in result.verdict()
    assert "not clearly better" in result.verdict()


def test_penalty_0_is_scored_though_it_is_not_swept():
    (X, y, env), holdout = datasets.make_classification_task(600, 5, random_state=0)
    forest = gpuirf.InvariantRandomForestClassifier(6, max_depth=4, random_state=0)
    without, whole = (
        penalty_sweep(forest, X, y, env=env, penalties=own, holdout=holdout)
        for own in ([0.01, 10], [0, 0.01, 10])
    )
    assert without.summary()["penalty"].tolist() == [0, 0.01, 10]
    assert without.penalty_gain == pytest.approx(np.ptp(whole.summary()["mean"][[1, 3]]))
    assert without.verdict() == whole.verdict()
    assert without.verdict().endswith("try larger ones too.")
