"""The one scoring loop: fit candidates in each fold, and score them in each environment.

Candidates share whatever work their kinds allow. Models of ours that read the rows alike share a
training set, and forests that differ only along `SHARED_AXES` also share their trees.
"""

import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import product
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pandas as pd
from sklearn.base import clone
from tqdm import tqdm

from gpuirf._estimators.model import fit_together, is_ours
from gpuirf._training import cluster
from gpuirf._training.fit import SHARED_AXES, score_forests
from gpuirf._training.forest import Grower, grow_here
from gpuirf._training.settings import DataSettings
from gpuirf._types import Array, Matrix
from gpuirf._version import __version__
from gpuirf._warnings import collecting, warn

from .fitting import Candidate, fit_for, fit_one, naming
from .folds import Dataset, Folds
from .scoring import EnvScorer, is_our_forest

# What can be scored in a fold: its training rows, its test rows, and the blocks of its test rows.
TRAIN, HOLDOUT, BLOCKS = "train", "holdout", "blocks"
_COLUMNS = ["candidate", "fold", "split", "env", "block", "n_rows", "score"]

Group = Mapping[int, Candidate]  # by each one's place among all the candidates
Scorers = Mapping[str, EnvScorer]  # by split


class FoldScores(NamedTuple):
    rows: list[tuple[Any, ...]]  # of `_COLUMNS`
    seconds: dict[tuple[int, int], tuple[float, float]]  # by fold and candidate: to fit, to score
    warnings: list[str]


def cross_validate(
    candidates: Sequence[Candidate],
    folds: Folds,
    scoring: Any,
    splits: Sequence[str] = (HOLDOUT,),
    client: Any = None,
    progress: bool | None = None,
) -> tuple[pd.DataFrame, Array]:
    """Every score, and the seconds by (fold, candidate, fitting or scoring).

    With `progress` None, a bar shows only in a terminal.
    """
    everyone, rows, said = dict(enumerate(candidates)), [], set()
    seconds = np.zeros((len(folds), len(candidates), 2))
    total = len(folds) * sum(not candidate.internal for candidate in candidates)
    hidden = None if progress is None else not progress
    with tqdm(total=total, unit="fit", disable=hidden) as bar:
        run: Any = _here if client is None else partial(_on_cluster, client)
        with closing(run(folds, everyone, scoring, splits, bar.update)) as results:
            for result in results:
                rows += result.rows
                for place, taken in result.seconds.items():
                    seconds[place] = taken
                for message in result.warnings:
                    if message not in said:
                        said.add(message)
                        warn(message)
    scores = pd.DataFrame(rows, columns=_COLUMNS)
    return scores.sort_values(["fold", "candidate"], kind="stable", ignore_index=True), seconds


def score_fold(
    folds: Folds,
    k: int,
    candidates: Group,
    scoring: Any,
    splits: Sequence[str],
    done: Callable[[int], Any] | None = None,
    client: Any = None,
) -> FoldScores:
    """The unit of work. No model is held on to. With a `client`, forests grow on its workers."""
    (train, test), result = folds[k], FoldScores([], {}, [])
    scorers, shared = _scorers(train, test, scoring, splits), None
    for group in _groups(candidates):
        first, started = next(iter(group.values())), time.perf_counter()
        wanted = splits[-1:] if first.internal else splits
        own: Scorers = {split: scorers[split] for split in wanted if split in scorers}
        with collecting() as said, naming(first, "could not be fitted and scored", train):
            if is_ours(first.estimator):
                if shared is None or shared.settings != first.estimator._data_settings():
                    shared = None  # frees the last one first
                    shared = _SharedTraining(train, first.estimator._data_settings(), client)
                found = shared.score(group, own)
            else:
                model, its_train, its_test = fit_for(first, train, test)
                if its_test.X is not test.X:
                    own = _scorers(its_train, its_test, scoring, [*own])
                found = ((i, *_score(model, own)) for i in group)
            scoring_time = {}
            for i, by_split, seconds in found:
                scoring_time[i] = seconds
                for (split, scorer), scores in zip(own.items(), by_split, strict=True):
                    blocks = scorer.groups if split == BLOCKS else [-1] * len(scores)
                    labelled = zip(scorer.envs, blocks, scorer.sizes, scores, strict=True)
                    result.rows.extend((i, k, split, *values) for values in labelled)
                if done:
                    done(not first.internal)
        fitting = (time.perf_counter() - started - sum(scoring_time.values())) / len(group)
        result.seconds.update({(k, i): (fitting, scoring_time[i]) for i in group})
        result.warnings.extend([] if first.internal else said)
    return result


def fit_on(client: Any, candidate: Candidate, data: Dataset) -> Any:
    """A copy that is fitted on all of `data`: by a worker, as the client may lack its GPU."""
    if client is None:
        return fit_one(candidate, data)
    task = partial(_fit_on_worker, candidate)
    model, said = client.submit(task, cluster.send(client, data), pure=False).result()
    for message in said:
        warn(message)
    return model


def _scorers(train: Dataset, test: Dataset, scoring: Any, splits: Sequence[str]) -> Scorers:
    sets = {split: train if split == TRAIN else test for split in splits}
    return {
        split: EnvScorer(data, scoring, by_block=split == BLOCKS)
        for split, data in sets.items()
        if len(data.counted)
    }


def _score(model: Any, scorers: Scorers) -> tuple[list[Array], float]:
    """Each split's scores, and the seconds that those took."""
    started = time.perf_counter()
    return [scorer(model) for scorer in scorers.values()], time.perf_counter() - started


class _SharedTraining:
    """One fold's training set, for the models of ours that have these `settings`."""

    def __init__(self, train: Dataset, settings: DataSettings, client: Any) -> None:
        self.settings = settings
        self._grow: Grower = cluster.Workers(client, settings).grow if client else grow_here
        self._training = train.prepare(cluster.for_the_client(settings) if client else settings)
        # The scorers' tables, by identity, as this training set's backend reads them.
        self._sent: dict[int, Matrix] = {id(train.X): self._training.X}

    def score(self, group: Group, scorers: Scorers) -> Iterator[tuple[int, list[Array], float]]:
        training, places, first = self._training, [*group], next(iter(group.values()))
        models, seed = [candidate.estimator for candidate in group.values()], first.seed
        assert seed is not None
        if not all(scorer.is_built_in(models[0]) for scorer in scorers.values()):
            for at, model in fit_together(models, training, seed, self._grow):
                yield places[at], *_score(model, scorers)
            return
        # The forests are scored on the trees that they share, where those grew.
        samples = []
        for scorer in scorers.values():
            if id(scorer.X) not in self._sent:
                matrix = models[0]._encode_as(training.columns, scorer.X)
                self._sent[id(scorer.X)] = training.backend.send(matrix)()
            samples.append(scorer.sample(self._sent[id(scorer.X)], training.classes))
        settings = [model._settings(training) for model in models]
        for at, found in score_forests(settings, training, seed, samples, self._grow):
            yield places[at], list(map(EnvScorer.signed, scorers.values(), found)), 0.0


def _groups(candidates: Group) -> list[Group]:
    """Those that are fitted at once. Groups that can share a training set are neighbours."""
    by_data: dict[str, dict[Any, dict[int, Candidate]]] = {}
    for i, candidate in candidates.items():
        model, key = candidate.estimator, str(i)
        if is_our_forest(model):
            unshared = {
                name: value.tolist() if isinstance(value, np.ndarray) else value  # to print whole
                for name, value in model.get_params().items()
                if name not in (*SHARED_AXES, "random_state")
            }
            # As text, max_features of 1 and 1.0 stay apart.
            key = repr((type(model), unshared, candidate.seed, candidate.internal))
        data = repr(model._data_settings()) if is_ours(model) else ""
        by_data.setdefault(data, {}).setdefault(key, {})[i] = candidate
    return [group for groups in by_data.values() for group in groups.values()]


def _here(
    folds: Folds, candidates: Group, scoring: Any, splits: Sequence[str], done: Callable[..., Any]
) -> Generator[FoldScores, None, None]:
    # A matrix crosses to a GPU once for all folds, unless a user's code expects it as given.
    models = [candidate.estimator for candidate in candidates.values()]
    if all(map(is_our_forest, models)) and not callable(scoring):
        folds = folds.with_data(lambda data: data.sent(models[0]._data_settings()))
    return (score_fold(folds, k, candidates, scoring, splits, done) for k in range(len(folds)))


def _on_cluster(
    client: Any,
    folds: Folds,
    candidates: Group,
    scoring: Any,
    splits: Sequence[str],
    done: Callable[..., Any],
) -> Generator[FoldScores, None, None]:
    """Each fold of each group is a task. With too few folds for that, a forest's trees are."""
    spread = len(folds) < cluster.count_threads(client)
    forests = {i: c for i, c in candidates.items() if spread and is_our_forest(c.estimator)}
    rest = {i: _on_one_thread(c) for i, c in candidates.items() if i not in forests}
    units, futures = list(product(range(len(folds)), _groups(rest))), []
    try:
        sent, name = cluster.send(client, folds) if units else None, uuid4().hex
        for n, (k, group) in enumerate(units):
            task = partial(_score_on_worker, __version__, (k, group, scoring, splits))
            futures.append(client.submit(task, sent, key=f"fold-{name}-{n}"))
        for k in range(len(folds) if forests else 0):
            yield score_fold(folds, k, forests, scoring, splits, done, client)
        for future, (_, group) in zip(futures, units, strict=True):
            yield future.result()
            done(sum(not candidate.internal for candidate in group.values()))
    finally:
        for future in futures:
            future.release()


def _on_one_thread(candidate: Candidate) -> Candidate:
    """In place of all threads, as Dask already runs a task on each of a worker's."""
    params = candidate.estimator.get_params().items()
    single = {key: 1 for key, value in params if key.endswith("n_jobs") and value == -1}
    return candidate._replace(estimator=clone(candidate.estimator).set_params(**single))


def _score_on_worker(version: str, unit: tuple[Any, ...], folds: Folds) -> FoldScores:
    cluster.check_version(version)
    return score_fold(folds, *unit)


def _fit_on_worker(candidate: Candidate, data: Dataset) -> tuple[Any, list[str]]:
    with collecting() as said:
        return fit_one(candidate, data), said
