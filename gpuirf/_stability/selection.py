"""Which features a stable model drops, and why. The screen flags, and a trial decides.

All the flagged features are tried together, as each would stand in for the others. If they stay,
those whose effect reverses are tried alone.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from gpuirf._fit.together import Grower
from gpuirf._fit.training import Training
from gpuirf._model.fitted import Selection
from gpuirf._types import Array

from .screen import REVERSED, Screen, screen_features
from .trial import Outcome, Trial

_CLEARLY = 2.0  # standard errors
# Dropping is insurance. It is cheap if it costs this small a part of what the rest explain. With no
# harm to show, it is bought only if it is cheap and few of the features are unstable.
_FEW, _CHEAP = 1 / 3, 0.1


class Verdict(NamedTuple):
    dropped: Array  # bool
    reasons: list[str]  # a sentence for each flagged feature, dropped or not, and "" for the rest


# By training set: its screen, and its verdict for each `max_instability` and `bootstrap`.
_FOUND: WeakKeyDictionary[Training, tuple[Screen, dict[tuple[float | None, bool], Verdict]]]
_FOUND = WeakKeyDictionary()


def select_features(
    training: Training, max_instability: float | None, bootstrap: bool, grow: Grower
) -> Selection:
    """The columns that a stable model may split on. The fit's seed plays no part."""
    screen, (dropped, reasons) = judge_features(training, max_instability, bootstrap, grow)
    names = training.columns.names or range(len(dropped))
    why = {names[j]: reasons[j] for j in np.flatnonzero(dropped)}
    return Selection(screen.instability, ~dropped, why)


def judge_features(
    training: Training, max_instability: float | None, bootstrap: bool, grow: Grower
) -> tuple[Screen, Verdict]:
    if training not in _FOUND:
        _FOUND[training] = screen_features(training), {}
    screen, verdicts = _FOUND[training]
    if (key := (max_instability, bootstrap)) not in verdicts:
        flagged = screen.instability >= (max_instability or np.inf)
        dropped, finding = _try_in_turn(training, screen, flagged, bootstrap, grow)
        reasons, envs = [""] * len(flagged), training.envs
        env_names = pd.Index(envs).astype(str) if envs.dtype.kind == "M" else envs
        for j in np.flatnonzero(flagged):
            change = "reverses" if screen.instability[j] > REVERSED else "fades"
            where = env_names[screen.weakest[j]]
            reasons[j] = f"Its effect {change} in environment {where}, {finding[j]}."
        verdicts[key] = Verdict(dropped, reasons)
    return screen, verdicts[key]


def _try_in_turn(
    training: Training, screen: Screen, flagged: Array, bootstrap: bool, grow: Grower
) -> tuple[Array, Array]:
    """The features to drop, and what was found for each flagged one."""
    nothing = np.zeros(len(flagged), bool)
    finding = np.full(len(flagged), "but there is nothing to try it against", object)
    reverses = flagged & (screen.instability > REVERSED)
    sets = [flagged] if np.array_equal(flagged, reverses) else [flagged, reverses]
    sets = [own for own in sets if own.any() and not own.all()]
    if not sets:
        return nothing, finding

    def strength(features: Array) -> Array:
        return np.nan_to_num(screen.strength[features], nan=1.0).clip(-1, 2).mean(axis=0)

    # Features that show no effect stay out, so that noise columns cannot sway the result. But if
    # only such features would be left, they may yet work together, as an XOR pair does.
    thorough = not (screen.informative & ~sets[0]).any()
    tried = screen.informative | thorough
    trial = Trial(training, strength(flagged), bootstrap, thorough, grow)
    few = flagged.sum() <= max(1, _FEW * screen.informative.sum())
    for own in sets if trial.n_groups > 1 else ():
        drop, finding[own] = _decide(trial.compare(tried, own, strength(own)), few)
        if drop:
            return own, finding
    return nothing, finding


def _decide(outcome: Outcome, few: bool) -> tuple[bool, str]:
    before, after, gain, chance, strength = outcome
    explained, weakest = 1 - after, strength.round(9).argmin()
    if explained.mean() <= explained.std():
        return False, "but the stable features alone do not predict held-out environments"
    hurts = gain < -_CLEARLY * chance
    if hurts.mean() > 0.5 and gain.mean() < 0:
        return True, "and most held-out environments were predicted better without it"
    cheap = gain.mean() <= _CHEAP * explained.mean()
    # The screen has shown that they are weak there, so a large harm need not be certain as well.
    harmed = hurts[weakest] or gain[weakest] < -_CHEAP * explained.mean()
    if harmed and (cheap or (before + gain).max() < before.max()):
        return True, "and such environments, held out, were predicted better without it"
    if gain[weakest] <= _CLEARLY * chance[weakest] and few and cheap:
        return True, "and the stable features predict nearly as well without it"
    return False, "but held-out environments gave no clear reason to drop it"
