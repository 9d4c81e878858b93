"""The two ensembles."""

from typing import Any

from gpuirf._training.ensemble import EnsembleSettings, Recipe
from gpuirf._training.screen import MAX_INSTABILITY
from gpuirf._training.training import Training

from .docstrings import documented
from .sums import BaseSumClassifier, BaseSumRegressor, BaseTreeSum


class BaseEnsemble(BaseTreeSum):
    """A few unlike models, whose weighted scores add up."""

    _name = "stable-ensemble"
    _may_be_auto = ("ordered", "verbose")
    _recipe = Recipe()
    max_bins = 255
    weights_: dict[str, float]

    def _settings(self, training: Training) -> EnsembleSettings:
        return EnsembleSettings(
            loss=self._loss(training),
            monotonic_cst=self.monotonic_cst,
            recipe=self._recipe,
            stable=True,
            max_instability=self.max_instability,
            gap=int(self.gap),
            verbose=self.verbose,
        )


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
        gap: int = 0,
        max_instability: float | None = MAX_INSTABILITY,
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
        gap: int = 0,
        max_instability: float | None = MAX_INSTABILITY,
    ) -> None:
        self._keep(locals())

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.loss in ("absolute_error", "quantile"):
            raise ValueError(
                f"loss={self.loss!r} fits a quantile, and the ensemble's members are weighed to "
                f"fit a mean. Use StableBoostingRegressor(loss={self.loss!r})."
            )
