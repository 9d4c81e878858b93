"""Choose a forest's parameters by its worst environment."""

import copy
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.model_selection import ParameterGrid
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from gpuirf._estimators.base import SHARED_AXES, check_forest, fit_together
from gpuirf._estimators.parameters import seed_from
from gpuirf._fit.settings import DataSettings
from gpuirf._model.stored import Stored
from gpuirf._types import Array

from .folds import Folds, Sample
from .scoring import EnvScorer, choose_scoring, drop_undefined, score_by_env


class EnvGridSearchCV(Stored, MetaEstimatorMixin, BaseEstimator):
    """Search a grid for the parameters whose worst environment scores best.

    Each test fold is scored in each environment. A candidate's score in an environment is its mean
    over the folds, and its overall score is the lowest of those. Ties go to the next lowest, so an
    environment in which all candidates score alike does not decide. Candidates that differ only in
    `invariance_penalty`, `max_depth` and `n_estimators` are grown together.

    Parameters
    ----------
    estimator : gpuirf forest
    param_grid : dict or list of dicts
        As in scikit-learn's `GridSearchCV`.
    scoring : str, callable or None, default=None
        As in `score_by_env`.
    cv : int, splitter or iterable of folds, default=5
        An int means `EnvKFold`. A splitter gets the environments as its groups, so
        `LeaveOneGroupOut` scores each one as a new environment.
    refit : bool, default=True
        Whether to fit the winner on all rows.
    verbose : int, default=0
        Above 0, `fit` shows a progress bar.

    Attributes
    ----------
    cv_results_ : dict
        For each candidate: `params`, ``param_<name>``, ``env_<label>_test_score``, their
        `mean_test_score` and `worst_test_score`, and `rank_test_score`.
    best_index_, best_params_, best_score_
        The winner, and its worst environment's score.
    best_estimator_ : estimator
        With `refit` only.
    scoring_ : str or callable
    n_splits_ : int

    Examples
    --------
    >>> from gpuirf import InvariantRandomForestClassifier, datasets
    >>> train, holdout = datasets.make_classification_task(500, random_state=0)
    >>> forest = InvariantRandomForestClassifier(10, random_state=0)
    >>> search = EnvGridSearchCV(forest, {"invariance_penalty": [0, 10], "max_depth": [2, 5]})
    >>> search.fit(train.X, train.y, env=train.env).predict(holdout.X).shape
    (500,)
    """

    __metadata_request__fit: ClassVar = {"env": True}
    __metadata_request__score: ClassVar = {"env": True}

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = None,
        cv: Any = 5,
        refit: bool = True,
        verbose: int = 0,
    ) -> None:
        self.estimator, self.param_grid, self.scoring = estimator, param_grid, scoring
        self.cv, self.refit, self.verbose = cv, refit, verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, env: Any = None) -> Self:
        """Run the search. The arguments are a forest's; weights count in the scores too."""
        check_forest(self.estimator)
        grid = list(ParameterGrid(self.param_grid))
        if not grid:
            raise ValueError("param_grid is empty. Pass a dict such as {'max_depth': [5, 10]}.")
        candidates = [clone(self.estimator).set_params(**params) for params in grid]
        for candidate in candidates:
            check_forest(candidate)
        sample = Sample.read(self.estimator.env_column, X, y, env, sample_weight)
        scoring = choose_scoring(self.scoring, self.estimator, sample.y[sample.counted])
        folds = sample.folds(self.cv)
        seed = seed_from(self.estimator.random_state)
        seeds = [seed_from(p["random_state"]) if "random_state" in p else seed for p in grid]

        scores = drop_undefined(self._score(candidates, seeds, folds, scoring))
        by_env = scores.pivot_table("score", "candidate", "env").reindex(range(len(grid)))
        worst = by_env.min(axis=1, skipna=False)
        self.cv_results_: dict[str, Any] = {"params": grid}
        for name, values in pd.DataFrame(grid, dtype=object).items():
            self.cv_results_[f"param_{name}"] = values.to_numpy()
        for label, values in by_env.items():
            self.cv_results_[f"env_{label}_test_score"] = values.to_numpy()
        worst_first = np.sort(by_env.fillna(-np.inf).to_numpy())
        standing = np.unique(-worst_first, axis=0, return_inverse=True)[1].ravel()
        rank = rankdata(standing, "min").astype(np.int32)
        self.cv_results_ |= {
            "mean_test_score": by_env.mean(axis=1).to_numpy(),
            "worst_test_score": worst.to_numpy(),
            "rank_test_score": rank,
        }
        best = self.best_index_ = int(rank.argmin())
        self.best_params_, self.best_score_ = grid[best], float(worst[best])
        self.scoring_, self.n_splits_ = scoring, folds.size
        self.__dict__.pop("best_estimator_", None)
        if self.refit:
            winner = candidates[best]
            [(_, self.best_estimator_)] = fit_together(
                [winner], sample.prepare(winner._data_settings()), seeds[best]
            )
        return self

    def _score(
        self, candidates: list[Any], seeds: list[int], folds: Folds, scoring: Any
    ) -> pd.DataFrame:
        params = [
            c.get_params() | {"random_state": s} for c, s in zip(candidates, seeds, strict=True)
        ]
        unshared = [name for name in params[0] if name not in SHARED_AXES]
        groups = [
            _agreeing(params, same_data, unshared)
            for same_data in _agreeing(
                params, range(len(params)), [f.name for f in fields(DataSettings)]
            )
        ]
        rows = []
        with tqdm(total=folds.size * len(params), unit="forest", disable=not self.verbose) as bar:
            for train, test in folds.pairs:
                scorer = EnvScorer(test, scoring)
                for same_data in groups:
                    training = train.prepare(candidates[same_data[0][0]]._data_settings())
                    for group in same_data:
                        forests = [candidates[i] for i in group]
                        for j, model in fit_together(forests, training, seeds[group[0]]):
                            scored = zip(scorer.envs, scorer(model), strict=True)
                            rows += [(group[j], label, score) for label, score in scored]
                            bar.update()
        return pd.DataFrame(rows, columns=["candidate", "env", "score"])

    def predict(self, X: Any) -> Array:
        """Predict with the refitted winner."""
        return self._winner().predict(X)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> Array:
        """Predict class probabilities with the refitted winner."""
        return self._winner().predict_proba(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, env: Any = None) -> float:
        """Return the winner's score in its worst environment or, with none given, on all rows."""
        winner = self._winner()
        if env is None and winner.env_column not in getattr(X, "columns", ()):
            env = np.zeros(len(y))
        scores = score_by_env(
            winner, X, y, env=env, scoring=self.scoring_, sample_weight=sample_weight
        )
        return float(scores.min())

    @property
    def classes_(self) -> Array:
        """The refitted winner's classes."""
        return self._winner().classes_

    @property
    def n_features_in_(self) -> int:
        """The refitted winner's number of features."""
        return self._winner().n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """The refitted winner's feature names."""
        return self._winner().feature_names_in_

    def _winner(self) -> Any:
        message = "This %(name)s has no best_estimator_. Call fit with refit=True first."
        check_is_fitted(self, "best_estimator_", msg=message)
        return self.best_estimator_

    def __sklearn_tags__(self) -> Any:
        return copy.deepcopy(get_tags(self.estimator))


def _agreeing(
    params: list[dict[str, Any]], indices: Sequence[int], names: Sequence[str]
) -> list[list[int]]:
    """Group `indices` by the values of some parameters. As text, 1 and 1.0 stay apart."""
    groups: dict[str, list[int]] = {}
    for i in indices:
        groups.setdefault(repr([params[i].get(name) for name in names]), []).append(i)
    return list(groups.values())
