"""Call a scorer on rows that lack one of a classifier's classes, or hold one that it never saw.

scikit-learn's metrics guess which class each column of probabilities is for, from the labels of the
rows. So the model gets a column for each class that it lacks, and the rows get one of weight 0 for
each class that they lack. The guess is then right, and the score is that of the rows themselves.
"""

import inspect
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.metrics import average_precision_score, get_scorer, make_scorer, roc_auc_score
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from gpuirf._types import Array

from .folds import Dataset

# Means over classes of a score that an absent class does not have.
_MEANS_OVER_CLASSES = (
    "average_precision",
    "roc_auc_ovo",
    "roc_auc_ovo_weighted",
    "roc_auc_ovr",
    "roc_auc_ovr_weighted",
)
# Of two classes. scikit-learn gives every model 0 for rows with no positive one.
_NEED_POSITIVES = ("average_precision", "recall")
# Gives the model that predicts some rows. Only stored predictions depend on which those are.
ModelFor = Callable[[Dataset], Any]


def classes_of(model: Any) -> Array | None:
    """None for a regressor, even if it has an empty `classes_`, as CatBoost's does."""
    classes = np.asarray(getattr(model, "classes_", None))
    return classes if classes.ndim == 1 and len(classes) else None


def _positive(classes: Array) -> Any:
    return 1 if 1 in classes.tolist() else classes[1]


def scorer_for(scoring: Any, classes: Array | None) -> Any:
    """`scoring`, told which of two classes is positive: the second, where neither is 1."""
    if classes is None or len(classes) != 2:
        return scoring
    told = partial(make_scorer, pos_label=classes[1])
    if scoring == "neg_brier_score":  # which is the same for either class
        metric = metrics.brier_score_loss
        return told(metric, response_method="predict_proba", greater_is_better=False)
    if _positive(classes) == 1:
        return scoring
    if scoring == "average_precision":
        return told(average_precision_score, response_method=("decision_function", "predict_proba"))
    if scoring in ("f1", "jaccard", "precision", "recall"):
        return told(getattr(metrics, f"{scoring}_score"))
    return scoring


def score_rows(scoring: Any, model_for: ModelFor, data: Dataset) -> float:
    """A scikit-learn scorer's score, or NaN where the classes of `data` leave it undefined."""
    model = model_for(data)
    if (own := classes_of(model)) is None:
        return _call(scoring, model, data)
    if len(own) == 2 and scoring in _NEED_POSITIVES and not (data.y == _positive(own)).any():
        return np.nan
    scorer = scorer_for(scoring, own)
    if set(own) == set(pd.unique(data.y)):
        return _call(scorer, model, data)
    is_new = ~np.isin(data.y, own)
    if len(own) != 2 or not is_new.any():
        return _score_by_name(scorer, model_for, data, own)
    if scoring != "average_precision":  # which would become a mean over three classes
        with suppress(ValueError):
            return _score_by_name(scorer, model_for, data, own)
    # The score is one of two classes, and the new rows are not of the second.
    return score_rows(scoring, model_for, replace(data, y=np.where(is_new, own[0], data.y)))


def _score_by_name(scoring: Any, model_for: ModelFor, data: Dataset, own: Array) -> float:
    labels = pd.unique(data.y)
    classes = np.array(sorted({*own.tolist(), *labels.tolist()}))
    absent = classes[~np.isin(classes, labels)]
    model = _WithClasses(model_for(data), classes)
    if scoring in _MEANS_OVER_CLASSES and len(own) > 2:
        return _mean_over_classes(scoring, model, data)
    scorer, refusal = get_scorer(scoring), None
    try:
        score = _call(scorer, model, data)
    except ValueError as error:
        if not len(absent):
            raise
        model.predict(data.X)  # a fault of the model's own is no undefined score
        score, refusal = np.nan, error
    # A function of the user's that gave a score has seen to the classes itself.
    guessed = refusal is not None or hasattr(scorer, "set_score_request")
    takes_weights = {"sample_weight", "kwargs"} & {*inspect.signature(scorer).parameters}
    if len(absent) and model.gave_columns and guessed and takes_weights:
        padded = _with_weightless_rows(data, absent)
        try:
            with warnings.catch_warnings(action="ignore"):  # the first call has given them
                return _call(scorer, _WithClasses(model_for(padded), classes), padded)
        except ValueError as error:
            refusal = error
    if refusal is not None and len(classes) > len(own) == 2:
        raise refusal
    return score


def _call(scoring: Any, model: Any, data: Dataset) -> float:
    y = pd.Series(data.y).infer_objects().to_numpy() if data.y.dtype == object else data.y
    given = {} if data.weight is None else {"sample_weight": data.weight}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Only one class is present")  # we say it once
        return float(get_scorer(scoring)(model, data.X, y, **given))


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
        return roc_auc_score(is_class.argmax(axis=1), model.predict_proba(data.X), **options)
    if "ovr" in name:
        metric, respond = roc_auc_score, model.predict_proba
    else:
        metric = average_precision_score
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
