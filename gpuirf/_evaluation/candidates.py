"""Fit and score many estimators on one fold, sharing whatever work their kind allows."""

import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from gpuirf._estimators.averages import BaseForest
from gpuirf._estimators.model import fit_together, is_ours
from gpuirf._training.cluster import for_the_client
from gpuirf._training.fit import SHARED_AXES, score_forests
from gpuirf._training.forest import Grower, grow_here
from gpuirf._training.settings import DataSettings
from gpuirf._training.training import Training
from gpuirf._types import Array, Matrix

from .folds import Dataset
from .scoring import EnvScorer, predicts_as_built
from .separate import env_column_of, fit_separately

_DATA_PARAMETERS = [field.name for field in fields(DataSettings)]


class Candidate(NamedTuple):
    estimator: Any  # unfitted
    seed: int | None  # None leaves its `random_state` alone
    # The user did not ask for it, so it gives no warning, and only the last scorer sees it.
    internal: bool = False


def grows_together(estimator: Any) -> bool:
    """Whether this is a forest of ours, and no user's subclass."""
    return isinstance(estimator, BaseForest) and is_ours(estimator)


def is_as_built(estimator: Any) -> bool:
    """Whether no code but ours will read the rows that this is fitted on and predicts."""
    return grows_together(estimator) and predicts_as_built(estimator)


def near_the_backend(data: Dataset, estimator: Any, scoring: Any) -> Dataset:
    """Send the rows once for all folds and forests, unless a user's code expects them as given."""
    stays = callable(scoring) or not is_as_built(estimator)
    return data if stays else data.sent(estimator._data_settings())


def fit_one(candidate: Candidate, train: Dataset) -> Any:
    """A fitted copy."""
    estimator, seed, _ = candidate
    if seed is None or not grows_together(estimator):
        env = train.declared_env if env_column_of(estimator) is None else None
        return fit_separately(estimator, seed, train.X, train.y, train.weight, env)
    [(_, model)] = fit_together([estimator], train.prepare(estimator._data_settings()), seed)
    return model


def score_candidates(
    candidates: Sequence[Candidate],
    train: Dataset,
    scorers: Sequence[EnvScorer],
    grow: Grower = grow_here,
    seconds: Array | None = None,
) -> Iterator[tuple[int, list[Array]]]:
    """Yield (index, each scorer's scores by environment), in any order. No model is held on to.

    `seconds` gets each candidate's share of the time to fit, in row 0, and to score, in row 1.
    """
    started = time.perf_counter()
    for group, found in _in_groups(candidates, train, scorers, grow):
        before = sum(scorer.seconds for scorer in scorers)
        if candidates[group[0]].internal:
            with warnings.catch_warnings(action="ignore"):
                found = list(found)
        for at, scores in found:
            yield group[at], scores
        scoring = sum(scorer.seconds for scorer in scorers) - before
        fitting, started = time.perf_counter() - started - scoring, time.perf_counter()
        if seconds is not None:
            seconds[:, group] = np.array([[fitting], [scoring]]) / len(group)


def _in_groups(
    candidates: Sequence[Candidate], train: Dataset, scorers: Sequence[EnvScorer], grow: Grower
) -> Iterator[tuple[list[int], Iterable[tuple[int, list[Array]]]]]:
    """Yield the indices of candidates that are fitted at once, and their scores by place there."""
    params = {}
    for i, (estimator, seed, internal) in enumerate(candidates):
        if seed is not None and grows_together(estimator):
            params[i] = estimator.get_params() | {"random_state": seed, "internal": internal}
        else:
            models = enumerate(fit_one(one, train) for one in [candidates[i]])
            yield [i], _score_each(models, scorers[-1:] if internal else scorers)
    for same_data in _agreeing(params, params, _DATA_PARAMETERS):
        settings = candidates[same_data[0]].estimator._data_settings()
        training = train.prepare(settings if grow is grow_here else for_the_client(settings))
        sent: dict[int, Matrix] = {id(train.X): training.X}
        unshared = [name for name in params[same_data[0]] if name not in SHARED_AXES]
        for group in _agreeing(params, same_data, unshared):
            forests = [candidates[i].estimator for i in group]
            seed = params[group[0]]["random_state"]
            own = scorers[-1:] if candidates[group[0]].internal else scorers
            if all(scorer.is_built_in(forests[0]) for scorer in own):
                yield group, _score_shared(forests, seed, training, own, sent, grow)
            else:
                yield group, _score_each(fit_together(forests, training, seed, grow=grow), own)


def _score_each(
    models: Iterable[tuple[int, Any]], scorers: Sequence[EnvScorer]
) -> Iterator[tuple[int, list[Array]]]:
    return ((at, [scorer(model) for scorer in scorers]) for at, model in models)


def _score_shared(
    forests: Sequence[BaseForest],
    seed: int,
    training: Training,
    scorers: Sequence[EnvScorer],
    sent: dict[int, Matrix],
    grow: Grower,
) -> Iterator[tuple[int, list[Array]]]:
    """`sent` gathers the scorers' tables, by identity, as the training set's backend reads them."""
    samples = []
    for scorer in scorers:
        if id(scorer.X) not in sent:
            matrix = forests[0]._encode_as(training.columns, scorer.X)
            sent[id(scorer.X)] = training.backend.send(matrix)()
        samples.append(scorer.sample(sent[id(scorer.X)], training.classes))
    settings = [forest._settings(training) for forest in forests]
    for at, found in score_forests(settings, training, seed, samples, grow):
        yield at, [scorer.signed(own) for scorer, own in zip(scorers, found, strict=True)]


def _agreeing(
    params: dict[int, dict[str, Any]], indices: Iterable[int], names: Sequence[str]
) -> list[list[int]]:
    """Group `indices` by the values of some parameters. As text, 1 and 1.0 stay apart."""
    groups: dict[str, list[int]] = {}
    for i in indices:
        values = [params[i].get(name) for name in names]
        # A long array would print only in part.
        whole = [v.tolist() if isinstance(v, np.ndarray) else v for v in values]
        groups.setdefault(repr(whole), []).append(i)
    return list(groups.values())
