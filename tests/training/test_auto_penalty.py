"""The invariant forests' default penalty."""

import numpy as np
from sklearn.metrics import roc_auc_score

from gpuirf import InvariantRandomForestClassifier, InvariantRandomForestRegressor, datasets
from tests.helpers import assert_same_forest, make_table, smooth


def test_it_is_the_forest_of_the_penalty_that_it_chose(backend):
    X, y, env = make_table(n_rows=240)
    auto = InvariantRandomForestClassifier(2, max_depth=3, random_state=0, backend=backend)
    given = InvariantRandomForestClassifier(2, max_depth=3, random_state=0, backend="cpu")
    given.set_params(invariance_penalty=auto.fit(X, y, env=env).invariance_penalty_)
    assert_same_forest(auto, given.fit(X, y, env=env))


def test_two_environments_keep_the_published_penalty():
    X, y, env = make_table(n_envs=2)
    assert InvariantRandomForestClassifier(1).fit(X, y, env=env).invariance_penalty_ == 1


def test_it_takes_a_penalty_where_a_column_is_spurious():
    rates = [0.05, 0.3, 0.1, 0.7]
    train, holdout = datasets.make_classification_task(1000, 5, flip_rates=rates, random_state=0)
    auto, plain = (
        InvariantRandomForestClassifier(20, invariance_penalty=p, random_state=0)
        .fit(*train[:2], env=train.env)
        .predict_proba(holdout.X)[:, 1]
        for p in ("auto", 0)
    )
    assert roc_auc_score(holdout.y, auto) > roc_auc_score(holdout.y, plain) + 0.05


def test_it_loses_nothing_where_environments_agree():
    model = InvariantRandomForestRegressor(20, random_state=0)
    model.fit(*smooth(2000), env=np.arange(2000) % 100)
    assert model.score(*smooth(1000, seed=1, noise=0)) > 0.95
