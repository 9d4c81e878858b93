"""Score fitted models on each environment of the same rows."""

import time
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer

from gpuirf._backends.host.metrics import judge_rows, measure
from gpuirf._backends.protocol import WEIGHT_UNIT, Metric, Sample
from gpuirf._estimators.base import BaseForest, BaseForestClassifier, BaseForestRegressor
from gpuirf._input.vectors import encode_classes, encode_environments
from gpuirf._types import Array, Matrix
from gpuirf._warnings import warn

from .folds import Dataset
from .separate import env_column_of

AUC, _ACCURACY, _MSE = "roc_auc", "accuracy", "neg_mean_squared_error"
_METRICS = {AUC: Metric.AUC, _ACCURACY: Metric.ACCURACY, _MSE: Metric.MSE}
# All that scikit-learn's scorers may ask of a model.
_RESPONSES = ("predict", "predict_proba", "decision_function")


def predicts_as_built(model: Any) -> bool:
    """Whether this is a forest of ours whose predictions no subclass has changed."""
    base = BaseForestClassifier if isinstance(model, BaseForestClassifier) else BaseForestRegressor
    return isinstance(model, base) and all(
        getattr(type(model), name, None) is getattr(base, name, None) for name in _RESPONSES
    )


def choose_scoring(scoring: Any, estimator: Any, y: Array) -> Any:
    """`scoring` once checked or, for None, the default for this task."""
    if scoring is None:
        if not is_classifier(estimator):
            return _MSE
        return AUC if len(encode_classes(y)[0]) == 2 else _ACCURACY
    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(
            f"scoring={scoring!r} is not valid. Pass one scikit-learn scorer's name, or one "
            "function of (estimator, X, y)."
        )
    get_scorer(scoring)
    return scoring


def check_labels(data: Dataset, classes: Array) -> None:
    """Refuse rows to score that are labelled in another way than the training rows were."""
    labels = pd.unique(data.y[data.counted])
    if set(labels).isdisjoint(classes) and len(classes) > 1:
        raise ValueError(
            f"The rows to score hold labels such as {labels[:5].tolist()}, and none of the classes "
            f"{classes.tolist()}. Label them as the training rows are."
        )


class EnvScorer:
    """Scores any number of models on the same rows. An undefined score is NaN."""

    def __init__(self, data: Dataset, scoring: Any) -> None:
        self._data, self._scoring, self.X = data, scoring, data.X
        self._counted = data.counted
        self.envs, self._codes = encode_environments(data.env[self._counted])
        self._sizes = np.bincount(self._codes)
        if pd.isna(data.y[self._counted]).any():
            raise ValueError("y is missing in some of the rows to score. Drop those rows.")
        self.seconds = 0.0  # spent in calls so far
        self._encoded: tuple[Any, Any] = (None, None)
        self._sample: tuple[Array | None, Sample] | None = None

    def __call__(self, model: Any) -> Array:
        started = time.perf_counter()
        scores = (self._score_one_prediction if self.is_built_in(model) else self._score_parts)(
            model
        )
        self.seconds += time.perf_counter() - started
        return scores

    def is_built_in(self, model: Any) -> bool:
        """Whether the backends can score this model themselves."""
        if not (len(self.envs) and predicts_as_built(model)):
            return False
        return self._scoring in ((AUC, _ACCURACY) if model._classifies else (_MSE,))

    def sample(self, X: Matrix, classes: Array | None) -> Sample:
        """The rows as a backend scores them, given a model's classes and its encoding, X."""
        if self._sample is None or self._sample[0] is not classes:
            y = self._targets(classes)
            order = np.lexsort((self._codes,) if classes is None else (y, self._codes))
            rows, start = self._counted[order], np.concatenate([[0], np.cumsum(self._sizes)])
            weight = np.ones(len(rows)) if self._data.weight is None else self._data.weight[rows]
            bits = np.repeat(np.frexp(np.add.reduceat(weight, start[:-1]))[1], self._sizes)
            whole = np.maximum(np.rint(np.ldexp(weight, -bits) / WEIGHT_UNIT), 1).astype(np.int64)
            self._sample = classes, Sample(None, rows, start, y[order], whole, self._metric)
        return self._sample[1]._replace(X=X)

    def signed(self, measured: Array) -> Array:
        """A backend's metric as a score, in which higher is better."""
        return -measured if self._scoring == _MSE else measured

    @property
    def _metric(self) -> Metric:
        return _METRICS[self._scoring]

    def _targets(self, classes: Array | None) -> Array:
        y = self._data.y[self._counted]
        if classes is None:
            return y.astype(np.float64)
        codes, labels = pd.factorize(y)
        known = {label: i for i, label in enumerate(classes)}
        index = np.array([known.get(label, -1) for label in labels], np.int32)
        if self._scoring != AUC:
            return index[codes]
        if (n_labels := len(classes) + np.count_nonzero(index < 0)) > 2:
            raise ValueError(
                f"AUC needs two classes, but the model and the rows to score have {n_labels} "
                'between them. Choose another scoring, such as "accuracy".'
            )
        return (index == len(classes) - 1).astype(np.int32)[codes]

    def _score_one_prediction(self, model: BaseForest) -> Array:
        """The default scores, with X encoded once for all models and predicted once for each."""
        if self._encoded[0] is not model._columns:
            self._encoded = model._columns, model._encode(self.X)
        sample = self.sample(self._encoded[1], getattr(model, "classes_", None))
        predicted = model._predict_encoded(sample.X)[sample.rows]
        return self.signed(measure(sample, judge_rows(sample.metric, predicted, sample.y)))

    def _score_parts(self, model: Any) -> Array:
        by_env = self._counted[np.argsort(self._codes, kind="stable")]
        parts = np.split(by_env, np.cumsum(self._sizes))[:-1]
        return np.array([self._call_scorer(model, self._data.take(rows)) for rows in parts], float)

    def _call_scorer(self, model: Any, part: Dataset) -> float:
        y = pd.Series(part.y).infer_objects().to_numpy() if part.y.dtype == object else part.y
        extra = {} if part.weight is None else {"sample_weight": part.weight}
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Only one class is present")  # we say it once
                return float(get_scorer(self._scoring)(model, part.X, y, **extra))
        except ValueError:
            # Several metrics refuse rows that lack one of the model's classes.
            if is_classifier(model) and set(y) < set(model.classes_):
                return np.nan
            raise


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
    column = env_column_of(estimator) if env is None else None
    data = Dataset.read(column, X, y, env, sample_weight, ours=predicts_as_built(estimator))
    if hasattr(estimator, "classes_"):
        check_labels(data, estimator.classes_)
    scoring = choose_scoring(scoring, estimator, getattr(estimator, "classes_", data.y))
    scorer = EnvScorer(data, scoring)
    scores = drop_undefined(pd.DataFrame({"env": scorer.envs, "score": scorer(estimator)}))
    return scores.set_index("env")["score"]
