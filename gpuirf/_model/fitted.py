"""What a fit gives back to its estimator, and what a model file holds."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from gpuirf._types import Array

from .forest import Forest


class OutOfBag(NamedTuple):
    score: float
    values: Array  # class shares (rows, classes), or predictions (rows,)


class Selection(NamedTuple):
    """A stable model's verdict on each feature."""

    instability: Array
    kept: Array  # bool
    reasons: dict[str | int, str] | None = None  # for each dropped feature, by name or position


class Boosting(NamedTuple):
    """What makes a `Forest` of scalar leaves a sum of trees, and the settings that it came to.

    Each output owns an equal run of the trees. Its score is its base plus the sum of their leaves.
    """

    base_score: Array  # float64 (outputs,): one for regression or two classes, else one a class
    # These three are None in an ensemble, whose members each have their own.
    n_rounds: int | None
    penalty: float | None
    intercepts: bool | None
    # "identity", "log", "logistic" or "softmax": the score is this function of the prediction.
    link: str = "identity"
    ordered: bool = False  # whether it predicts for the period after the last
    weights: dict[str, float] | None = None  # of an ensemble's members


@dataclass(frozen=True)
class Fitted:
    forest: Forest
    backend: str
    seed: int
    envs: Array
    classes: Array | None
    selection: Selection | None = None
    out_of_bag: OutOfBag | None = None
    reading: dict[str, Any] | None = None
    boosting: Boosting | None = None
