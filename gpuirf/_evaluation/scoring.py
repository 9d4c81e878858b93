"""Score fitted models in each environment of the same rows."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from gpuirf._backends.host.score import judge_rows, measure
from gpuirf._backends.protocol import WEIGHT_UNIT, Metric, Sample
from gpuirf._data.vectors import check_environment_count, encode_environments
from gpuirf._estimators.averages import BaseForest
from gpuirf._estimators.model import is_ours
from gpuirf._estimators.parameters import check_parameters, seed_from
from gpuirf._types import Array, Matrix
from gpuirf._warnings import collecting, warn

from .fitting import env_column_of
from .folds import Dataset
from .metrics import ACCURACY, AUC, MSE, choose_scoring, classes_of, score_rows

_METRICS = {AUC: Metric.AUC, ACCURACY: Metric.ACCURACY, MSE: Metric.MSE}


def is_our_forest(estimator: Any) -> bool:
    return isinstance(estimator, BaseForest) and is_ours(estimator)


class EnvScorer:
    """Scores any number of models in each environment, or each block. NaN is undefined."""

    def __init__(self, data: Dataset, scoring: Any, by_block: bool = False) -> None:
        self._data, self._scoring, self._by_block, self.X = data, scoring, by_block, data.X
        self._counted = data.counted
        groups: Any = data.block if by_block else data.env
        self.groups, self._codes = encode_environments(groups[self._counted])
        self.sizes, self.envs = np.bincount(self._codes), self.groups
        if by_block:
            self.envs = data.env[self._counted[np.unique(self._codes, return_index=True)[1]]]
        if pd.isna(data.y[self._counted]).any():
            raise ValueError("y is missing in some of the rows to score. Drop those rows.")
        self._sample: tuple[Array | None, Sample] | None = None

    def __call__(self, model: Any) -> Array:
        classes = classes_of(model)
        if self.is_built_in(model):
            sample = self.sample(model._encode(self.X), classes)
            predicted = model._predict_encoded(sample.X)[sample.rows]
            return self.signed(measure(sample, judge_rows(sample.metric, predicted, sample.y)))
        self._check_classes(classes)
        by_group = self._counted[np.argsort(self._codes, kind="stable")]
        parts = np.split(by_group, np.cumsum(self.sizes))[:-1]
        return np.array([self._score_part(model, self._data.take(rows)) for rows in parts])

    def is_built_in(self, model: Any) -> bool:
        """Whether the backends can score this model themselves."""
        if not is_our_forest(model):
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
            metric = _METRICS[self._scoring]
            self._sample = classes, Sample(None, rows, start, y[order], whole, metric)
        return self._sample[1]._replace(X=X)

    def signed(self, measured: Array) -> Array:
        """A backend's metric as a score, in which higher is better."""
        return -measured if self._scoring == MSE else measured

    def _targets(self, classes: Array | None) -> Array:
        y = self._data.y[self._counted]
        if classes is None:
            return y.astype(np.float64)
        self._check_classes(classes)
        codes, labels = pd.factorize(y)
        known = {label: i for i, label in enumerate(classes)}
        index = np.array([known.get(label, -1) for label in labels], np.int32)
        return (index == len(classes) - 1 if self._scoring == AUC else index).astype(np.int32)[
            codes
        ]

    def _check_classes(self, classes: Array | None) -> None:
        if classes is None or self._by_block:
            return
        if self._scoring == AUC and len(classes) > 2:
            raise ValueError(
                f"AUC needs two classes, but the model has {len(classes)}. Choose another scoring, "
                "such as accuracy or roc_auc_ovr."
            )
        y = self._data.y[self._counted]
        if new := [label for label in pd.unique(y).tolist() if label not in {*classes}]:
            envs = self.envs[np.unique(self._codes[np.isin(y, new)])]
            first = f", and a score of two classes counts them with {classes[0]}"
            warn(
                f"The environments {_some(envs)} hold classes that the model never saw: "
                f"{_some(new)}. Their rows are scored as given no chance"
                f"{first if len(classes) == 2 else ''}. Check their spelling, or train on some."
            )

    def _score_part(self, model: Any, part: Dataset) -> float:
        if not self._by_block:
            return score_rows(self._scoring, model, part)
        # A scorer may refuse so few rows. A real fault has already shown on whole environments.
        with warnings.catch_warnings(action="ignore"), collecting():
            try:
                return score_rows(self._scoring, model, part)
            except Exception:
                return np.nan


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
        A scikit-learn scorer, or "spearman": the rank correlation of a regressor's predictions
        with y. None is AUC for two classes, accuracy for more, and negative mean squared error for
        regression. A booster or an ensemble with another `loss` is scored by that loss, negated.
        With weights, the scorer must take `sample_weight`. For a score such as "f1", the positive
        class is 1 or, if there is no such class, the second in sorted order.

    Returns
    -------
    pandas.Series
        Scores by environment. One with no defined score, as AUC on a single class, is left out with
        a warning. Probabilities are matched to labels by name, so an environment may lack a class.
        One that the model never saw has probability 0, with a warning.
    """
    column = env_column_of(estimator) if env is None else None
    data = Dataset.read(column, X, y, env, sample_weight, ours=is_ours(estimator))
    if (classes := classes_of(estimator)) is not None:
        data.check_labels(classes)
    scoring = choose_scoring(scoring, [estimator], data.y if classes is None else classes)
    scorer = EnvScorer(data, scoring)
    scores = drop_undefined(pd.DataFrame({"env": scorer.envs, "score": scorer(estimator)}))
    return scores.set_index("env")["score"]


def importances_by_env(
    model: Any,
    X: Any,
    y: Any,
    *,
    env: Any = None,
    sample_weight: Any = None,
    scoring: Any = None,
    n_repeats: int = 3,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Return how far each environment's score falls when a column is shuffled inside it.

    Below 0, the model would do better there without what it learnt from the column. A column that
    is constant in an environment gets 0. Use rows that the model was not fitted on, since it leans
    on noise too in those that it was. The cost is `n_repeats` predictions for each column.

    Parameters
    ----------
    model, X, y, env, sample_weight, scoring
        As in `gpuirf.model_selection.score_by_env`, so any fitted estimator will do.
    n_repeats : int, default=3
        Shuffles to average over.
    random_state : int, RandomState, Generator or None, default=0

    Returns
    -------
    pandas.DataFrame
        A row for each feature and a column for each environment, in the units of the score.
    """
    check_parameters({"n_repeats": n_repeats, "random_state": random_state})
    sample = read_rows(model, X, y, env, sample_weight)
    original, shuffled = sample.X, sample.X.copy()
    is_frame = isinstance(original, pd.DataFrame)

    def score() -> pd.Series:
        return score_by_env(
            model, shuffled, sample.y, env=sample.env, scoring=scoring, sample_weight=sample.weight
        )

    def arrange(j: int, rows: Array) -> None:
        if is_frame:
            shuffled.isetitem(j, original.iloc[rows, j].set_axis(original.index))
        else:
            shuffled[:, j] = original[rows, j]

    codes = encode_environments(sample.env)[1]
    rng, by_env = np.random.default_rng(seed_from(random_state)), np.argsort(codes, kind="stable")
    orders = np.empty((n_repeats, len(codes)), np.intp)
    for order in orders:
        order[by_env] = np.lexsort([rng.random(len(codes)), codes])

    names = original.columns if is_frame else [f"x{j}" for j in range(original.shape[1])]
    unshuffled, falls = score(), {}
    with collecting():  # the first score has given the warnings
        for j, name in enumerate(names):
            if name != env_column_of(model):
                falls[name] = 0.0
                for order in orders:
                    arrange(j, order)
                    falls[name] += (unshuffled - score()) / n_repeats
                arrange(j, np.arange(len(codes)))
    return pd.DataFrame(falls).T.rename_axis(index="feature", columns="env")


def read_rows(model: Any, X: Any, y: Any, env: Any, sample_weight: Any) -> Dataset:
    """The rows on which to measure what a fitted model does, as a table, and none of weight 0."""
    if X is None or y is None:
        raise ValueError("Effects are measured on rows. Pass both X and y, with their env.")
    data = Dataset.read(env_column_of(model) if env is None else None, X, y, env, sample_weight)
    data = data if data.weight is None else data.take(data.counted)
    check_environment_count(len(pd.unique(data.env)), len(data.env))
    return data
