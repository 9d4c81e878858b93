"""The two boosters."""

from typing import Any

from gpuirf._backends.protocol import Criterion
from gpuirf._model.limits import MAX_ROWS
from gpuirf._training.booster import BoosterSettings
from gpuirf._training.losses import Loss
from gpuirf._training.screen import MAX_INSTABILITY
from gpuirf._training.settings import BoostSettings, TreeSettings
from gpuirf._training.training import Training

from .docstrings import documented
from .sums import BaseSumClassifier, BaseSumRegressor, BaseTreeSum

_RULES = {"stable": Criterion.STABLE, "directional": Criterion.DIRECTIONAL}


class BaseBooster(BaseTreeSum):
    """Rounds of trees, each fitted to what the earlier ones missed."""

    _name = "stable-boosting"
    _may_be_auto = (
        "n_estimators",
        "invariance_penalty",
        "env_intercepts",
        "min_child_weight",
        "max_features",
        "ordered",
    )
    n_estimators: Any
    learning_rate: float
    trees_per_round: int
    invariance_penalty: Any
    env_intercepts: Any
    split_rule: str
    max_depth: int | None
    max_features: int | float | str | None
    min_child_weight: Any
    min_samples_leaf: int | float
    bootstrap: bool
    max_samples: int | float | None
    n_estimators_: int

    def _settings(self, training: Training) -> BoosterSettings:
        return BoosterSettings(
            boost=self._boost_settings(self._loss(training)),
            calibrate=getattr(self, "loss", None) == "quantile",
            stable=True,
            max_instability=self.max_instability,
            gap=int(self.gap),
            uses_envs=bool(self.invariance_penalty != 0 or self.max_instability),
            verbose=self.verbose,
        )

    def _boost_settings(self, loss: Loss) -> BoostSettings:
        max_features = self.max_features
        if isinstance(max_features, str) and max_features == "auto":
            # A direction that most environments share is rare, so every feature must be asked.
            usual = 0.3 if self._classifies else 0.5
            max_features = None if self.split_rule == "directional" else usual
        trees = TreeSettings(
            criterion=_RULES[self.split_rule],
            n_estimators=int(self.trees_per_round),
            penalty=0.0,
            max_depth=int(self.max_depth or MAX_ROWS),
            max_features=max_features,
            min_samples_leaf=self.min_samples_leaf,
            bootstrap=bool(self.bootstrap),
            max_samples=self.max_samples,
            monotonic_cst=self.monotonic_cst,
        )
        return BoostSettings(
            loss,
            trees,
            float(self.learning_rate),
            min_child_weight=_unless_auto(self.min_child_weight, float),
            n_rounds=_unless_auto(self.n_estimators, int),
            penalty=_unless_auto(self.invariance_penalty, float),
            intercepts=_unless_auto(self.env_intercepts, bool),
        )


@documented
class StableBoostingClassifier(BaseSumClassifier, BaseBooster):
    """Gradient boosting of the log loss, on what holds across environments.

    It has the stable forest's screen and split rule. With ``invariance_penalty=0,
    max_instability=None, ordered=False`` it is ordinary boosting.
    """

    def __init__(
        self,
        n_estimators: int | str = "auto",
        *,
        learning_rate: float = 0.2,
        trees_per_round: int = 2,
        invariance_penalty: float | str = "auto",
        env_intercepts: bool | str = "auto",
        split_rule: str = "stable",
        max_instability: float | None = MAX_INSTABILITY,
        max_depth: int | None = 6,
        max_features: int | float | str | None = "auto",
        min_child_weight: float | str = "auto",
        min_samples_leaf: int | float = 1,
        max_bins: int = 255,
        bootstrap: bool = False,
        max_samples: int | float | None = None,
        class_weight: Any = None,
        monotonic_cst: Any = None,
        env_column: str | int | None = None,
        backend: str = "auto",
        n_jobs: int | None = -1,
        random_state: Any = None,
        verbose: int = 0,
        ordered: bool | str = "auto",
        gap: int = 0,
    ) -> None:
        self._keep(locals())


@documented
class StableBoostingRegressor(BaseSumRegressor, BaseBooster):
    """Gradient boosting of a mean, a count or a quantile, on what holds across environments.

    It has the stable forest's screen and split rule. With ``invariance_penalty=0,
    max_instability=None, ordered=False`` it is ordinary boosting.
    """

    quantile: float | None

    def __init__(
        self,
        n_estimators: int | str = "auto",
        *,
        learning_rate: float = 0.2,
        trees_per_round: int = 2,
        invariance_penalty: float | str = "auto",
        env_intercepts: bool | str = "auto",
        split_rule: str = "stable",
        max_instability: float | None = MAX_INSTABILITY,
        max_depth: int | None = 6,
        max_features: int | float | str | None = "auto",
        min_child_weight: float | str = "auto",
        min_samples_leaf: int | float = 1,
        max_bins: int = 255,
        bootstrap: bool = False,
        max_samples: int | float | None = None,
        monotonic_cst: Any = None,
        env_column: str | int | None = None,
        backend: str = "auto",
        n_jobs: int | None = -1,
        random_state: Any = None,
        verbose: int = 0,
        ordered: bool | str = "auto",
        loss: str = "squared_error",
        quantile: float | None = None,
        tweedie_power: float = 1.5,
        gap: int = 0,
    ) -> None:
        self._keep(locals())

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.loss == "quantile" and self.quantile is None:
            raise ValueError('loss="quantile" needs its level. Pass quantile=, such as 0.9.')
        if self.loss != "quantile" and self.quantile is not None:
            raise ValueError(
                f"quantile={self.quantile} has no effect with loss={self.loss!r}. "
                'Pass loss="quantile", or leave it out.'
            )


def _unless_auto(value: Any, kind: type) -> Any:
    return None if isinstance(value, str) else kind(value)
