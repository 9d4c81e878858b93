"""Many penalties for the price of few: `penalty_path` and `penalty_sweep`."""

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.model_selection import LeaveOneGroupOut
from tqdm import tqdm

from gpuirf._data.vectors import encode_classes, encode_environments
from gpuirf._estimators.model import check_model, fit_together
from gpuirf._estimators.parameters import check_parameters, seed_from
from gpuirf._training.cluster import ClusterGrower
from gpuirf._training.forest import grow_here
from gpuirf._training.training import prepare
from gpuirf._warnings import warn

from .candidates import Candidate, grows_together, is_as_built, near_the_backend, score_candidates
from .chance import CONSTANT, PLAIN, BlockScorer, constant_like, in_blocks
from .folds import Dataset, warn_unless_forward
from .leaks import find_leak
from .result import SweepResult
from .scorers import AUC, choose_scoring, name_of_scoring
from .scoring import EnvScorer, check_labels, drop_undefined
from .separate import fit_separately, plain_like


def penalty_path(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    penalties: Iterable[float],
    env: Any = None,
    sample_weight: Any = None,
) -> list[Any]:
    """Fit a forest for each penalty, binning once and growing shared nodes once.

    Parameters
    ----------
    estimator : invariant or stable forest, or booster
        It is left as it is. A booster, or a subclass with a `fit` of its own, is fitted once for
        each penalty.
    X, y, env, sample_weight
        As in `fit`.
    penalties : iterable of float
        Values of `invariance_penalty`. For the stable forest and booster the useful ones run from 0
        to 1, and all above act nearly as 1 does. The invariant forest has no such limit.

    Returns
    -------
    list of estimators
        In the order of `penalties`. Each is identical to a separate fit with its `seed_`.

    Examples
    --------
    >>> from gpuirf import InvariantRandomForestClassifier, datasets
    >>> train, _ = datasets.make_classification_task(200, random_state=0)
    >>> forest = InvariantRandomForestClassifier(5, random_state=0)
    >>> path = penalty_path(forest, train.X, train.y, env=train.env, penalties=[10, 0])
    >>> [model.invariance_penalty for model in path]
    [10, 0]
    """
    forests = _one_per_penalty(estimator, penalties)
    seed = seed_from(estimator.random_state)
    if not grows_together(estimator):
        return [fit_separately(forest, seed, X, y, sample_weight, env) for forest in forests]
    training = prepare(estimator._data_settings(), X, y, sample_weight, env)
    fitted = dict(fit_together(forests, training, seed))
    return [fitted[i] for i in range(len(forests))]


def penalty_sweep(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    penalties: Iterable[float],
    env: Any = None,
    sample_weight: Any = None,
    holdout: Any = None,
    cv: Any = None,
    scoring: Any = None,
    n_repeats: int = 1,
    client: Any = None,
) -> SweepResult:
    """Score a forest at each penalty, and a plain forest beside them, in every environment.

    The default scores are computed on the trees that the penalties share, where those grew. For any
    other, each forest is taken out, scored and dropped. Either way, memory does not grow with the
    number of penalties. A progress bar shows in a terminal, and anywhere if
    ``estimator.verbose`` is set. A warning names any column that gives the target away.

    Parameters
    ----------
    estimator, X, y, penalties, env, sample_weight
        As in `penalty_path`. Weights count in the scores too.
    holdout : tuple (X, y, env) or (X, y, env, sample_weight), default=None
        The rows to score. With neither this nor `cv`, one environment is left out at a time.
    cv : int, splitter or iterable of folds, default=None
        A splitter gets the environments as its groups. An int means `EnvKFold`. Where the
        environments are periods of time, pass `WalkForward()`.
    scoring : str, callable or None, default=None
        As in `gpuirf.model_selection.score_by_env`.
    n_repeats : int, default=1
        Repeat r adds r to the seed.
    client : dask.distributed.Client, default=None
        Grow the trees on its workers. The result is the same.

    Returns
    -------
    SweepResult
    """
    forests = list(
        {f.invariance_penalty: f for f in _one_per_penalty(estimator, penalties)}.values()
    )
    check_parameters({"n_repeats": n_repeats})
    ours = is_as_built(estimator)
    data = Dataset.read(estimator.env_column, X, y, env, sample_weight, ours=ours)
    scoring = choose_scoring(scoring, [estimator], data.y[data.counted])
    if client is not None and not grows_together(estimator):
        raise TypeError(
            f"{type(estimator).__name__} has a fit of its own, which cannot be spread over a "
            "cluster. Leave client out."
        )
    grow = grow_here if client is None else ClusterGrower(client, estimator._data_settings())
    send = partial(near_the_backend, estimator=estimator, scoring=scoring)
    n_folds, folds = _folds(data, estimator, holdout, cv, send if client is None else copy.copy)
    plain = plain_like(estimator)
    models = [(PLAIN, plain)] + [(estimator._name, forest) for forest in forests]
    seed = seed_from(estimator.random_state)
    runs = [(name, model, repeat) for repeat in range(n_repeats) for name, model in models]
    candidates = [Candidate(model, (seed + repeat) % 2**63) for _, model, repeat in runs]
    if scoring != AUC:
        candidates.append(Candidate(constant_like(plain), seed, internal=True))

    scores: list[tuple[Any, ...]] = []
    blocks: list[tuple[Any, ...]] = []
    hidden = False if estimator.verbose else None
    with tqdm(total=n_folds * len(runs), unit="forest", disable=hidden) as bar:
        for fold, (train, test) in enumerate(folds):
            splits = {"train": EnvScorer(train, scoring), "holdout": EnvScorer(test, scoring)}
            in_parts = BlockScorer(test, scoring)
            found = {}
            for i, own in score_candidates(candidates, train, [*splits.values(), in_parts], grow):
                found[i] = own
                bar.update(i < len(runs))
            for i, (name, model, repeat) in enumerate(runs):
                key, (*by_env, by_block) = (name, float(model.invariance_penalty)), found[i]
                for (split, scorer), values in zip(splits.items(), by_env, strict=True):
                    labelled = zip(scorer.envs, values, strict=True)
                    scores += [(*key, repeat, fold, split, *pair) for pair in labelled]
                blocks += in_parts.label(key, by_block)
            if len(runs) in found:
                blocks += in_parts.label((CONSTANT, 0.0), *found[len(runs)])
    result = _gather(scores, blocks, scoring)
    best = result.summary()["mean"].max()
    if leak := find_leak(data, is_classifier(estimator), scoring, best, estimator.env_column):
        warn(leak)
    return result


def _gather(
    scores: list[tuple[Any, ...]], blocks: list[tuple[Any, ...]], scoring: Any
) -> SweepResult:
    names = ["model", "penalty", "repeat", "fold", "split", "env", "score"]
    by_split = pd.DataFrame(scores, columns=names).groupby("split", sort=False)
    kept = pd.concat([drop_undefined(part) for _, part in by_split], ignore_index=True)
    keys = ["model", "penalty", "env", "block"]
    by_block = pd.DataFrame(blocks, columns=[*keys, "score"]).groupby(keys, sort=False).mean()
    return SweepResult(kept, name_of_scoring(scoring), by_block.reset_index())


def _one_per_penalty(estimator: Any, penalties: Iterable[float]) -> list[Any]:
    check_model(estimator)
    if "invariance_penalty" not in estimator.get_params():
        raise TypeError(
            f"{type(estimator).__name__} has no penalty to vary. Pass an invariant forest, a "
            "stable forest or a stable booster. To score this model, use gpuirf.compare, and to "
            "tune it, gpuirf.model_selection.EnvGridSearchCV."
        )
    listed = list(penalties) if np.iterable(penalties) else []
    if not listed:
        raise ValueError(f"penalties={penalties!r} is not valid. Pass a list such as [0, 1, 10].")
    blank, forests = clone(estimator), []
    for penalty in listed:
        check_parameters({"invariance_penalty": penalty})
        forests.append(copy.copy(blank))
        forests[-1].invariance_penalty = penalty
    return forests


def _folds(
    data: Dataset, estimator: Any, holdout: Any, cv: Any, send: Callable[[Dataset], Dataset]
) -> tuple[int, Iterator[tuple[Dataset, Dataset]]]:
    """How many pairs of training and test rows there are, and those pairs, one at a time."""
    if holdout is not None:
        if cv is not None:
            raise ValueError("Both holdout and cv are given. Pass only one.")
        test = data.read_holdout(holdout, estimator.env_column, ours=is_as_built(estimator))
        if is_classifier(estimator):
            check_labels(test, encode_classes(data.y[data.counted])[0])
        return 1, iter([(send(data), send(in_blocks(test)))])
    warn_unless_forward([estimator], data, cv)
    if cv is None:
        data = data.without_zero_weights()
        cv, n_envs = LeaveOneGroupOut(), len(encode_environments(data.env)[0])
        mend = "Pass holdout=(X, y, env), or cv=5."
        if n_envs == 1:
            raise ValueError(f"There is one environment, so none can be left out. {mend}")
        if n_envs == 2:
            warn(
                f"Leaving out one of two environments trains on one, where no penalty acts. {mend}"
            )
    folds, whole = data.folds(cv), send(in_blocks(data))
    return folds.size, ((whole.take(train), whole.take(test)) for train, test in folds.rows)
