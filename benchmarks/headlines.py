"""The README's single figures of speed and of the ablation, for `benchmarks.tables`."""

import pandas as pd

from .ablation import WHOLE
from .quality_tables import leads
from .tasks import REAL

_SPEED_UPS = {"forest": "gpuirf plain", "boosting": "gpuirf ordinary boosting"}


def of_speed(results: pd.DataFrame) -> dict[str, str]:
    """The range over the workloads."""
    ratios = results.groupby("contender")["speed_up"]
    return {
        f"{kind} speed-up": f"{ratios.min()[name]:.1f} to {ratios.max()[name]:.1f}"
        for kind, name in _SPEED_UPS.items()
    }


def of_ablation(results: pd.DataFrame) -> dict[str, str]:
    """How much of the ensemble's mean gain over one booster it has without the environments."""
    variants = "one ordinary booster, no environments", "no environments: ordinary averaging"
    single, averaged = (
        leads(results, variant, WHOLE, REAL).clip(-0.03, 0.03).mean() for variant in variants
    )
    return {"share from averaging": f"{1 - averaged / single:.0%}"}
