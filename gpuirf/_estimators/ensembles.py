"""The two ensembles."""

from typing import Any, Self

from tqdm import tqdm

from gpuirf._training.ensemble import Recipe, fit_ensemble
from gpuirf._training.screen import MAX_INSTABILITY
from gpuirf._training.selection import select_features
from gpuirf._warnings import warn

from .docstrings import documented
from .parameters import seed_from
from .sums import BaseSumClassifier, BaseSumRegressor, BaseTreeSum

_LONG_FIT = 3.0  # seconds


class BaseEnsemble(BaseTreeSum):
    """A few unlike models, whose weighted scores add up."""

    _name = "stable-ensemble"
    _may_be_auto = ("ordered", "verbose")
    _recipe = Recipe()
    max_bins = 255
    weights_: dict[str, float]

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, env: Any = None) -> Self:
        """Fit the members, and weigh them on held-out environments.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            NumPy, CuPy, SciPy, pandas or Polars. Missing values, text, categories and dates need
            no preparation.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Frequencies. Rows of weight 0 are dropped.
        env : array-like of shape (n_samples,), default=None
            Each row's environment, such as its site or its month. With fewer than two, the
            members are weighed on held-out rows instead, with a warning.

        Returns
        -------
        self
        """
        training, loss = self._prepare(X, y, sample_weight, env)
        if len(training.envs) == 1:
            warn(
                "The rows come from a single environment, so nothing guards against shift. "
                "Pass env= with two or more environments, or set env_column."
            )
        seed, automatic = seed_from(self.random_state), self.verbose == "auto"
        with tqdm(
            total=1.0,
            bar_format="Fitting the ensemble: {percentage:3.0f}%|{bar}| {elapsed}",
            disable=None if automatic else not self.verbose,
            delay=_LONG_FIT if automatic else 0,
            leave=not automatic,
        ) as bar:
            selection = select_features(training, MAX_INSTABILITY)
            total, weights = fit_ensemble(
                training,
                loss,
                self.monotonic_cst,
                seed,
                selection,
                self._recipe,
                lambda share: bar.update(min(share, 1 - bar.n)),
            )
            bar.update(1 - bar.n)
        return self._adopt_sum(training, loss, total, seed, selection, weights=weights)


@documented
class StableEnsembleClassifier(BaseSumClassifier, BaseEnsemble):
    """The classifier to start with. It needs no tuning.

    It fits an ordinary booster, a stable one, a linear model, and a booster that allows for each
    environment's level. They are weighed on held-out environments, and stored as one sum of trees.
    """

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
    ) -> None:
        self._keep(locals())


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
    ) -> None:
        self._keep(locals())

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.loss in ("absolute_error", "quantile"):
            raise ValueError(
                f"loss={self.loss!r} fits a quantile, and the ensemble's members are weighed to "
                f"fit a mean. Use StableBoostingRegressor(loss={self.loss!r})."
            )
