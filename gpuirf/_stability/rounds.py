"""Choose a booster's rounds, and how much its environments count."""

from dataclasses import replace

from gpuirf._fit.settings import BoostSettings
from gpuirf._fit.training import Training
from gpuirf._types import Array


def settle(
    training: Training, settings: BoostSettings, seed: int, features: Array
) -> BoostSettings:
    """The settings, with nothing left open."""
    return replace(
        settings,
        n_rounds=settings.n_rounds or 50,
        penalty=settings.penalty or 0.0,
        intercepts=bool(settings.intercepts),
    )
