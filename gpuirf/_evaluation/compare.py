"""Score any models on the same held-out environments."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from gpuirf._data.frames import as_table, split_env_column
from gpuirf._data.vectors import (
    CLASSIFICATION,
    REGRESSION,
    check_targets,
    choose_task,
    encode_classes,
)
from gpuirf._estimators.model import MODELS, BaseModel, check_model, is_ours
from gpuirf._explain.comparison import Comparison
from gpuirf._explain.instability import InstabilityReport, instability_report
from gpuirf._explain.wording import BASELINE
from gpuirf._warnings import collecting, warn
from gpuirf.plots._axes import names_of

from .baseline import Baseline, read_baseline, where_it_predicts
from .cross_validation import cross_validate
from .fitting import (
    Candidate,
    env_column_of,
    fit_for,
    naming,
    ours_among,
    plain_like,
    with_parameters,
)
from .folds import Dataset, Folds, plan_folds
from .leaks import find_leak
from .metrics import ACCURACY, choose_scoring, name_of_scoring
from .scoring import EnvScorer, drop_undefined, importances_by_env

_FEW_ROWS = 10
# Columns are shuffled in about so many scored rows, and in no fewer of any environment.
_SHUFFLED_ROWS, _LEAST_SHUFFLED = 12_000, 200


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
    client: Any = None,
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
        They must have been made without seeing those rows' targets. They are numbers; or
        labels; or probabilities, with a column for each class, in sorted order or named for it;
        or, with two classes, the probability of the second. An environment that has none is
        only trained on, with a warning. To fit a baseline in each fold instead, name one of
        `models` "baseline".
    cv : int, splitter or iterable of folds, default=None
        None and a number of folds hold out whole environments. Where those are periods, or a model
        is `ordered`, the folds walk forward in time. None gives each environment a fold or, of more
        than 20, makes 10 folds. A splitter gets the environments as its groups.
    holdout : tuple (X, y, env) or (X, y, env, sample_weight), default=None
        The rows to score, in place of `cv`.
    scoring : str, callable or None, default=None
        As in `gpuirf.model_selection.score_by_env`. With a baseline of labels, which cannot be
        ranked, None is accuracy.
    task : {"classification", "regression"} or None, default=None
        For the default models. None takes labels and two whole numbers as classes, and fractions
        as regression. More whole numbers may be either, so they need it.
    client : dask.distributed.Client, default=None
        Fit the models on its workers. The result is the same.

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
    if models is None:
        classifies = choose_task(y, task) == CLASSIFICATION
    else:
        models, classifies = _check_models(models)
        if task is not None and (choose_task(y, task) == CLASSIFICATION) != classifies:
            raise ValueError(f"task={task!r} is not that of the models. Leave it out.")
        if baseline is not None and BASELINE in models:
            raise ValueError(f"Both baseline and a model named {BASELINE!r} are given. Rename it.")
        if env is None:
            env = next(filter(None, map(env_column_of, models.values())), None)
        if isinstance(env, str):
            models = {name: _without_env_column(model, env) for name, model in models.items()}
    given = [*(models or {}).values()]
    data, test = _read_rows(X, y, env, sample_weight, holdout, ours=all(map(is_ours, given)))
    folds = plan_folds(data, cv, test, ours_among(given))
    models = models or default_models(classifies, folds.ordered, gap=getattr(cv, "gap", 0))
    classes = _check_targets(folds, classifies)

    named = {name: Candidate.named(name, model) for name, model in models.items()}
    cautions = []
    if baseline is not None:
        rows_of = "X" if holdout is None else "the holdout"
        stored = read_baseline(baseline, folds.scored, classes, scoring, rows_of)
        folds, uncovered = where_it_predicts(stored, folds)
        if len(uncovered):
            cautions.append(_note("have no baseline, so no model is scored on them", uncovered))
        if stored.only_labels and scoring is None:
            scoring = ACCURACY
        named = {BASELINE: Candidate.named(BASELINE, Baseline(stored.classes))} | named
    scoring = choose_scoring(scoring, [*models.values()], data.y[data.counted])

    scores, _ = cross_validate([*named.values()], folds, scoring, client=client)
    scores["model"] = [[*named][i] for i in scores["candidate"]]
    scores = scores[["model", "fold", "env", "n_rows", "score"]]
    scores, notes = _where_all_are_defined(scores, folds.order)
    means = scores.pivot_table("score", "env", "model", sort=False)[[*models]].mean()
    if leak := find_leak(data, classifies, scoring, means.max()):
        cautions.append(leak)
    for caution in cautions:
        warn(caution)
    if n_weightless := sum(len(own.y) - len(own.counted) for own in (data, test) if own):
        notes.append(f"Rows of weight 0 were left out: {n_weightless:,}.")
    names = map(_name_of, (y, env, baseline))
    notes = [*cautions, *folds.notes, *notes]
    result = Comparison(scores, name_of_scoring(scoring), folds.method, tuple(notes), *names)
    vars(result)["_study"] = partial(_study_columns, named[means.idxmax()], folds, scoring)
    return result


def default_models(
    classifies: bool, ordered: bool | str, gap: int = 0, **settings: Any
) -> dict[str, Any]:
    """Ours, and two that give the environments no weight in what they learn."""
    ours, forest, booster = (
        with_parameters(MODELS[name, classifies](random_state=0), **settings)
        for name in ("stable-ensemble", "invariant", "stable-boosting")
    )
    return {
        "stable ensemble": with_parameters(ours, ordered=ordered, gap=gap if ordered else 0),
        "plain forest": plain_like(forest),
        "ordinary booster": with_parameters(plain_like(booster), ordered=False),
    }


def _check_models(models: Any) -> tuple[dict[str, Any], bool]:
    """The models by their names as text, and whether they classify."""
    if not isinstance(models, Mapping) or not models or len({*map(str, models)}) < len(models):
        raise TypeError(
            f"models={models!r} is not valid. Pass a dict from different names to estimators, such "
            'as {"mine": LGBMClassifier(), "stable": StableEnsembleClassifier()}.'
        )
    kinds = {}
    for name, estimator in models.items():
        with naming(Candidate(estimator, name=str(name)), "cannot be compared"):
            kinds[is_classifier(clone(estimator))] = name
            if isinstance(estimator, BaseModel):
                check_model(estimator)
    if len(kinds) > 1:
        raise ValueError(
            f"The model {kinds[True]!r} is a classifier, and {kinds[False]!r} is not. Compare "
            "classifiers alone, or regressors alone."
        )
    return {str(name): estimator for name, estimator in models.items()}, True in kinds


def _without_env_column(estimator: Any, column: str) -> Any:
    """A clone that is given `env`, where it would look for that column, which X no longer has."""
    params = estimator.get_params()
    own = [key for key in params if key.split("__")[-1] == "env_column" and params[key] == column]
    return clone(estimator).set_params(**dict.fromkeys(own))


def _read_rows(
    X: Any, y: Any, env: Any, sample_weight: Any, holdout: Any, ours: bool
) -> tuple[Dataset, Dataset | None]:
    """For models that are not `ours`, X stays as it was given, but for a column of environments."""
    column = env if isinstance(env, str) else None
    if column is not None:
        X, env = split_env_column(as_table(X), None, column)
    data = Dataset.read(None, X, y, env, sample_weight, ours=ours)
    test = data.read_holdout(holdout, column, ours=ours or column is not None)
    if test and column in getattr(test.X, "columns", ()):
        test = replace(test, X=test.X.drop(columns=column))
    return data, test


def _name_of(column: Any) -> str | None:
    """Of a column, of several, or of one that was given by its name."""
    if hasattr(column, "columns"):
        return ", ".join(map(str, column.columns))
    name = column if isinstance(column, str) else getattr(column, "name", None)
    return None if name in (None, "") else str(name)


def _check_targets(folds: Folds, classifies: bool) -> Any:
    """The classes of the training rows, if there are classes."""
    check: Any = encode_classes if classifies else check_targets
    found = [check(data.y[data.counted]) for data in (folds.data, folds.scored)]
    if not classifies:
        return None
    folds.scored.check_labels(found[0][0])
    return found[0][0]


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


def _study_columns(best: Candidate, folds: Folds, scoring: Any) -> tuple[Any, ...]:
    """What a page says of the columns: the model's name, its importances, and their instability.

    It costs fits, so it is worked out only for a page. What cannot be had is None.
    """
    found: list[Any] = [best.name]
    for study in partial(_importances, scoring=scoring), _instability:
        try:
            with warnings.catch_warnings(action="ignore"), collecting():  # given once already
                found.append(study(best, folds))
        except (TypeError, ValueError) as error:  # as for a single environment, or no table
            # An error may quote a row, so its text goes to the user and never on the page.
            warn(f"The page leaves out a section on the columns. {error}")
            found.append(None)
    return tuple(found)


def _importances(best: Candidate, folds: Folds, scoring: Any) -> pd.Series:
    """The mean fall in score over all the scored environments, whatever their names."""
    n_scored = sum(len(tested) for _, tested in folds.envs)
    most, falls = max(_SHUFFLED_ROWS // n_scored, _LEAST_SHUFFLED), []
    for train, test in folds:
        model, _, test = fit_for(best, train, test)
        rows = pd.Series(np.random.default_rng(0).permutation(test.counted))
        some = test.take(rows.groupby(test.env[rows]).head(most).to_numpy())
        if len(rows) and not np.isnan(EnvScorer(some, scoring)(model)).all():
            given = {"env": some.env, "sample_weight": some.weight, "scoring": scoring}
            falls.append(importances_by_env(model, some.X, some.y, n_repeats=1, **given).T)
    return pd.concat(falls).groupby(level=0).mean().mean().sort_values(ascending=False)


def _instability(best: Candidate, folds: Folds) -> InstabilityReport:
    data, estimator = folds.data, best.estimator
    env_column = env_column_of(estimator)
    return instability_report(
        data.X,
        data.y,
        env=data.declared_env if env_column is None else None,
        env_column=env_column,
        sample_weight=data.weight,
        task=CLASSIFICATION if is_classifier(estimator) else REGRESSION,
        backend=estimator.backend if isinstance(estimator, BaseModel) else "auto",
    )
