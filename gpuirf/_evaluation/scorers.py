"""Which score to use, and what to call it."""

from collections.abc import Sequence
from typing import Any

from sklearn.base import is_classifier
from sklearn.metrics import get_scorer, make_scorer, mean_pinball_loss, mean_tweedie_deviance

from gpuirf._data.vectors import encode_classes
from gpuirf._estimators.model import BaseModel
from gpuirf._types import Array

from .separate import parts_of

AUC, ACCURACY, MSE = "roc_auc", "accuracy", "neg_mean_squared_error"


def choose_scoring(scoring: Any, estimators: Sequence[Any], y: Array) -> Any:
    """`scoring` once checked or, for None, the default for these estimators."""
    if scoring is None:
        if not is_classifier(estimators[0]):
            return _scoring_for_losses([parts_of(estimator) for estimator in estimators])
        return AUC if len(encode_classes(y)[0]) == 2 else ACCURACY
    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(
            f"scoring={scoring!r} is not valid. Pass one scikit-learn scorer's name, or one "
            "function of (estimator, X, y)."
        )
    get_scorer(scoring)
    return scoring


def _scoring_for_losses(estimators: list[list[Any]]) -> Any:
    """The score that our boosters among the estimators' parts are trained for, if they agree."""
    ours = [part for parts in estimators for part in parts if isinstance(part, BaseModel)]
    losses = {_loss_of(model) for model in ours} - {("squared_error", None)}
    if len(losses) > 1 and any(name == "quantile" for name, _ in losses):
        raise ValueError(
            "The models predict different quantiles, or are trained on different losses, so no "
            "default score suits them all. Pass scoring, such as make_scorer(mean_pinball_loss, "
            "alpha=0.9, greater_is_better=False)."
        )
    if len(losses) != 1:
        return MSE
    [(loss, setting)] = losses
    if loss == "absolute_error":
        return "neg_mean_absolute_error"
    if loss == "quantile":
        return _error_scorer(mean_pinball_loss, alpha=setting)
    # A deviance needs predictions above 0, which other losses do not promise.
    if not all(any(_trains_on(loss, part) for part in parts) for parts in estimators):
        return MSE
    if loss == "tweedie":
        return _error_scorer(mean_tweedie_deviance, power=setting)
    return f"neg_mean_{loss}_deviance"


def _loss_of(model: BaseModel) -> tuple[str, float | None]:
    loss = getattr(model, "loss", "squared_error")
    setting = {"quantile": "quantile", "tweedie": "tweedie_power"}.get(loss)
    return loss, getattr(model, setting) if setting else None


def _trains_on(loss: str, estimator: Any) -> bool:
    return loss in (getattr(estimator, "loss", None), getattr(estimator, "objective", None))


def _error_scorer(metric: Any, **settings: Any) -> Any:
    scorer = make_scorer(metric, greater_is_better=False, **settings)
    scorer.__name__ = f"neg_{metric.__name__}"
    return scorer


def name_of_scoring(scoring: Any) -> str:
    return scoring if isinstance(scoring, str) else getattr(scoring, "__name__", "score")
