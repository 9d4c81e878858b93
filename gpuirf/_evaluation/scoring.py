"""Score fitted models on each environment of the same rows."""

import time
from typing import Any

import numpy as np
import pandas as pd

from gpuirf._backends.host.score import judge_rows, measure
from gpuirf._backends.protocol import WEIGHT_UNIT, Metric, Sample
from gpuirf._data.vectors import encode_environments
from gpuirf._estimators.averages import BaseForest, BaseForestClassifier, BaseForestRegressor
from gpuirf._types import Array, Matrix
from gpuirf._warnings import warn

from .classes import ModelFor, classes_of, score_rows
from .folds import Dataset
from .scorers import ACCURACY, AUC, MSE, choose_scoring
from .separate import env_column_of

_METRICS = {AUC: Metric.AUC, ACCURACY: Metric.ACCURACY, MSE: Metric.MSE}
# All that scikit-learn's scorers may ask of a model.
_RESPONSES = ("predict", "predict_proba", "decision_function")


def predicts_as_built(model: Any) -> bool:
    """Whether this is a forest of ours whose predictions no subclass has changed."""
    base = BaseForestClassifier if isinstance(model, BaseForestClassifier) else BaseForestRegressor
    return isinstance(model, base) and all(
        getattr(type(model), name, None) is getattr(base, name, None) for name in _RESPONSES
    )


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
        self.sizes = np.bincount(self._codes)
        if pd.isna(data.y[self._counted]).any():
            raise ValueError("y is missing in some of the rows to score. Drop those rows.")
        self.seconds = 0.0  # spent in calls so far
        self._encoded: tuple[Any, Any] = (None, None)
        self._sample: tuple[Array | None, Sample] | None = None
        self._told: set[Any] = set()

    def __call__(self, model: Any) -> Array:
        started = time.perf_counter()
        if self.is_built_in(model):
            scores = self._score_one_prediction(model)
        else:
            if (classes := classes_of(model)) is not None:
                if self._scoring == AUC:
                    _check_two_classes(classes)
                self._tell_of_new_classes(classes)
            scores = self.score_parts(lambda _: model)
        self.seconds += time.perf_counter() - started
        return scores

    def is_built_in(self, model: Any) -> bool:
        """Whether the backends can score this model themselves."""
        if not (len(self.envs) and predicts_as_built(model)):
            return False
        return self._scoring in ((AUC, ACCURACY) if model._classifies else (MSE,))

    def sample(self, X: Matrix, classes: Array | None) -> Sample:
        """The rows as a backend scores them, given a model's classes and its encoding, X."""
        if self._sample is None or self._sample[0] is not classes:
            y = self._targets(classes)
            order = np.lexsort((self._codes,) if classes is None else (y, self._codes))
            rows, start = self._counted[order], np.concatenate([[0], np.cumsum(self.sizes)])
            weight = np.ones(len(rows)) if self._data.weight is None else self._data.weight[rows]
            bits = np.repeat(np.frexp(np.add.reduceat(weight, start[:-1]))[1], self.sizes)
            whole = np.maximum(np.rint(np.ldexp(weight, -bits) / WEIGHT_UNIT), 1).astype(np.int64)
            self._sample = classes, Sample(None, rows, start, y[order], whole, self._metric)
        return self._sample[1]._replace(X=X)

    def signed(self, measured: Array) -> Array:
        """A backend's metric as a score, in which higher is better."""
        return -measured if self._scoring == MSE else measured

    @property
    def _metric(self) -> Metric:
        return _METRICS[self._scoring]

    def _targets(self, classes: Array | None) -> Array:
        y = self._data.y[self._counted]
        if classes is None:
            return y.astype(np.float64)
        self._tell_of_new_classes(classes)
        codes, labels = pd.factorize(y)
        known = {label: i for i, label in enumerate(classes)}
        index = np.array([known.get(label, -1) for label in labels], np.int32)
        if self._scoring != AUC:
            return index[codes]
        _check_two_classes(classes)
        return (index == len(classes) - 1).astype(np.int32)[codes]

    def _tell_of_new_classes(self, classes: Array) -> None:
        y = self._data.y[self._counted]
        new = [label for label in pd.unique(y).tolist() if label not in {*classes, *self._told}]
        if new:
            self._told.update(new)
            envs = self.envs[np.unique(self._codes[np.isin(y, new)])]
            first = f", and a score of two classes counts them with {classes[0]}"
            warn(
                f"The environments {_some(envs)} hold classes that the model never saw: "
                f"{_some(new)}. Their rows are scored as given no chance"
                f"{first if len(classes) == 2 else ''}. Check their spelling, or train on some."
            )

    def _score_one_prediction(self, model: BaseForest) -> Array:
        """The default scores, with X encoded once for all models and predicted once for each."""
        if self._encoded[0] is not model._columns:
            self._encoded = model._columns, model._encode(self.X)
        sample = self.sample(self._encoded[1], getattr(model, "classes_", None))
        predicted = model._predict_encoded(sample.X)[sample.rows]
        return self.signed(measure(sample, judge_rows(sample.metric, predicted, sample.y)))

    def score_parts(self, model_for: ModelFor) -> Array:
        """Call the scorer on each environment's rows."""
        by_env = self._counted[np.argsort(self._codes, kind="stable")]
        parts = np.split(by_env, np.cumsum(self.sizes))[:-1]
        return np.array([self._call_scorer(model_for, self._data.take(rows)) for rows in parts])

    def _call_scorer(self, model_for: ModelFor, part: Dataset) -> float:
        return score_rows(self._scoring, model_for, part)


def _check_two_classes(classes: Array) -> None:
    if len(classes) > 2:
        raise ValueError(
            f"AUC needs two classes, but the model has {len(classes)}. Choose another scoring, "
            "such as accuracy or roc_auc_ovr."
        )


def _some(labels: Any) -> str:
    return ", ".join(map(str, labels[:10]))


def drop_undefined(scores: pd.DataFrame) -> pd.DataFrame:
    """Leave out the rows whose `score` is NaN, with a warning that names their `env`."""
    undefined = scores["score"].isna()
    if undefined.all():
        raise ValueError(
            "The score is undefined in every environment, as AUC is on a single class. Choose "
            "another scoring, or use fewer folds or larger environments."
        )
    if undefined.any():
        warn(
            "The score is undefined on some rows of the environments "
            f"{_some(scores['env'][undefined].unique())}, as AUC is on a single class. Those "
            "scores are left out. To keep them, choose a scoring such as neg_log_loss or, in a "
            "function of your own, give the metric labels=estimator.classes_."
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
        squared error for regression. A booster or an ensemble with another `loss` is scored by
        that loss, negated. With weights, the scorer must take `sample_weight`. For a score such as
        "f1", the positive class is 1 or, if there is no such class, the second in sorted order.

    Returns
    -------
    pandas.Series
        Scores by environment. One with no defined score, as AUC on a single class, is left out with
        a warning. Probabilities are matched to labels by name, so an environment may lack a class.
        One that the model never saw has probability 0, with a warning.
    """
    column = env_column_of(estimator) if env is None else None
    data = Dataset.read(column, X, y, env, sample_weight, ours=predicts_as_built(estimator))
    if (classes := classes_of(estimator)) is not None:
        check_labels(data, classes)
    scoring = choose_scoring(scoring, [estimator], data.y if classes is None else classes)
    scorer = EnvScorer(data, scoring)
    scores = drop_undefined(pd.DataFrame({"env": scorer.envs, "score": scorer(estimator)}))
    return scores.set_index("env")["score"]
