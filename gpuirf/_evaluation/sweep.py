"""Many penalties for the price of few: `penalty_path` and `penalty_sweep`."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import LeaveOneGroupOut
from tqdm import tqdm

from gpuirf._estimators.base import check_forest, fit_together
from gpuirf._estimators.forests import (
    InvariantRandomForestClassifier,
    InvariantRandomForestRegressor,
)
from gpuirf._estimators.parameters import check_parameters, seed_from
from gpuirf._fit.cluster import ClusterGrower, for_the_client
from gpuirf._fit.together import grow_here
from gpuirf._fit.training import prepare
from gpuirf._input.vectors import encode_classes, encode_environments
from gpuirf._plots.penalties import draw_curve
from gpuirf._warnings import warn

from .folds import Folds, Sample
from .scoring import EnvScorer, check_labels, choose_scoring, drop_undefined

PLAIN = "plain"


@dataclass(frozen=True, eq=False)
class SweepResult:
    """What `penalty_sweep` measured.

    Attributes
    ----------
    scores : pandas.DataFrame
        One row per score. `model` is "invariant" or "stable", or "plain" for the plain forest
        beside them; `split` is "train" or "holdout"; then `penalty`, `repeat`, `fold`, `env` and
        `score`.
    scoring : str
        The score's name. Higher is better.
    """

    scores: pd.DataFrame
    scoring: str

    def summary(self, split: str = "holdout") -> pd.DataFrame:
        """Return one row for the plain forest and one for each penalty.

        An environment's score is its mean over the folds. `mean` and `worst` are taken over the
        environments in each repeat, then averaged over the repeats; `mean_std` and `worst_std` are
        their standard deviations there (NaN for one repeat). A column for each environment follows.
        """
        if split not in ("train", "holdout"):
            raise ValueError(f'split={split!r} is not valid. It must be "train" or "holdout".')
        keys = ["model", "penalty"]
        scores = self.scores[self.scores["split"] == split]
        by_env = scores.pivot_table("score", [*keys, "repeat"], "env")
        overall = pd.DataFrame({"mean": by_env.mean(axis=1), "worst": by_env.min(axis=1)})
        table = overall.groupby(keys).mean().join(overall.groupby(keys).std().add_suffix("_std"))
        table = table[["mean", "mean_std", "worst", "worst_std"]]
        envs = by_env.groupby(keys).mean()
        envs.columns = [f"env {env}" for env in envs.columns]
        table = table.join(envs).reset_index()
        return table.sort_values(
            "model", key=lambda m: m != PLAIN, kind="stable", ignore_index=True
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw the penalty curve, as `gpuirf.plots.penalty_curve` does, and return its axes."""
        summaries = {split: self.summary(split) for split in ("train", "holdout")}
        return draw_curve(self.scores, summaries, self.scoring, ax)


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
    estimator : invariant or stable forest
        It is left as it is.
    X, y, env, sample_weight
        As in `fit`.
    penalties : iterable of float
        Values of `invariance_penalty`.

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
    training = prepare(estimator._data_settings(), X, y, sample_weight, env)
    seed = seed_from(estimator.random_state)
    fitted = dict(fit_together(forests, training, seed, progress=bool(estimator.verbose)))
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

    Forests are scored as they are grown and then dropped, so memory does not grow with the number
    of penalties. A progress bar shows in a terminal, and anywhere if ``estimator.verbose`` is set.

    Parameters
    ----------
    estimator, X, y, penalties, env, sample_weight
        As in `penalty_path`. Weights count in the scores too.
    holdout : tuple (X, y, env), default=None
        The rows to score. With neither this nor `cv`, one environment is left out at a time.
    cv : int, splitter or iterable of folds, default=None
        A splitter gets the environments as its groups. An int means `EnvKFold`.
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
    sample = Sample.read(estimator.env_column, X, y, env, sample_weight)
    scoring = choose_scoring(scoring, estimator, sample.y[sample.counted])
    folds = _folds(sample, estimator, holdout, cv)
    seed = seed_from(estimator.random_state)
    seeds = [(seed + repeat) % 2**63 for repeat in range(n_repeats)]
    data = estimator._data_settings()
    grow = grow_here if client is None else ClusterGrower(client, data)
    models = {PLAIN: [_plain_twin(estimator)], estimator._name: forests}

    columns: list[tuple[Any, ...]] = []
    total = folds.size * n_repeats * (len(forests) + 1)
    with tqdm(total=total, unit="forest", disable=False if estimator.verbose else None) as bar:
        for fold, (train, test) in enumerate(folds.pairs):
            scorers = {"train": EnvScorer(train, scoring), "holdout": EnvScorer(test, scoring)}
            training = train.prepare(data if client is None else for_the_client(data))
            for repeat, seed in enumerate(seeds):
                for name, group in models.items():
                    for i, model in fit_together(group, training, seed, grow=grow):
                        key = name, float(group[i].invariance_penalty), repeat, fold
                        columns += [
                            (*key, split, label, score)
                            for split, scorer in scorers.items()
                            for label, score in zip(scorer.envs, scorer(model), strict=True)
                        ]
                        bar.update()
    names = ["model", "penalty", "repeat", "fold", "split", "env", "score"]
    scores = pd.DataFrame(columns, columns=names)
    kept = [drop_undefined(part) for _, part in scores.groupby("split", sort=False)]
    label = scoring if isinstance(scoring, str) else getattr(scoring, "__name__", "score")
    return SweepResult(pd.concat(kept, ignore_index=True), label)


def _one_per_penalty(estimator: Any, penalties: Iterable[float]) -> list[Any]:
    check_forest(estimator)
    if "invariance_penalty" not in estimator.get_params():
        raise TypeError(
            f"{type(estimator).__name__} has no penalty to vary. Pass an invariant or a stable "
            "forest, or tune this one with gpuirf.model_selection.EnvGridSearchCV."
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


def _plain_twin(estimator: Any) -> Any:
    """A plain random forest with the estimator's other parameters."""
    kind = (
        InvariantRandomForestClassifier if estimator._classifies else InvariantRandomForestRegressor
    )
    plain, theirs = kind(), estimator.get_params()
    shared = {name: theirs[name] for name in plain.get_params() if name in theirs}
    return plain.set_params(**shared | {"invariance_penalty": 0.0, "min_samples_env": 0})


def _folds(sample: Sample, estimator: Any, holdout: Any, cv: Any) -> Folds:
    if holdout is not None:
        if cv is not None:
            raise ValueError("Both holdout and cv are given. Pass only one.")
        if not isinstance(holdout, tuple | list) or len(holdout) != 3:
            raise ValueError("holdout must be (X, y, env). With env_column, its env may be None.")
        test = Sample.read(estimator.env_column if holdout[2] is None else None, *holdout)
        if estimator._classifies:
            check_labels(test, encode_classes(sample.y[sample.counted])[0])
        return Folds(1, iter([(sample, test)]))
    if cv is None:
        sample = sample.without_zero_weights()
        cv, n_envs = LeaveOneGroupOut(), len(encode_environments(sample.env)[0])
        mend = "Pass holdout=(X, y, env), or cv=5."
        if n_envs == 1:
            raise ValueError(f"There is one environment, so none can be left out. {mend}")
        if n_envs == 2:
            warn(
                f"Leaving out one of two environments trains on one, where no penalty acts. {mend}"
            )
    return sample.folds(cv)
