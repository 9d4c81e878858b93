"""Many penalties for the price of few: `penalty_path` and `penalty_sweep`."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from gpuirf._data.vectors import encode_classes, encode_environments
from gpuirf._estimators.model import check_model, fit_together, is_ours
from gpuirf._estimators.parameters import check_parameters, seed_from
from gpuirf._explain.sweep_result import CONSTANT, PLAIN, SweepResult
from gpuirf._model.limits import MAX_ROWS
from gpuirf._training.training import prepare
from gpuirf._types import Array
from gpuirf._warnings import collecting, warn

from .cross_validation import BLOCKS, HOLDOUT, TRAIN, cross_validate
from .fitting import Candidate, fit_separately, plain_like, with_parameters
from .folds import Dataset, plan_folds
from .leaks import find_leak
from .metrics import AUC, choose_scoring, name_of_scoring
from .scoring import drop_undefined

# More blocks add little power to the test of chance, and each costs a call to a custom scorer.
_BLOCKS, _LEAST_ROWS = 24, 10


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
        It is left as it is. Boosters share only the binned table, and a subclass is fitted once for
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
    if not is_ours(estimator):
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
        The rows to score. They take the place of `cv`.
    cv : int, splitter or iterable of folds, default=None
        As in `compare`: by default whole environments are held out, and periods only after earlier
        ones.
    scoring : str, callable or None, default=None
        As in `gpuirf.model_selection.score_by_env`.
    n_repeats : int, default=1
        Repeat r adds r to the seed.
    client : dask.distributed.Client, default=None
        Fit the models on its workers. The result is the same.

    Returns
    -------
    SweepResult
    """
    swept = {float(m.invariance_penalty): m for m in _one_per_penalty(estimator, penalties)}
    check_parameters({"n_repeats": n_repeats})
    column, ours = estimator.env_column, is_ours(estimator)
    data = Dataset.read(column, X, y, env, sample_weight, ours=ours)
    scoring = choose_scoring(scoring, [estimator], data.y[data.counted])
    folds = plan_folds(data, cv, data.read_holdout(holdout, column, ours=ours), [estimator])
    folds.check_penalty_acts()
    if folds.holdout and is_classifier(estimator):
        folds.holdout.check_labels(encode_classes(data.y[data.counted])[0])

    # Penalty 0 is always scored, to tell what the penalty adds from what the rest of a model does.
    plain, seed = plain_like(estimator), seed_from(estimator.random_state)
    models = swept | {0.0: swept.get(0.0) or with_parameters(estimator, invariance_penalty=0.0)}
    runs = [(PLAIN, 0.0, plain), *((estimator._name, *pair) for pair in models.items())]
    keys = [(name, penalty, repeat) for repeat in range(n_repeats) for name, penalty, _ in runs]
    candidates = [Candidate(m, (seed + r) % 2**63) for r in range(n_repeats) for *_, m in runs]
    if scoring != AUC:
        # It cannot split, and is of the same class, so it suits any scorer.
        constant = with_parameters(plain, n_estimators=1, min_samples_leaf=MAX_ROWS, verbose=0)
        keys.append((CONSTANT, 0.0, 0))
        candidates.append(Candidate(constant, seed, internal=True))
    folds = folds.with_scored(block=_blocks(folds.scored))
    splits, progress = (TRAIN, HOLDOUT, BLOCKS), bool(estimator.verbose) or None
    scores, _ = cross_validate(candidates, folds, scoring, splits, client, progress)

    scores = scores.join(pd.DataFrame(keys, columns=["model", "penalty", "repeat"]), "candidate")
    at_zero = (scores["model"] == estimator._name) & (scores["penalty"] == 0)
    result = _gather(scores if 0 in swept else scores[~at_zero], scoring)
    with collecting():
        unpenalised = _gather(scores[at_zero], scoring)
    summary, notes = result.summary(), folds.notes
    best = summary["penalty"][summary["mean"][1:].idxmax()]
    # Under the stable rule, a penalty above 1 acts almost as 1 does.
    levels_off = estimator._kind.stable and getattr(estimator, "split_rule", "stable") == "stable"
    if len(swept) > 1 and best == max(swept) and not (levels_off and best >= 1):
        notes += ("The best penalty is the largest one tried, so try larger ones too.",)
    if leak := find_leak(data, is_classifier(estimator), scoring, summary["mean"].max(), column):
        warn(leak)
    return replace(result, unpenalised=unpenalised, notes=notes)


def _gather(scores: pd.DataFrame, scoring: Any) -> SweepResult:
    names = ["model", "penalty", "repeat", "fold", "split", "env", "score"]
    by_split = (scores.loc[scores["split"] == split, names] for split in (TRAIN, HOLDOUT))
    kept = pd.concat(map(drop_undefined, by_split), ignore_index=True)
    blocks = scores[scores["split"] == BLOCKS].groupby([*names[:2], "env", "block"], sort=False)
    return SweepResult(kept, name_of_scoring(scoring), blocks["score"].mean().reset_index())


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


def _blocks(data: Dataset) -> Array:
    """Deal each environment's rows into blocks, which are numbered across the environments."""
    rows = data.counted
    codes = encode_environments(data.env[rows])[1]
    sizes = np.bincount(codes)
    n_blocks = np.clip(sizes // _LEAST_ROWS, 1, -(-_BLOCKS // len(sizes)))
    order = np.lexsort((np.random.default_rng(0).permutation(len(rows)), codes))
    block, codes = np.zeros(len(data.y), np.int64), codes[order]
    first = np.cumsum(n_blocks) - n_blocks
    block[rows[order]] = first[codes] + np.arange(len(rows)) % n_blocks[codes]
    return block
