"""Score fitted models on each environment of the same rows."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer

from gpuirf._estimators.base import BaseForest
from gpuirf._input.frames import take_rows
from gpuirf._input.vectors import encode_classes, encode_environments
from gpuirf._types import Array
from gpuirf._warnings import warn

from .folds import Sample

_AUC, _ACCURACY, _MSE = "roc_auc", "accuracy", "neg_mean_squared_error"


def choose_scoring(scoring: Any, estimator: Any, y: Array) -> Any:
    """`scoring` once checked or, for None, the default for this task."""
    if scoring is None:
        if not is_classifier(estimator):
            return _MSE
        return _AUC if len(encode_classes(y)[0]) == 2 else _ACCURACY
    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(
            f"scoring={scoring!r} is not valid. Pass one scikit-learn scorer's name, or one "
            "function of (estimator, X, y)."
        )
    get_scorer(scoring)
    return scoring


def check_labels(sample: Sample, classes: Array) -> None:
    """Refuse rows to score that are labelled in another way than the training rows were."""
    labels = pd.unique(sample.y[sample.counted])
    if set(labels).isdisjoint(classes) and len(classes) > 1:
        raise ValueError(
            f"The rows to score hold labels such as {labels[:5].tolist()}, and none of the classes "
            f"{classes.tolist()}. Label them as the training rows are."
        )


class EnvScorer:
    """Scores any number of models on a sample. An environment with no defined score gets NaN."""

    def __init__(self, sample: Sample, scoring: Any) -> None:
        sample = sample.without_zero_weights()
        self._sample, self._scoring = sample, scoring
        self.envs, codes = encode_environments(sample.env)
        by_env = np.argsort(codes, kind="stable")
        self._rows = np.split(by_env, np.cumsum(np.bincount(codes)))[:-1]
        if pd.isna(sample.y).any():
            raise ValueError("y is missing in some of the rows to score. Drop those rows.")
        self._labels = set(pd.unique(sample.y)) if scoring == _AUC else set()
        self._encoded: tuple[Any, Any] = (None, None)

    def __call__(self, model: Any) -> Array:
        if self._rows and isinstance(model, BaseForest) and self._is_built_in(model):
            return self._score_one_prediction(model)
        return np.array([self._call_scorer(model, rows) for rows in self._rows], np.float64)

    def _is_built_in(self, model: Any) -> bool:
        if not is_classifier(model):
            return self._scoring == _MSE
        if self._scoring == _AUC and len(labels := self._labels.union(model.classes_)) > 2:
            raise ValueError(
                f"AUC needs two classes, but the model and the rows to score have {len(labels)} "
                'between them. Choose another scoring, such as "accuracy".'
            )
        return self._scoring in (_ACCURACY, _AUC)

    def _score_one_prediction(self, model: Any) -> Array:
        """The default scores, with X encoded once for all models and predicted once for each."""
        if self._encoded[0] is not model._columns:
            self._encoded = model._columns, model._encode(self._sample.X)
        values = model._predict_encoded(self._encoded[1])
        y, weight = self._sample.y, self._sample.weight
        weight = np.ones(len(y)) if weight is None else weight
        if self._scoring == _MSE:
            per_row = -((values[:, 0] - y.astype(np.float64)) ** 2)
        else:
            if self._scoring == _AUC:
                positive = y == model.classes_[-1]
                return np.array([_auc(positive[r], values[r, -1], weight[r]) for r in self._rows])
            per_row = model.classes_[values.argmax(axis=1)] == y
        return np.array([np.average(per_row[r], weights=weight[r]) for r in self._rows])

    def _call_scorer(self, model: Any, rows: Array) -> float:
        scorer, y, weight = get_scorer(self._scoring), self._sample.y[rows], self._sample.weight
        if y.dtype == object:
            y = pd.Series(y).infer_objects().to_numpy()
        extra = {} if weight is None else {"sample_weight": weight[rows]}
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Only one class is present")  # we say it once
                return float(scorer(model, take_rows(self._sample.X, rows), y, **extra))
        except ValueError:
            # Several metrics refuse rows that lack one of the model's classes.
            if is_classifier(model) and set(y) < set(model.classes_):
                return np.nan
            raise


def _auc(positive: Array, score: Array, weight: Array) -> float:
    """As `roc_auc_score`, whose checks take longer than a small forest's prediction."""
    level = np.unique(score, return_inverse=True)[1]
    ones, zeros = np.bincount(level, weight * positive), np.bincount(level, weight * ~positive)
    pairs = ones.sum() * zeros.sum()
    return float((ones * (np.cumsum(zeros) - zeros / 2)).sum() / pairs) if pairs else np.nan


def drop_undefined(scores: pd.DataFrame) -> pd.DataFrame:
    """Leave out the rows whose `score` is NaN, with a warning that names their `env`."""
    undefined = scores["score"].isna()
    if undefined.all():
        raise ValueError(
            "The score is undefined in every environment, as AUC is on a single class. Choose "
            "another scoring, or use fewer folds or larger environments."
        )
    if undefined.any():
        envs = ", ".join(map(str, scores["env"][undefined].unique()[:10]))
        warn(
            f"The score is undefined on some rows of the environments {envs}, as AUC is on a "
            "single class. Those scores are left out."
        )
    return scores[~undefined].reset_index(drop=True)


def score_by_env(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    env: Any = None,
    scoring: Any = None,
    sample_weight: Any = None,
) -> pd.Series:
    """Score a fitted model in each environment.

    Parameters
    ----------
    estimator : fitted estimator
        One of ours, or any other with the scikit-learn interface.
    X, y, env, sample_weight
        As in `fit`. `env` may be left out if the estimator has an `env_column`.
    scoring : str, callable or None, default=None
        A scikit-learn scorer. None is AUC for two classes, accuracy for more, and negative mean
        squared error for regression. With weights, it must take `sample_weight`.

    Returns
    -------
    pandas.Series
        Scores by environment. One with no defined score is left out, with a warning.
    """
    column = getattr(estimator, "env_column", None) if env is None else None
    sample = Sample.read(column, X, y, env, sample_weight)
    if hasattr(estimator, "classes_"):
        check_labels(sample, estimator.classes_)
    scoring = choose_scoring(scoring, estimator, getattr(estimator, "classes_", sample.y))
    scorer = EnvScorer(sample, scoring)
    scores = drop_undefined(pd.DataFrame({"env": scorer.envs, "score": scorer(estimator)}))
    return scores.set_index("env")["score"]
