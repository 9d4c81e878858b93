"""The six estimators. They differ in how a candidate split is scored, and in nothing else."""

from dataclasses import replace
from typing import Any

from gpuirf._backends.protocol import Criterion
from gpuirf._training.screen import MAX_INSTABILITY
from gpuirf._training.settings import TreeSettings, stable_multiplier

from .averages import BaseForest, BaseForestClassifier, BaseForestRegressor
from .docstrings import documented

# Every second tree of a stable forest is a plain one. That hedges against a next environment which
# resembles just one of the past ones, and the two kinds' errors partly cancel.
_PLAIN_EVERY = 2


class _Invariant(BaseForest):
    _name = "invariant"
    _may_be_auto = ("invariance_penalty",)

    def _criterion(self) -> Criterion:
        return Criterion.INVARIANT

    def _is_plain(self) -> bool:
        return self._tree_settings().penalty == 0 and self.min_samples_env == 0


class _TimeRobust(BaseForest):
    _name = "time-robust"
    env_criterion: str

    def _criterion(self) -> Criterion:
        return Criterion.WORST_ENV if self.env_criterion == "max" else Criterion.MEAN_ENV


class _Stable(BaseForest):
    _name = "stable"
    max_instability: float | None

    def _criterion(self) -> Criterion:
        return Criterion.STABLE

    def _tree_settings(self) -> TreeSettings:
        settings = super()._tree_settings()
        penalty = stable_multiplier(settings.penalty)
        return replace(settings, penalty=penalty, plain_every=_PLAIN_EVERY, resample_envs=True)


@documented
class InvariantRandomForestClassifier(_Invariant, BaseForestClassifier):
    """The Invariant Random Forest of Liao, Wu and Yan (2024), for classification.

    A split scores its Gini impurity, plus a penalty for shifting the classes' odds by different
    amounts in different environments. With ``invariance_penalty=0`` it is a
    plain random forest.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        invariance_penalty: float | str = "auto",
        max_depth: int | None = 10,
        max_features: int | float | str | None = "sqrt",
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_samples_env: int = 0,
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        max_bins: int = 255,
        bootstrap: bool = True,
        max_samples: int | float | None = None,
        oob_score: Any = False,
        warm_start: bool = False,
        class_weight: Any = None,
        env_column: str | int | None = None,
        backend: str = "auto",
        n_jobs: int | None = -1,
        random_state: Any = None,
        verbose: int = 0,
        monotonic_cst: Any = None,
        criterion: str = "gini",
    ) -> None:
        self._keep(locals())


@documented
class InvariantRandomForestRegressor(_Invariant, BaseForestRegressor):
    """The Invariant Random Forest of Liao, Wu and Yan (2024), for regression.

    A split scores its mean squared error, plus a penalty for shifting the mean by different amounts
    in different environments. With ``invariance_penalty=0`` it is a plain random
    forest.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        invariance_penalty: float | str = "auto",
        max_depth: int | None = 10,
        max_features: int | float | str | None = 1.0,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_samples_env: int = 0,
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        max_bins: int = 255,
        bootstrap: bool = True,
        max_samples: int | float | None = None,
        oob_score: Any = False,
        warm_start: bool = False,
        env_column: str | int | None = None,
        backend: str = "auto",
        n_jobs: int | None = -1,
        random_state: Any = None,
        verbose: int = 0,
        monotonic_cst: Any = None,
        criterion: str = "squared_error",
    ) -> None:
        self._keep(locals())


@documented
class TimeRobustForestClassifier(_TimeRobust, BaseForestClassifier):
    """The Time Robust Forest of Moneda and Mauá (2022), for classification.

    A split scores the worst, or the mean, of its Gini impurities inside each environment.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        env_criterion: str = "max",
        max_depth: int | None = 10,
        max_features: int | float | str | None = "sqrt",
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_samples_env: int = 1,
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        max_bins: int = 255,
        bootstrap: bool = True,
        max_samples: int | float | None = None,
        oob_score: Any = False,
        warm_start: bool = False,
        class_weight: Any = None,
        env_column: str | int | None = None,
        backend: str = "auto",
        n_jobs: int | None = -1,
        random_state: Any = None,
        verbose: int = 0,
        monotonic_cst: Any = None,
        criterion: str = "gini",
    ) -> None:
        self._keep(locals())


@documented
class TimeRobustForestRegressor(_TimeRobust, BaseForestRegressor):
    """The Time Robust Forest of Moneda and Mauá (2022), for regression.

    A split scores the worst, or the mean, of its mean squared errors inside each environment.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        env_criterion: str = "max",
        max_depth: int | None = 10,
        max_features: int | float | str | None = 1.0,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_samples_env: int = 1,
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        max_bins: int = 255,
        bootstrap: bool = True,
        max_samples: int | float | None = None,
        oob_score: Any = False,
        warm_start: bool = False,
        env_column: str | int | None = None,
        backend: str = "auto",
        n_jobs: int | None = -1,
        random_state: Any = None,
        verbose: int = 0,
        monotonic_cst: Any = None,
        criterion: str = "squared_error",
    ) -> None:
        self._keep(locals())


@documented
class StableForestClassifier(_Stable, BaseForestClassifier):
    """A forest for classes that avoids what differs between environments.

    It drops unstable features where held-out environments support that. In half of the trees, a
    split then earns only the gain that its odds ratio is likely to keep in a new environment.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        invariance_penalty: float = 1.0,
        max_instability: float | None = MAX_INSTABILITY,
        max_depth: int | None = 10,
        max_features: int | float | str | None = "sqrt",
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_samples_env: int = 0,
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        max_bins: int = 255,
        bootstrap: bool = True,
        max_samples: int | float | None = None,
        oob_score: Any = False,
        warm_start: bool = False,
        class_weight: Any = None,
        env_column: str | int | None = None,
        backend: str = "auto",
        n_jobs: int | None = -1,
        random_state: Any = None,
        verbose: int = 0,
        monotonic_cst: Any = None,
        criterion: str = "gini",
    ) -> None:
        self._keep(locals())


@documented
class StableForestRegressor(_Stable, BaseForestRegressor):
    """A forest for a quantity that avoids what differs between environments.

    It drops unstable features where held-out environments support that. In half of the trees, a
    split then earns only the gain that its effect is likely to keep in a new environment.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        invariance_penalty: float = 1.0,
        max_instability: float | None = MAX_INSTABILITY,
        max_depth: int | None = 10,
        max_features: int | float | str | None = 1.0,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        min_samples_env: int = 0,
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        max_bins: int = 255,
        bootstrap: bool = True,
        max_samples: int | float | None = None,
        oob_score: Any = False,
        warm_start: bool = False,
        env_column: str | int | None = None,
        backend: str = "auto",
        n_jobs: int | None = -1,
        random_state: Any = None,
        verbose: int = 0,
        monotonic_cst: Any = None,
        criterion: str = "squared_error",
    ) -> None:
        self._keep(locals())
