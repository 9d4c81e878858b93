"""Train forests. Several on one training set share all the growth that they have in common."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.metrics import roc_auc_score
from tqdm import tqdm

from gpuirf._backends.choice import thread_count
from gpuirf._backends.host.extract import extract
from gpuirf._backends.host.score import score_branches
from gpuirf._backends.protocol import Branches, Criterion, Plan, Sample, Wanted
from gpuirf._model.fitted import Fitted, Selection
from gpuirf._model.forest import Forest
from gpuirf._types import Array, on_host
from gpuirf._warnings import warn

from .out_of_bag import score_out_of_bag
from .planning import make_plan
from .sampling import observations, regrouped
from .settings import AUTO, ModelSettings, TreeSettings
from .stunting import warn_if_stunted
from .training import Training
from .validation import Checkpoint, Fold, InnerCV, side_by_side

# Penalties are grown in groups whose trees would fit in this, were no node shared.
GROUP_BYTES = 1 << 30
# A penalty left at "auto" is one of these, tried with a few trees.
_AUTO_PENALTIES, _PUBLISHED_PENALTY, _AUTO_TREES = (0.0, 0.001, 0.01, 0.1, 1.0, 10.0), 1.0, 16
# Neighbouring environments are scored as one until they have about so many rows, or the worst
# would be an accident. A penalty must gain so much there, in AUC, accuracy or log(MSE) / 5.
_AUTO_ROWS, _AUTO_MARGIN = 200, 0.005

Grower = Callable[[Training, Plan, range, Array], Iterable[Branches]]


def grow_here(training: Training, plan: Plan, trees: range, penalties: Array) -> Iterable[Branches]:
    return training.backend.grow(training.table, plan, trees, penalties)


@dataclass(frozen=True, kw_only=True)
class ForestSettings(ModelSettings):
    trees: TreeSettings
    oob_score: bool | Callable[[Array, Array], float] = False
    earlier: Fitted | None = None  # the fit whose trees a warm start keeps


def train_forests(
    models: Sequence[ForestSettings], training: Training, blank: Fitted, grow: Grower
) -> Iterator[tuple[int, Fitted]]:
    """They differ only in their penalty, depth and size. Only a single one may start warm."""
    earlier = models[0].earlier
    forests = [_with_penalty(model.trees, training, blank, earlier) for model in models]
    plan, kept = _plan(forests, training, blank), earlier.forest.n_trees if earlier else 0
    if earlier and earlier.selection and blank.selection:
        blank = replace(blank, selection=_with_kept_trees(blank.selection, earlier))
    grown: Iterable[tuple[int, Forest]]
    if earlier and kept == forests[0].n_estimators:
        warn("A warm start adds no trees until n_estimators is raised.")
        grown = [(0, earlier.forest)]
    else:
        grown = _grow_together(forests, training, plan, kept, grow, bool(models[0].verbose))
        if earlier:
            grown = [(i, Forest.join([earlier.forest, forest])) for i, forest in grown]
    for i, forest in grown:
        own, asked = plan.for_penalty(forests[i].penalty), models[i].oob_score
        warn_if_stunted(forest.n_nodes, training, own)
        penalty = forests[i].penalty if forests[i].criterion == Criterion.INVARIANT else None
        metric = asked if callable(asked) else None
        out_of_bag = score_out_of_bag(forest, training, own, metric, kept) if asked else None
        yield i, replace(blank, forest=forest, out_of_bag=out_of_bag, penalty=penalty)


def _with_penalty(
    trees: TreeSettings, training: Training, blank: Fitted, earlier: Fitted | None = None
) -> TreeSettings:
    """The settings with a penalty that is decided. A warm start keeps its own."""
    if trees.penalty != AUTO:
        return trees
    if earlier and earlier.penalty is not None:
        return replace(trees, penalty=earlier.penalty)
    light = replace(trees, n_estimators=_AUTO_TREES, max_samples=None, monotonic_cst=None)
    choose = partial(_choose_penalty, light, training, blank.seed)
    return replace(trees, penalty=training.once(("penalty", light, blank.seed), choose))


def _choose_penalty(trees: TreeSettings, training: Training, seed: int) -> float:
    """The one that gains most in the worst held-out environment, less twice its mean loss.

    The worst of several environments is noisy, and their mean much less so.
    """
    if len(training.envs) < 3:  # without one of two, nothing is left to differ
        return _PUBLISHED_PENALTY
    cv = InnerCV.of(observations(training))  # so that a weight of 3 stays equal to three copies
    if not cv.by_environment:
        return 0.0
    forests = [replace(trees, penalty=penalty) for penalty in _AUTO_PENALTIES]
    # Fetched here, as another thread would be on the first GPU, with the default allocator.
    X = on_host(cv.sample.X_binned[cv.sample.order])
    jobs = [partial(_validate, forests, cv, X, fold, seed) for fold in cv.folds]
    scores = np.hstack(side_by_side(jobs, training.settings.n_jobs))
    if not (scores := scores[:, np.isfinite(scores).all(axis=0)]).size:
        return 0.0
    worst, mean = scores.min(axis=1), scores.mean(axis=1)
    gain = worst - worst[0] + 2 * np.minimum(mean - mean[0], 0.0)
    return _AUTO_PENALTIES[int(np.argmax(gain >= gain.max() - _AUTO_MARGIN))]


def _validate(
    forests: Sequence[TreeSettings],
    cv: InnerCV,
    X: Array,
    fold: Fold,
    seed: int,
    checkpoint: Checkpoint,
) -> Array:
    """Each forest's scores in the fold's validation environments. NaN where none is defined."""
    sample, env = cv.sample, cv.sample.env_of_rows()
    rows, held = (np.flatnonzero(cv.rows_of(own)) for own in fold)
    train = regrouped(sample, rows, (np.cumsum(fold.train) - 1)[env[rows]], sample.envs[fold.train])
    X, y = X[held], sample.y[held]
    weight, ends = sample.row_weights()[held], np.cumsum(np.bincount(env[held]))
    group = np.maximum(ends // _AUTO_ROWS, 1)[env[held]]
    groups = [group == own for own in np.unique(group)]
    plan = make_plan(forests[0], train, seed, np.arange(X.shape[1]))

    def score(predicted: Array, y: Array, weight: Array) -> float:
        if not sample.table.n_classes:
            return -np.log(np.average((predicted[:, 0] - y) ** 2, weights=weight) or np.nan) / 5
        if sample.table.n_classes > 2:
            return np.average(predicted.argmax(axis=1) == y, weights=weight)
        return roc_auc_score(y, predicted[:, 1], sample_weight=weight) if np.ptp(y) else np.nan

    scores = np.empty((len(forests), len(groups)))
    for i, forest in _grow_together(forests, train, plan, 0, grow_here, progress=False):
        checkpoint()
        predicted = sample.backend.predict(forest, X)
        scores[i] = [score(predicted[own], y[own], weight[own]) for own in groups]
    return scores


def _plan(forests: Sequence[TreeSettings], training: Training, blank: Fitted) -> Plan:
    """That of the deepest forest, on the chosen columns."""
    selection = blank.selection
    usable = selection.kept if selection else np.ones(len(training.columns.kinds), bool)
    deepest = max(forests, key=lambda own: own.max_depth)
    plan = make_plan(deepest, training, blank.seed, np.flatnonzero(usable))
    if selection and selection.hedged is not None and selection.hedged.any():
        plan = replace(plan, hedged=selection.hedged)
    return plan


def _with_kept_trees(selection: Selection, earlier: Fitted) -> Selection:
    """The verdict on the columns, if the trees that a warm start keeps agree with it."""
    dropped = zip(np.flatnonzero(~selection.kept), selection.reasons or {}, strict=True)
    if used := [name for j, name in dropped if j in earlier.forest.feature]:
        raise ValueError(
            f"The features {used[:20]} would now be dropped, but the trees already grown split on "
            "them. Set warm_start=False to be rid of them, or max_instability=None to keep them."
        )
    both = (own.hedged for own in (selection, earlier.selection) if own and own.hedged is not None)
    return selection._replace(hedged=np.any([*both], axis=0))


def _grow_together(
    forests: Sequence[TreeSettings],
    training: Training,
    plan: Plan,
    first_tree: int,
    grow: Grower,
    progress: bool,
) -> Iterator[tuple[int, Forest]]:
    """Yield (index, trees) for forests that differ only in their penalty, depth and size.

    A penalty forks the trees, and a shallower or smaller forest is a prefix of a deeper or larger
    one. So `plan` is the deepest one's. Forests come in order of penalty, and none is held on to.
    """
    trees = range(first_tree, max(own.n_estimators for own in forests))
    asked, groups = _group_penalties(forests, training, plan, len(trees))
    with tqdm(total=len(trees) * len(set(asked)), unit="tree", disable=not progress) as bar:

        def counted(parts: Iterable[Branches]) -> Generator[Branches, None, None]:
            for part in parts:
                bar.update(len(part.trees) * len(part.penalties))
                yield part

        for group in groups:
            with closing(
                counted(grow(training, plan.for_penalty(group[0]), trees, group))
            ) as grown:
                parts = list(grown) if len(group) > 1 else grown  # one takes them as they come
                for index, penalty in enumerate(group):
                    forest = extract(parts, group, index, training.table)
                    for i in np.flatnonzero(np.equal(asked, penalty)).tolist():
                        own = forest.trees(0, forests[i].n_estimators - first_tree)
                        if forests[i].max_depth < plan.rule.max_depth:
                            own = own.cut(forests[i].max_depth)
                        yield i, own


def score_together(
    forests: Sequence[TreeSettings],
    training: Training,
    blank: Fitted,
    samples: Sequence[Sample],
    grow: Grower = grow_here,
) -> Iterator[tuple[int, list[Array]]]:
    """Yield (index, scores in each sample's environments) for the forests of `train_forests`.

    They are scored on the trees that they share, and none is extracted.
    """
    forests = [_with_penalty(own, training, blank) for own in forests]
    plan, n_trees = _plan(forests, training, blank), max(own.n_estimators for own in forests)
    asked, groups = _group_penalties(forests, training, plan, n_trees)
    for group in groups:
        members = np.flatnonzero(np.isin(asked, group)).tolist()
        wanted = [
            Wanted(int(group.searchsorted(asked[i])), forests[i].max_depth, forests[i].n_estimators)
            for i in members
        ]
        shared = plan.for_penalty(group[0])
        if grow is grow_here:
            scores = training.backend.score(training.table, shared, group, wanted, samples)
        else:
            parts = grow(training, shared, range(n_trees), group)
            threads = thread_count(training.settings.n_jobs)
            scores = score_branches(parts, training.table, wanted, samples, threads)
        for at, i in enumerate(members):
            own = replace(plan, rule=plan.rule._replace(max_depth=forests[i].max_depth))
            warn_if_stunted(scores.n_nodes[at], training, own)
            yield i, [by_env[at] for by_env in scores.by_env]


def _group_penalties(
    forests: Sequence[TreeSettings], training: Training, plan: Plan, n_trees: int
) -> tuple[list[float], list[Array]]:
    """Each forest's penalty, and the distinct ones in the ascending groups that grow at once."""
    asked = [own.penalty if len(training.envs) > 1 else 0.0 for own in forests]
    penalties = np.unique(asked)
    n_groups = -(-len(penalties) * n_trees * _tree_bytes(training, plan) // GROUP_BYTES)
    n_groups = min(n_groups, len(penalties))
    # Only penalties whose trees draw the same rows can grow at once.
    n_apart = int(plan.resample_envs and penalties[0] == 0)
    groups = [penalties[:n_apart], *np.array_split(penalties[n_apart:], n_groups)]
    return asked, [group for group in groups if len(group)]


def _tree_bytes(training: Training, plan: Plan) -> int:
    splits = min(len(training.order) // 2 + 1, 2 ** min(plan.rule.max_depth, 31))
    return splits * (40 + 16 * training.table.n_totals)
