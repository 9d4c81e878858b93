"""Score fitted models on each environment of the same rows."""

import inspect
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import get_scorer

from ._base import BaseForest
from ._folds import Sample
from ._frames import take_rows
from ._types import Array
from ._vectors import encode_classes, encode_environments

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


class EnvScorer:
    """Scores any number of models on a sample. An environment with no defined score gets NaN."""

    def __init__(self, sample: Sample, scoring: Any) -> None:
        self._sample, self._scoring = sample, scoring
        counted = (
            np.arange(len(sample.y)) if sample.weight is None else np.flatnonzero(sample.weight)
        )
        self.envs, codes = encode_environments(sample.env[counted])
        by_env = counted[np.argsort(codes, kind="stable")]
        self._rows = np.split(by_env, np.cumsum(np.bincount(codes))[:-1])
        if pd.isna(sample.y[counted]).any():
            raise ValueError("y is missing in some of the rows to score. Drop those rows.")
        self._encoded: tuple[Any, Any] = (None, None)

    def __call__(self, model: Any) -> Array:
        if isinstance(model, BaseForest) and self._is_built_in(model):
            return self._score_one_prediction(model)
        return np.array([self._call_scorer(model, rows) for rows in self._rows], np.float64)

    def _is_built_in(self, model: Any) -> bool:
        if not is_classifier(model):
            return self._scoring == _MSE
        return self._scoring == _ACCURACY or (self._scoring == _AUC and len(model.classes_) <= 2)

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
            index = pd.Index(model.classes_).get_indexer(y)
            if (index < 0).all() and len(model.classes_) > 1:
                raise ValueError(
                    f"The rows to score hold labels such as {y[0]!r}, and none of the classes "
                    f"{model.classes_.tolist()}. Label them as the training rows are."
                )
            if self._scoring == _AUC:
                positive = index == len(model.classes_) - 1
                return np.array([_auc(positive[r], values[r, -1], weight[r]) for r in self._rows])
            per_row = values.argmax(axis=1) == index
        return np.array([np.average(per_row[r], weights=weight[r]) for r in self._rows])

    def _call_scorer(self, model: Any, rows: Array) -> float:
        scorer, y, weight = get_scorer(self._scoring), self._sample.y[rows], self._sample.weight
        if y.dtype == object:
            y = pd.Series(y).infer_objects().to_numpy()
        weighs = weight is not None and any(
            p.name == "sample_weight" or p.kind is p.VAR_KEYWORD
            for p in inspect.signature(scorer).parameters.values()
        )
        extra = {"sample_weight": weight[rows]} if weight is not None and weighs else {}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UndefinedMetricWarning)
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
        warnings.warn(
            f"The score is undefined on some rows of the environments {envs}, as AUC is on a "
            "single class. Those scores are left out.",
            stacklevel=3,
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
        squared error for regression.

    Returns
    -------
    pandas.Series
        Scores by environment. One with no defined score is left out, with a warning.
    """
    column = getattr(estimator, "env_column", None) if env is None else None
    sample = Sample.read(column, X, y, env, sample_weight)
    scoring = choose_scoring(scoring, estimator, getattr(estimator, "classes_", sample.y))
    scorer = EnvScorer(sample, scoring)
    scores = drop_undefined(pd.DataFrame({"env": scorer.envs, "score": scorer(estimator)}))
    return scores.set_index("env")["score"]
