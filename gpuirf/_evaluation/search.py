"""Choose an estimator's parameters by its worst environment."""

import copy
import time
from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.model_selection import ParameterGrid
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from gpuirf._estimators.model import BaseModel, check_model, is_ours
from gpuirf._estimators.parameters import seed_from
from gpuirf._model.limits import FEWEST_ROWS
from gpuirf._model.stored import Stored
from gpuirf._types import Array
from gpuirf._warnings import warn

from .cross_validation import cross_validate, fit_on
from .fitting import Candidate, env_column_of, ours_among
from .folds import Dataset, plan_folds
from .leaks import find_leak
from .metrics import choose_scoring, classes_of, scorer_for
from .scoring import drop_undefined, score_by_env


def _winner_has(name: str) -> Callable[[Any], bool]:
    return lambda search: hasattr(getattr(search, "best_estimator_", search.estimator), name)


class EnvGridSearchCV(Stored, MetaEstimatorMixin, BaseEstimator):
    """Search a grid for the parameters whose worst environment scores best.

    Each test fold is scored in each environment. A candidate's score in an environment is its mean
    over the folds, and its overall score is the lowest of those. Ties go to the next lowest, so an
    environment in which all candidates score alike does not decide. Forests of this package that
    differ only in `invariance_penalty`, `max_depth` and `n_estimators` are grown together. A
    warning names any column that gives the target away.

    Parameters
    ----------
    estimator : estimator or pipeline
        Any with the scikit-learn interface. Whatever takes `env` in its `fit` is given it.
    param_grid : dict or list of dicts
        As in scikit-learn's `GridSearchCV`.
    scoring : str, callable or None, default=None
        As in `score_by_env`.
    cv : int, splitter or iterable of folds, default=None
        As in `gpuirf.compare`: by default whole environments are held out, and periods only after
        earlier ones.
    refit : bool or callable, default=True
        Whether to fit the winner on all rows. A function picks the winner instead: it takes
        `cv_results_`, and returns an index.
    verbose : int, default=0
        Above 0, `fit` shows a progress bar.
    client : dask.distributed.Client, default=None
        Fit the candidates on its workers. The result is the same. A pickle does not keep it.

    Attributes
    ----------
    cv_results_ : dict
        For each candidate: `params`, ``param_<name>``, ``env_<label>_test_score``, their
        `mean_test_score` and `worst_test_score`, and `rank_test_score`; ``split<k>_test_score``,
        each fold's mean over its environments, and their `std_test_score`; and `mean_fit_time`,
        `std_fit_time`, `mean_score_time` and `std_score_time`. Forests that are scored as they grow
        together divide that time equally, as time to fit. An environment of under five rows counts
        like any other, but has no entry of its own.
    best_index_, best_params_, best_score_
        The winner, and its worst environment's score.
    best_estimator_ : estimator
        With `refit` only, as is `refit_time_`.
    scoring_ : str or callable
        The scoring that was used.
    n_splits_ : int

    Examples
    --------
    >>> from gpuirf import InvariantRandomForestClassifier, datasets
    >>> rates = [0.1, 0.3, 0.4]  # three environments
    >>> train, holdout = datasets.make_classification_task(500, flip_rates=rates, random_state=0)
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
        cv: Any = None,
        refit: bool | Callable[[dict[str, Any]], int] = True,
        verbose: int = 0,
        client: Any = None,
    ) -> None:
        self.estimator, self.param_grid, self.scoring = estimator, param_grid, scoring
        self.cv, self.refit, self.verbose, self.client = cv, refit, verbose, client

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, env: Any = None) -> Self:
        """Run the search. The arguments are a forest's; weights count in the scores too."""
        grid = list(ParameterGrid(self.param_grid))
        if not grid:
            raise ValueError("param_grid is empty. Pass a dict such as {'max_depth': [5, 10]}.")
        if not (callable(self.refit) or isinstance(self.refit, bool | np.bool_ | Integral)):
            raise ValueError(
                f"refit={self.refit!r} is not valid. Pass True, False or a function of cv_results_."
            )
        candidates = _make_candidates(self.estimator, grid)
        models, env_column = [c.estimator for c in candidates], env_column_of(self.estimator)
        data = Dataset.read(env_column, X, y, env, sample_weight, ours=all(map(is_ours, models)))
        scoring = choose_scoring(self.scoring, models, data.y[data.counted])
        folds = plan_folds(data, self.cv, models=ours_among(models))
        if len({v for own in grid for k, v in own.items() if k.endswith("invariance_penalty")}) > 1:
            folds.check_penalty_acts()

        scored = cross_validate(
            candidates, folds, scoring, client=self.client, progress=bool(self.verbose)
        )
        results = _tabulate(grid, *scored)
        highest = np.nanmax(results["mean_test_score"])
        if leak := find_leak(data, is_classifier(models[0]), scoring, highest, env_column):
            warn(leak)
        best = self.refit(results) if callable(self.refit) else results["rank_test_score"].argmin()
        if not isinstance(best, Integral) or not 0 <= int(best) < len(grid):
            raise ValueError(
                f"refit returned {best!r}. It must return a candidate's index, from 0 to "
                f"{len(grid) - 1}."
            )
        self.cv_results_, self.best_index_ = results, int(best)
        self.best_params_ = grid[self.best_index_]
        self.best_score_ = float(results["worst_test_score"][best])
        self.scoring_, self.n_splits_, self.multimetric_ = scoring, len(folds), False
        for name in ("best_estimator_", "refit_time_"):
            self.__dict__.pop(name, None)
        if self.refit:
            started = time.perf_counter()
            self.best_estimator_ = fit_on(self.client, candidates[self.best_index_], data)
            self.refit_time_ = time.perf_counter() - started
        return self

    def predict(self, X: Any) -> Array:
        """Predict with the refitted winner."""
        return self._winner().predict(X)

    @available_if(_winner_has("predict_proba"))
    def predict_proba(self, X: Any) -> Array:
        """Predict class probabilities with the refitted winner."""
        return self._winner().predict_proba(X)

    @available_if(_winner_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> Array:
        """Predict the logarithms of class probabilities with the refitted winner."""
        return self._winner().predict_log_proba(X)

    @available_if(_winner_has("decision_function"))
    def decision_function(self, X: Any) -> Array:
        """Call the refitted winner's `decision_function`."""
        return self._winner().decision_function(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, env: Any = None) -> float:
        """Return the winner's score in its worst environment or, with none given, on all rows."""
        winner = self._winner()
        if env is None and env_column_of(winner) not in getattr(X, "columns", ()):
            env = np.zeros(len(y))
        scores = score_by_env(
            winner, X, y, env=env, scoring=self.scoring_, sample_weight=sample_weight
        )
        return float(scores.min())

    @property
    def scorer_(self) -> Any:
        """`scoring_` as a function of (estimator, X, y)."""
        return scorer_for(self.scoring_, classes_of(self))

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

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"client": None}

    def __sklearn_clone__(self) -> Self:
        """A client cannot be copied, so the clone shares it."""
        return BaseEstimator.__sklearn_clone__(copy.copy(self)).set_params(client=self.client)

    def __sklearn_tags__(self) -> Any:
        return copy.deepcopy(get_tags(self.estimator))


def _make_candidates(estimator: Any, grid: list[dict[str, Any]]) -> list[Candidate]:
    """Our models get one seed between them, unless the grid has its own."""
    models = [clone(estimator).set_params(**clone(params, safe=False)) for params in grid]
    if not isinstance(estimator, BaseModel):
        return [Candidate(model) for model in models]
    for model in models:
        check_model(model)
    seed = seed_from(estimator.random_state)
    seeds = [seed_from(p["random_state"]) if "random_state" in p else seed for p in grid]
    return [Candidate(*pair) for pair in zip(models, seeds, strict=True)]


def _tabulate(grid: list[dict[str, Any]], scores: pd.DataFrame, seconds: Array) -> dict[str, Any]:
    """`cv_results_`."""
    results: dict[str, Any] = {}
    for name, taken in zip(("fit", "score"), np.moveaxis(seconds, 2, 0), strict=True):
        results |= {f"mean_{name}_time": taken.mean(axis=0), f"std_{name}_time": taken.std(axis=0)}
    for name in dict.fromkeys(name for params in grid for name in params):
        values = np.fromiter((params.get(name) for params in grid), object)
        results[f"param_{name}"] = np.ma.array(values, mask=[name not in params for params in grid])
    results["params"] = grid

    scores, everyone = drop_undefined(scores), range(len(grid))
    by_fold = scores.pivot_table("score", "candidate", "fold")
    by_fold = by_fold.reindex(index=everyone, columns=range(len(seconds)))
    by_env = scores.pivot_table("score", "candidate", "env").reindex(everyone)
    results |= {f"split{k}_test_score": values.to_numpy() for k, values in by_fold.items()}
    # A search is shared as a model is, so it names no environment of a few rows.
    n_rows = scores.pivot_table("n_rows", "candidate", "env", aggfunc="sum").max()
    named = by_env.loc[:, (n_rows >= FEWEST_ROWS).to_numpy()]
    results |= {f"env_{label}_test_score": values.to_numpy() for label, values in named.items()}
    worst_first = np.sort(by_env.fillna(-np.inf).to_numpy())
    standing = np.unique(-worst_first, axis=0, return_inverse=True)[1].ravel()
    return results | {
        "mean_test_score": by_env.mean(axis=1).to_numpy(),
        "std_test_score": by_fold.std(axis=1, ddof=0).to_numpy(),
        "worst_test_score": by_env.min(axis=1, skipna=False).to_numpy(),
        "rank_test_score": rankdata(standing, "min").astype(np.int32),
    }
