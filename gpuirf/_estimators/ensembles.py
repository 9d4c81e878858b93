"""The two ensembles."""

import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils.validation import check_is_fitted

from gpuirf._data.frames import as_table, split_env_column, with_site
from gpuirf._data.periods import as_environments
from gpuirf._data.values import spellings
from gpuirf._model.links import class_scores, inverse_link
from gpuirf._training.members import EnsembleSettings, Recipe
from gpuirf._training.screen import MAX_INSTABILITY
from gpuirf._training.training import Training
from gpuirf._types import Array, on_host
from gpuirf._warnings import GpuirfWarning

from .docstrings import documented
from .sums import BaseSumClassifier, BaseSumRegressor, BaseTreeSum


class BaseEnsemble(BaseTreeSum):
    """A few unlike models, whose weighted scores add up."""

    __metadata_request__predict: ClassVar = {"env": True}
    _name = "stable-ensemble"
    _may_be_auto = ("ordered", "verbose")
    _recipe = Recipe()
    max_bins = 255
    known_envs: bool
    align_envs: bool
    weights_: dict[str, float]

    def _settings(self, training: Training) -> EnsembleSettings:
        return EnsembleSettings(
            loss=self._loss(training),
            monotonic_cst=self.monotonic_cst,
            recipe=self._recipe,
            known_envs=bool(self.known_envs),
            align_envs=bool(self.align_envs),
            stable=True,
            max_instability=self.max_instability,
            gap=int(self.gap),
            verbose=self.verbose,
        )

    def _scores(self, X: Any, env: Any = None) -> Array:
        return self._by_site(X, env, BaseTreeSum._scores)

    def _by_site(self, X: Any, env: Any, answer: Callable[[Any, Any], Array]) -> Array:
        """`answer(model, X)`, from the model that knows the sites for the rows that lie in one."""
        found = answer(self, X)
        if known := self._known_rows(X, env):
            rows, part, table = known
            # The usual model has read these rows too, and said what there is to say of them.
            with warnings.catch_warnings(action="ignore", category=GpuirfWarning):
                found[rows] = answer(part, table)
        return found

    def _known_rows(self, X: Any, env: Any) -> tuple[Array, Any, pd.DataFrame] | None:
        """Which rows lie in training sites, the model that knows those, and its table of them."""
        if (known := self._fitted.known) is None:
            if env is not None and not self.known_envs:
                raise ValueError(
                    "env is given, but this model does not know its training environments apart. "
                    "Leave env out, or fit with known_envs=True."
                )
            return None
        X = as_table(X)
        if isinstance(X, pd.DataFrame) and self.env_column in X.columns:
            X, env = split_env_column(X, env, self.env_column)
        if env is None:
            return None
        sites = pd.Series(np.asarray(as_environments(env, X.shape[0])))
        codes, labels = pd.factorize(sites)
        listed = known.columns.known[self.n_features_in_]
        seen = [not listed.keys().isdisjoint(spellings(label)) for label in labels]
        if not len(rows := np.flatnonzero(np.array([*seen, False])[codes])):
            return None
        X = self._match_columns(X)
        X = X.iloc[rows] if isinstance(X, pd.DataFrame) else on_host(X[rows])
        return rows, self._part(known), with_site(X, self._columns.names, sites.iloc[rows])


@documented
class StableEnsembleClassifier(BaseSumClassifier, BaseEnsemble):
    """The classifier to start with. It needs no tuning.

    It fits an ordinary booster, a stable one, a linear model, and a booster that allows for each
    environment's level. They are weighed on held-out environments, and stored as one sum of trees.
    """

    __metadata_request__decision_function: ClassVar = {"env": True}
    __metadata_request__predict_proba: ClassVar = {"env": True}
    __metadata_request__predict_log_proba: ClassVar = {"env": True}

    def __init__(
        self,
        *,
        ordered: bool | str = "auto",
        class_weight: Any = None,
        monotonic_cst: Any = None,
        env_column: str | int | None = None,
        backend: str = "auto",
        n_jobs: int | None = -1,
        random_state: Any = None,
        verbose: int | str = "auto",
        gap: int = 0,
        max_instability: float | None = MAX_INSTABILITY,
        known_envs: bool = False,
        align_envs: bool = False,
    ) -> None:
        self._keep(locals())

    def decision_function(self, X: Any, *, env: Any = None) -> Array:
        """Return the log odds of the second class or, with more classes, a score for each."""
        scores = self._scores(X, env)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any, *, env: Any = None) -> Array:
        """Return the most probable class of each row. `env` is for a model with `known_envs`."""
        best = self.predict_proba(X, env=env).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any, *, env: Any = None) -> Array:
        """Return the probability of each class, in the order of `classes_`."""
        scores = self._scores(X, env)
        return inverse_link(self._sum.link, scores)

    def predict_log_proba(self, X: Any, *, env: Any = None) -> Array:
        """Return the logarithm of `predict_proba`."""
        scores = self._scores(X, env)
        return special.log_softmax(class_scores(self._sum.link, scores), axis=1)


@documented
class StableEnsembleRegressor(BaseSumRegressor, BaseEnsemble):
    """The regressor to start with. It needs no tuning.

    It fits an ordinary booster, a stable one, a linear model, and a booster that allows for each
    environment's level. They are weighed on held-out environments, and stored as one sum of trees.
    """

    def __init__(
        self,
        *,
        ordered: bool | str = "auto",
        loss: str = "squared_error",
        tweedie_power: float = 1.5,
        monotonic_cst: Any = None,
        env_column: str | int | None = None,
        backend: str = "auto",
        n_jobs: int | None = -1,
        random_state: Any = None,
        verbose: int | str = "auto",
        gap: int = 0,
        max_instability: float | None = MAX_INSTABILITY,
        known_envs: bool = False,
        align_envs: bool = False,
    ) -> None:
        self._keep(locals())

    def predict(self, X: Any, *, env: Any = None) -> Array:
        """Return each row's mean. `env` is for a model with `known_envs`."""
        return self._means(self._scores(X, env))

    def predict_quantiles(self, X: Any, quantiles: Any, *, env: Any = None) -> Array:
        """Return quantiles of each row's target, as they should hold in a new environment.

        They never cross, and are never below 0 if the training targets never were.
        `monotonic_cst` binds only the mean, as the errors' size may rise or fall.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        quantiles : list of float
            Levels between 0 and 1, such as ``[0.1, 0.9]`` for an 80% interval.
        env : array-like of shape (n_samples,), default=None
            With `known_envs`, rows of the training sites get the narrower ones that hold there.

        Returns
        -------
        ndarray of shape (n_samples, len(quantiles))
        """
        levels = self._check_levels(quantiles)

        def answer(model: Any, X: Any) -> Array:
            matrix = on_host(model._encode(X))
            scores = model._add_up(model._sum.base_score, model._forest, matrix)
            mean = inverse_link(model._sum.link, scores)[:, 0]
            return model._fitted.spread.quantiles(mean, model._error_sizes(matrix, mean), levels)

        return self._by_site(X, env, answer)

    def _check_levels(self, quantiles: Any) -> Array:
        check_is_fitted(self)
        levels = np.atleast_1d(quantiles)
        numbers = levels.ndim == 1 and len(levels) and levels.dtype.kind == "f"
        if not (numbers and ((levels > 0) & (levels < 1)).all()):
            raise ValueError(
                f"quantiles={quantiles!r} is not valid. Pass levels between 0 and 1, such as "
                "[0.1, 0.9]."
            )
        if self._fitted.spread is None:
            raise ValueError(
                "This model holds no record of its errors, as it comes from release 0.3 or from "
                "under 3 rows. Fit it again to get quantiles."
            )
        return levels

    def _error_sizes(self, matrix: Array, mean: Array) -> Array:
        spread = self._fitted.spread
        assert spread
        columns = np.column_stack([matrix[:, : self.n_features_in_], mean])
        return np.exp(self._add_up(spread.base, spread.forest, columns))[:, 0]

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.loss in ("absolute_error", "quantile"):
            raise ValueError(
                f"loss={self.loss!r} fits a quantile, and the ensemble's members are weighed to "
                f"fit a mean. Use StableBoostingRegressor(loss={self.loss!r})."
            )
