"""An estimator's checked parameters, as the layers below it take them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpuirf._backends.protocol import Criterion

from .losses import Loss

AUTO = -1.0  # as an invariant forest's penalty: held-out environments are to choose it


@dataclass(frozen=True)
class DataSettings:
    """All that a training set depends on. Fits that agree here can share one."""

    classifies: bool
    env_column: str | int | None = None
    class_weight: Mapping[Any, float] | str | None = None
    max_bins: int = 255
    backend: str = "auto"
    n_jobs: int | None = -1
    relative_class_weight: bool = False  # scale it to keep the total weight, so only ratios count
    ordered: bool | str = False
    boosts: bool = False  # whether boosters will be grown on it
    resists_outliers: bool = False  # whether their loss does, so that far targets do no harm


@dataclass(frozen=True)
class TreeSettings:
    """How a forest grows. The fields are the estimators' parameters of the same names."""

    criterion: Criterion
    n_estimators: int
    penalty: float
    max_depth: int  # never None
    max_features: int | float | str | None
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_samples_env: int = 0
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    bootstrap: bool = True
    max_samples: int | float | None = None
    monotonic_cst: Any = None
    plain_every: int = 0  # no parameter: see `Rule`
    resample_envs: bool = False  # nor this: see `Plan`


@dataclass(frozen=True)
class BoostSettings:
    """How a booster grows. None stands for what is still to be chosen."""

    loss: Loss
    trees: TreeSettings  # one round's, for one output; its penalty is not read
    learning_rate: float
    min_child_weight: float | None
    n_rounds: int | None
    penalty: float | None
    intercepts: bool | None
    # So many of the last rounds go without the intercepts, and learn what the features say about
    # the environments' levels.
    level_rounds: int = 0
    # If the trees see the period: how many are usual ones. They predict as of the last of those.
    periods: int = 0

    def rounds_for(self, steps: float) -> int:
        """A step is a whole one of Newton's: 1 / `learning_rate` rounds."""
        return math.ceil(round(steps / self.learning_rate, 9))


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """What any kind of model says of its fit. Each kind has a subclass, beside its trainer."""

    stable: bool = False  # whether it judges its columns
    max_instability: float | None = None
    gap: int = 0  # periods that the inner folds leave out between training and validation
    uses_envs: bool = True  # if so, a fit on a single environment is warned of
    verbose: int | str = 0


def stable_multiplier(penalty: float) -> float:
    """What the stable disagreement is multiplied by, for an `invariance_penalty`.

    That is 19/20 of the gain that a split does not keep. So this ranks splits by gain +
    19 * penalty * kept gain, and no penalty makes a tree prefer to gain less.
    """
    return penalty and 20 / (19 + 1 / penalty)
