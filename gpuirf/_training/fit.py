"""The one path from a training set to fitted records, for every kind of model.

A kind is a subclass of `ModelSettings` and a trainer. The trainer is handed a record that lacks
only the trees, and fills it in.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from gpuirf._backends.protocol import Sample
from gpuirf._model.fitted import Fitted
from gpuirf._types import Array
from gpuirf._warnings import warn

from .booster import BoosterSettings, train_booster
from .ensemble import train_ensemble
from .forest import ForestSettings, Grower, grow_here, score_together, train_forests
from .profile import forget_unused_labels, profile_of, stored_envs
from .selection import select_features
from .settings import ModelSettings
from .training import Training

# Models that differ only in these parameters can be fitted in one call.
SHARED_AXES = ("invariance_penalty", "max_depth", "n_estimators")


def fit_models(
    models: Sequence[Any], training: Training, seed: int, grow: Grower = grow_here
) -> Iterator[tuple[int, Fitted]]:
    """Yield (index, record) in any order. A caller that drops each one needs little memory."""
    blank = _blank_record(models, training, seed)
    if isinstance(models[0], ForestSettings):
        records = train_forests(models, training, blank, grow)
    else:
        train: Any = train_booster if isinstance(models[0], BoosterSettings) else train_ensemble
        records = enumerate(train(model, training, blank) for model in models)
    return ((i, forget_unused_labels(fitted)) for i, fitted in records)


def score_forests(
    models: Sequence[ForestSettings],
    training: Training,
    seed: int,
    samples: Sequence[Sample],
    grow: Grower = grow_here,
) -> Iterator[tuple[int, list[Array]]]:
    """Yield (index, scores in each sample's environments) for the forests of `fit_models`."""
    blank = _blank_record(models, training, seed)
    return score_together([model.trees for model in models], training, blank, samples, grow)


def _blank_record(models: Sequence[ModelSettings], training: Training, seed: int) -> Fitted:
    """All that a model remembers of its training set, and its verdict on the columns."""
    model = models[0]
    if len(training.envs) == 1 and any(own.uses_envs for own in models):
        warn(
            "The rows come from a single environment, so nothing guards against shift. "
            "Pass env= with two or more environments, or set env_column."
        )
    no_trees: Any = None
    return Fitted(
        training.columns,
        no_trees,
        training.backend.name,
        seed,
        stored_envs(training),
        training.classes,
        select_features(training, model.max_instability, model.gap) if model.stable else None,
        profile=training.once("profile", lambda: profile_of(training)),
    )
