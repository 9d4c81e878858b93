"""Score any models on the same held-out environments."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from gpuirf._data.frames import as_table, split_env_column
from gpuirf._data.vectors import (
    CLASSIFICATION,
    REGRESSION,
    as_vector,
    check_targets,
    choose_task,
    encode_classes,
    infer_task,
)
from gpuirf._evaluation.folds import Dataset, warn_unless_forward
from gpuirf._evaluation.leaks import find_leak
from gpuirf._evaluation.scorers import ACCURACY, choose_scoring, name_of_scoring
from gpuirf._evaluation.scoring import EnvScorer, check_labels, drop_undefined
from gpuirf._evaluation.separate import env_column_of
from gpuirf._warnings import warn
from gpuirf.plots._axes import names_of

from .baseline import BASELINE, Baseline, handicaps, read_baseline, where_it_predicts
from .columns import study_columns
from .folds import HeldOut, hold_out
from .models import check_models, default_models, fit_model, naming, without_env_column
from .result import Comparison

# Up to so many whole numbers are taken as classes, and more as a quantity, with a warning.
_LIKELY_CLASSES = 10
_FEW_ROWS = 10


def compare(
    X: Any,
    y: Any,
    *,
    env: Any,
    models: Mapping[str, Any] | None = None,
    baseline: Any = None,
    cv: Any = None,
    holdout: Any = None,
    scoring: Any = None,
    sample_weight: Any = None,
    task: str | None = None,
) -> Comparison:
    """Score models on the same held-out environments, and say whether one is really better.

    Parameters
    ----------
    X, y, sample_weight
        As in `fit`. Weights count in the scores too.
    env : array-like of shape (n_samples,), str or None
        Each row's environment, or the column of X that holds it, which is then no feature.
        None is the `env_column` of the models.
    models : dict or None, default=None
        From names to any scikit-learn estimators or pipelines, which are cloned and fitted in each
        fold. Only those that take `env` are given it. One that refuses text, as LightGBM does, gets
        those columns as pandas categories. None compares the stable ensemble, which is `ordered`
        if the folds go forward in time, with a plain forest and an ordinary booster.
    baseline : array-like or None, default=None
        The predictions of the model in use, for the rows of X or, with `holdout`, for its rows.
        They must have been made without seeing those rows' targets. They are quantities; or
        labels; or probabilities, with a column for each class, in sorted order or named for it;
        or, with two classes, the probability of the second. An environment that has none is
        only trained on, with a warning. To fit a baseline in each fold instead, name one of
        `models` "baseline".
    cv : int, splitter or iterable of folds, default=None
        None leaves out one environment at a time or, of more than 20, a tenth at a time. An int
        deals whole environments into so many folds. A splitter gets the environments as its
        groups. Where they are periods of time, pass `WalkForward()`.
    holdout : tuple (X, y, env) or (X, y, env, sample_weight), default=None
        The rows to score, in place of `cv`.
    scoring : str, callable or None, default=None
        As in `gpuirf.model_selection.score_by_env`. With a baseline of labels, which cannot be
        ranked, None is accuracy.
    task : {"classification", "regression"} or None, default=None
        For the default models. None takes labels and two whole numbers as classes, and fractions
        as a quantity. With a warning, up to ten whole numbers are classes, and more a quantity.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from gpuirf import StableForestClassifier, datasets
    >>> train, holdout = datasets.make_classification_task(500, random_state=0)
    >>> models = {"stable": StableForestClassifier(random_state=0), "linear": LogisticRegression()}
    >>> result = compare(train.X, train.y, env=train.env, models=models, holdout=holdout)
    >>> result.summary()["model"].tolist()
    ['stable', 'linear']
    """
    if holdout is not None and cv is not None:
        raise ValueError("Both holdout and cv are given. Pass only one.")
    if models is None:
        classifies = _task_of(y, task) == CLASSIFICATION
    else:
        models, classifies = check_models(models)
        if task is not None and (choose_task(y, task) == CLASSIFICATION) != classifies:
            raise ValueError(f"task={task!r} is not that of the models. Leave it out.")
        if baseline is not None and BASELINE in models:
            raise ValueError(f"Both baseline and a model named {BASELINE!r} are given. Rename it.")
        if env is None:
            env = next(filter(None, map(env_column_of, models.values())), None)
        if isinstance(env, str):
            models = {name: without_env_column(model, env) for name, model in models.items()}
    held, ordered = hold_out(*_read_rows(X, y, env, sample_weight, holdout), cv)
    models = models or default_models(classifies, ordered)
    if holdout is None:
        warn_unless_forward([*models.values()], held.train, cv)
    classes = _check_targets(held, classifies)

    cautions, stored = [], None
    if baseline is not None:
        rows_of = "X" if holdout is None else "the holdout"
        stored = read_baseline(baseline, held.test, classes, scoring, rows_of)
        held, uncovered = where_it_predicts(stored, held)
        if len(uncovered):
            cautions.append(_note("have no baseline, so no model is scored on them", uncovered))
        if stored.only_labels and scoring is None:
            scoring = ACCURACY
        cautions += handicaps(stored, held.test, name_of_scoring(scoring))
    scoring = choose_scoring(scoring, [*models.values()], held.train.y[held.train.counted])

    scores, notes = _where_all_are_defined(_score(models, stored, held, scoring), held.envs)
    fitted = scores[scores["model"].isin([*models])]
    means = fitted.pivot_table("score", "env", "model", sort=False).mean()
    if leak := find_leak(held.train, classifies, scoring, means.max()):
        cautions.append(leak)
    for caution in cautions:
        warn(caution)
    best = means.idxmax()
    study = partial(study_columns, models[best], held, fitted[fitted["model"] == best], scoring)
    target = getattr(y, "name", None)
    return Comparison(
        scores,
        name_of_scoring(scoring),
        held.method,
        (*cautions, *held.notes, *notes),
        None if target is None else str(target),
        (best, study),
    )


def _task_of(y: Any, task: str | None) -> str:
    if task is None and infer_task(y) is None:
        n_values = len(pd.unique(as_vector(y, "y", None)))
        if n_values > _LIKELY_CLASSES:
            warn(
                f"y holds {n_values:,} different whole numbers, which are taken as a quantity. "
                f'Pass task="{REGRESSION}" or task="{CLASSIFICATION}".'
            )
            return REGRESSION
    return choose_task(y, task, guess_up_to=_LIKELY_CLASSES)


def _read_rows(
    X: Any, y: Any, env: Any, sample_weight: Any, holdout: Any
) -> tuple[Dataset, Dataset | None]:
    """X stays as it was given, but for a column of environments."""
    column = env if isinstance(env, str) else None
    if column is not None:
        X, env = split_env_column(as_table(X), None, column)
    data = Dataset.read(None, X, y, env, sample_weight, ours=False)
    if holdout is None:
        return data, None
    test = data.read_holdout(holdout, column, ours=column is not None)
    if column in getattr(test.X, "columns", ()):
        test = replace(test, X=test.X.drop(columns=column))
    return data, test


def _check_targets(held: HeldOut, classifies: bool) -> Any:
    """The classes of the training rows, if there are classes."""
    train, test = (data.y[data.counted] for data in (held.train, held.test))
    if not classifies:
        check_targets(train)
        check_targets(test)
        return None
    classes = encode_classes(train)[0]
    encode_classes(test)
    check_labels(held.test, classes)
    return classes


def _score(
    models: Mapping[str, Any], baseline: Baseline | None, held: HeldOut, scoring: Any
) -> pd.DataFrame:
    rows = []
    with tqdm(total=len(held.folds) * len(models), unit="fit", disable=None, leave=False) as bar:
        for k in range(len(held.folds)):
            train, test = held.fold(k)
            scorer, found = EnvScorer(test, scoring), {}
            if baseline is not None:
                with naming(BASELINE, "could not be scored. Choose another scoring"):
                    found[BASELINE] = scorer.score_parts(baseline.model_for)
            for name, estimator in models.items():
                with naming(name, "could not be fitted", estimator, train):
                    model, own = fit_model(estimator, train, test)
                with naming(name, "could not be scored", estimator, own):
                    found[name] = (scorer if own.X is test.X else EnvScorer(own, scoring))(model)
                bar.update()
            for name, scores in found.items():
                rows += [
                    (name, k, *own) for own in zip(scorer.envs, scorer.sizes, scores, strict=True)
                ]
    return pd.DataFrame(rows, columns=["model", "fold", "env", "n_rows", "score"])


def _where_all_are_defined(scores: pd.DataFrame, envs: Any) -> tuple[pd.DataFrame, list[str]]:
    """The scores that every model has, in the order of `envs`, and notes on those environments."""
    place = pd.Index(envs, tupleize_cols=False).get_indexer(scores["env"])
    defined = scores["score"].notna().groupby([scores["fold"], place]).transform("all")
    scores = scores.assign(score=scores["score"].where(defined))
    kept = drop_undefined(scores.iloc[place.argsort(kind="stable")])
    sizes = scores["n_rows"].groupby([place, scores["model"]]).transform("sum")
    noted = {
        "have no score, as when all rows are of one class": np.setdiff1d(place, place[defined]),
        f"have under {_FEW_ROWS} rows, so their scores are noisy, and yet count the same": (
            np.unique(place[defined & (sizes < _FEW_ROWS)])
        ),
    }
    return kept, [_note(what, envs[own]) for what, own in noted.items() if len(own)]


def _note(what: str, envs: Any) -> str:
    more = " and more" if len(envs) > 10 else ""
    return f"These environments {what}: {', '.join(names_of(envs[:10]))}{more}."
