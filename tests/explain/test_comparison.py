"""The range to expect and the test of a lead hold with few environments, by simulation."""

import re

import numpy as np
import pandas as pd
import pytest

from gpuirf import Comparison
from gpuirf._explain.comparison import chance_of_lead, range_to_expect


def made_up(scores, names="abc", scoring="score"):
    """A result from scores by (environment, model)."""
    rows = [(names[m], 0, e, 100, score) for (e, m), score in np.ndenumerate(scores)]
    frame = pd.DataFrame(rows, columns=["model", "fold", "env", "n_rows", "score"])
    return Comparison(frame, scoring)


DRAWS = {
    "roc_auc": lambda rng, shape: rng.beta(17, 3, shape),
    "neg_mean_squared_error": lambda rng, shape: -rng.gamma(3, 100, shape),
    "r2": lambda rng, shape: 0.5 + 0.05 * rng.standard_t(4, shape),
}


@pytest.mark.parametrize("scoring", DRAWS)
@pytest.mark.parametrize("n_envs", [2, 4, 12])
def test_the_range_holds_nine_new_environments_in_ten(n_envs, scoring):
    covered = []
    for scores in DRAWS[scoring](np.random.default_rng(0), (400, n_envs + 50)):
        low, high = range_to_expect(scores[:n_envs], scoring)
        covered.append(np.mean((low <= scores[n_envs:]) & (scores[n_envs:] <= high)))
    assert 0.87 < np.mean(covered) < 0.93


def test_the_range_stays_within_what_the_score_can_be():
    assert range_to_expect(np.array([0.4, 0.99]), "roc_auc") == (0, 1)
    assert range_to_expect(np.array([-0.5, 0.9]), "r2")[1] == 1
    assert range_to_expect(np.array([-1.0, -90.0]), "neg_mean_squared_error")[1] < 0
    assert range_to_expect(np.array([0.0, -90.0]), "neg_mean_squared_error")[1] == 0
    assert np.isnan(range_to_expect(np.array([0.7]), "roc_auc")).all()


@pytest.mark.parametrize("n_envs", [3, 5, 12])
def test_equal_models_seldom_show_a_lead_though_environments_differ_in_size(n_envs):
    rng = np.random.default_rng(0)
    sizes = rng.integers(20, 500, (1000, n_envs))
    accuracies = rng.binomial(sizes, 0.8, (2, *sizes.shape)) / sizes
    errors = -rng.lognormal(size=sizes.shape) * rng.chisquare(sizes, (2, *sizes.shape)) / sizes
    for scoring, scores in ("accuracy", accuracies), ("neg_mean_squared_error", errors):
        found = [chance_of_lead(*pair, scoring) <= 0.05 for pair in zip(*scores, strict=True)]
        assert 0.025 < np.mean(found) < 0.065


def test_errors_of_unlike_sizes_are_compared_by_their_ratio():
    errors = np.array([[1, 2.1], [10, 19], [100, 205], [1000, 1975]])
    verdict = made_up(-errors, scoring="neg_mean_squared_error").verdict()
    assert "in typical miss (29% less), and that is beyond chance" in verdict


@pytest.mark.parametrize("names", [["a", "b"], ["baseline", "a", "b", "c"]])
def test_trying_more_equal_models_finds_no_more_leads(names):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(120, 4, 1)) + 0.01 * rng.normal(size=(120, 4, len(names)))
    assert sum(made_up(own, names).summary()["beyond_chance"].any() for own in scores) <= 9


def test_a_steady_lead_shows_however_much_the_environments_differ():
    rng = np.random.default_rng(0)
    scores = rng.uniform(0.5, 0.9, (6, 1)) + rng.normal([0, 0.02, -0.1], 0.003, (6, 3))
    summary = made_up(scores).summary()
    assert summary["model"].tolist() == ["b", "a", "c"]
    assert summary["rival"].tolist() == ["a", "b", "b"]
    assert summary["beyond_chance"].tolist() == [True, False, False]
    assert summary["wins"].tolist() == [6, 0, 0]
    assert summary["lead"][0] == pytest.approx((scores[:, 1] - scores[:, 0]).mean())


def test_a_winner_must_lead_every_other_model():
    scores = np.array([[0.8, 0.79, 0.5], [0.8, 0.791, 0.9], [0.8, 0.789, 0.7], [0.8, 0.79, 0.85]])
    assert not made_up(scores).summary()["beyond_chance"].any()
    assert made_up(scores[:, :2]).summary()["beyond_chance"][0]


@pytest.mark.parametrize(
    ("scores", "names", "words"),
    [
        ([[0.9, 0.5]], "ab", "cannot be tested.\nIt takes 3 .* there is one"),
        ([[0.9, 0.5], [0.91, 0.5]], "ab", "cannot be tested.\nIt takes 3 .* there are two"),
        (
            [[0.9, 0.85]] * 3,
            "ab",
            'leads "b" by 0.050 in AUC, but it may have come first by chance',
        ),
        ([[0.9, 0.85]] * 9, "ab", '"a" beats "b" by 0.050 in AUC, and that is beyond chance'),
        ([[0.9, 0.85]] * 9, ["baseline", "b"], "No model beats the baseline"),
        ([[0.9, 0.9]] * 4, "ab", "tie"),
        ([[0.9], [0.8]], "a", "only model"),
    ],
)
def test_the_verdict_claims_no_more_than_the_scores_show(scores, names, words):
    assert re.search(words, str(made_up(np.array(scores), names, "roc_auc")))
