"""Which score to use, and how to call it on the rows of one environment.

Those may lack one of a classifier's classes, or hold one that it never saw. scikit-learn's metrics
guess which class each column of probabilities is for, from the labels of the rows, and a user's own
scorer cannot be told otherwise. So the model gets a column for each class that it lacks, and the
rows get one of weight 0 for each class that they lack. The guess is then right.
"""

import inspect
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer, make_scorer
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from gpuirf._data.vectors import encode_classes
from gpuirf._types import Array

from .baseline import Baseline
from .fitting import ours_among, parts_of
from .folds import Dataset

AUC, ACCURACY, MSE, SPEARMAN = "roc_auc", "accuracy", "neg_mean_squared_error", "spearman"
# Means over classes of a score that an absent class does not have.
_MEANS_OVER_CLASSES = ("average_precision", "roc_auc_ov")
# Of two classes. scikit-learn gives every model 0 for rows with no positive one.
_NEED_POSITIVES = ("average_precision", "recall")
_RANKS = ("decision_function", "predict_proba")


def choose_scoring(scoring: Any, estimators: Sequence[Any], y: Any) -> Any:
    """`scoring` once checked or, for None, the default for these estimators."""
    if scoring is None:
        if not is_classifier(estimators[0]):
            return _scoring_for_losses(estimators)
        return AUC if len(encode_classes(y)[0]) == 2 else ACCURACY
    if scoring == SPEARMAN and is_classifier(estimators[0]):
        raise ValueError('scoring="spearman" is for regression. To rank classes, pass "roc_auc".')
    if not callable(scoring) and scoring not in scoring_names():
        raise ValueError(
            f'scoring={scoring!r} is not valid. Pass one scikit-learn scorer\'s name, "spearman", '
            "or one function of (estimator, X, y)."
        )
    return scoring


def scoring_names() -> list[str]:
    return [*metrics.get_scorer_names(), SPEARMAN]


def name_of_scoring(scoring: Any) -> str:
    return scoring if isinstance(scoring, str) else getattr(scoring, "__name__", "score")


def _scoring_for_losses(estimators: Sequence[Any]) -> Any:
    """The score that our boosters among the estimators' parts are trained for, if they agree."""
    losses = {_loss_of(model) for model in ours_among(estimators)} - {("squared_error", None)}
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
        return _error_scorer(metrics.mean_pinball_loss, alpha=setting)
    # A deviance needs predictions above 0, which other losses do not promise.
    if not all(any(_trains_on(loss, part) for part in parts_of(own)) for own in estimators):
        return MSE
    if loss == "tweedie":
        return _error_scorer(metrics.mean_tweedie_deviance, power=setting)
    return f"neg_mean_{loss}_deviance"


def _loss_of(model: Any) -> tuple[str, float | None]:
    loss = getattr(model, "loss", "squared_error")
    setting = {"quantile": "quantile", "tweedie": "tweedie_power"}.get(loss)
    return loss, getattr(model, setting) if setting else None


def _trains_on(loss: str, estimator: Any) -> bool:
    return loss in (getattr(estimator, "loss", None), getattr(estimator, "objective", None))


def _error_scorer(metric: Any, **settings: Any) -> Any:
    scorer = make_scorer(metric, greater_is_better=False, **settings)
    scorer.__name__ = f"neg_{metric.__name__}"
    return scorer


def _spearman(y: Array, predicted: Array, sample_weight: Array | None = None) -> float:
    """The correlation of the ranks. A constant prediction scores 0, and a constant y nothing."""
    weight = np.ones(len(y)) if sample_weight is None else sample_weight
    if not (np.ptp(y) and np.ptp(predicted)):
        return 0.0 if np.ptp(y) else np.nan
    ranks = []
    for values in y, predicted:
        index = np.unique(values, return_inverse=True)[1]
        tied = np.bincount(index, weight)
        ranks.append((tied.cumsum() - tied / 2)[index])
    covariance = np.cov(ranks, aweights=weight, bias=True)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


def classes_of(model: Any) -> Array | None:
    """None for a regressor, even if it has an empty `classes_`, as CatBoost's does."""
    classes = np.asarray(getattr(model, "classes_", None))
    return classes if classes.ndim == 1 and len(classes) else None


def _positive(classes: Array) -> Any:
    return 1 if 1 in classes.tolist() else classes[1]


def scorer_for(scoring: Any, classes: Array | None) -> Any:
    """A function of (model, X, y). Of two classes, the second is positive where neither is 1."""
    if scoring == SPEARMAN:
        return make_scorer(_spearman)
    if classes is not None and len(classes) == 2:
        told = partial(make_scorer, pos_label=_positive(classes))
        if scoring == "neg_brier_score":
            metric = metrics.brier_score_loss
            return told(metric, response_method="predict_proba", greater_is_better=False)
        if scoring == "average_precision":
            return told(metrics.average_precision_score, response_method=_RANKS)
        if scoring in ("f1", "jaccard", "precision", "recall"):
            return told(getattr(metrics, f"{scoring}_score"))
    return get_scorer(scoring)


def score_rows(scoring: Any, model: Any, data: Dataset) -> float:
    """The score, or NaN where the classes of `data` leave it undefined."""
    own = classes_of(model)
    scorer = scorer_for(scoring, own)
    if own is None or set(own) == set(pd.unique(data.y)):
        return _call(scorer, _predicting(model, data), data)
    if len(own) == 2 and scoring in _NEED_POSITIVES and not (data.y == _positive(own)).any():
        return np.nan
    is_new = ~np.isin(data.y, own)
    classes = np.array(sorted({*own.tolist(), *data.y[is_new].tolist()}))
    if len(own) > 2 and isinstance(scoring, str) and scoring.startswith(_MEANS_OVER_CLASSES):
        return _mean_over_classes(scoring, _WithClasses(_predicting(model, data), classes), data)
    if len(own) != 2 or not is_new.any():
        return _score_by_label(scorer, model, data, classes)
    if scoring != "average_precision":  # which would become a mean over three classes
        with suppress(ValueError):
            return _score_by_label(scorer, model, data, classes, strict=True)
    # The scorer takes only two classes, and the new rows are not of the second.
    return score_rows(scoring, model, replace(data, y=np.where(is_new, own[0], data.y)))


def _score_by_label(
    scorer: Any, model: Any, data: Dataset, classes: Array, strict: bool = False
) -> float:
    """Unless `strict`, the score is NaN if the scorer refuses rows that lack a class."""
    absent = classes[~np.isin(classes, data.y)]
    widened, refusal = _WithClasses(_predicting(model, data), classes), None
    try:
        score = _call(scorer, widened, data)
    except ValueError as error:
        if not len(absent):
            raise
        widened.predict(data.X)  # a fault of the model's own is no undefined score
        score, refusal = np.nan, error
    # A function of the user's that gave a score has seen to the classes itself.
    guessed = refusal is not None or hasattr(scorer, "set_score_request")
    takes_weights = {"sample_weight", "kwargs"} & {*inspect.signature(scorer).parameters}
    if len(absent) and widened.gave_columns and guessed and takes_weights:
        padded = _with_weightless_rows(data, absent)
        try:
            with warnings.catch_warnings(action="ignore"):  # the first call has given them
                return _call(scorer, _WithClasses(_predicting(model, padded), classes), padded)
        except ValueError as error:
            refusal = error
    if refusal is not None and strict:
        raise refusal
    return score


def _predicting(model: Any, data: Dataset) -> Any:
    return model.for_rows(data) if isinstance(model, Baseline) else model


def _call(scorer: Any, model: Any, data: Dataset) -> float:
    y = pd.Series(data.y).infer_objects().to_numpy() if data.y.dtype == object else data.y
    given = {} if data.weight is None else {"sample_weight": data.weight}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Only one class is present")  # we say it once
        return float(scorer(model, data.X, y, **given))


def _with_weightless_rows(data: Dataset, labels: Array) -> Dataset:
    n, nothing = len(data.y), np.zeros(len(labels), np.intp)
    return replace(
        data.take(np.append(np.arange(n), nothing)),
        y=np.append(data.y, labels),
        weight=np.append(np.ones(n) if data.weight is None else data.weight, nothing),
    )


def _mean_over_classes(name: str, model: "_WithClasses", data: Dataset) -> float:
    """Over the classes that the rows hold."""
    is_class = data.y[:, None] == model.classes_
    present = is_class.any(axis=0)
    if present.sum() < 2:
        return np.nan
    average = "weighted" if name.endswith("_weighted") else "macro"
    options = {"average": average, "sample_weight": data.weight}
    if "ovo" in name:
        options |= {"multi_class": "ovo", "labels": np.arange(len(present))}
        return metrics.roc_auc_score(
            is_class.argmax(axis=1), model.predict_proba(data.X), **options
        )
    if "ovr" in name:
        metric, respond = metrics.roc_auc_score, model.predict_proba
    else:
        metric = metrics.average_precision_score
        respond = getattr(model, "decision_function", None) or model.predict_proba
    return metric(is_class[:, present], respond(data.X)[:, present], **options)


def _model_has(method: str) -> Callable[[Any], bool]:
    return lambda wrapper: hasattr(wrapper._model, method)


class _WithClasses:
    """A classifier with a column for each of `classes`. It gives those it never saw no chance."""

    def __init__(self, model: Any, classes: Array) -> None:
        self._model, self.classes_ = model, classes
        self.gave_columns = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __sklearn_tags__(self) -> Any:
        return get_tags(self._model)

    @available_if(_model_has("predict_proba"))
    def predict_proba(self, X: Any) -> Array:
        return self._widened(self._model.predict_proba(X), 0.0)

    @available_if(_model_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> Array:
        return self._widened(self._model.predict_log_proba(X), -np.inf)

    @available_if(_model_has("decision_function"))
    def decision_function(self, X: Any) -> Array:
        scores = self._model.decision_function(X)
        if len(self.classes_) == 2:
            self.gave_columns = True
            return scores
        scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
        return self._widened(scores, float(np.finfo(np.float32).min))

    def _widened(self, columns: Array, lowest: float) -> Array:
        self.gave_columns = True
        wide = np.full((len(columns), len(self.classes_)), lowest, columns.dtype)
        wide[:, [self.classes_.tolist().index(label) for label in self._model.classes_]] = columns
        return wide
