"""The docs' tables, from the results of `benchmarks.quality`."""

from collections.abc import Sequence

import pandas as pd

from .reporting import Table, with_spread
from .tasks import GENERATED, REAL, VARIANTS

# A model wins or loses by so much AUC or accuracy, and by so large a share of the MSE.
WIN, LOSS = (0.003, 0.015), (0.01, 0.05)
BOOSTER_LOSS = (0.02, 0.1)  # its rival is another library, so more differs between them

_OTHERS = ["plain", "stable", "invariant", "invariant, 0", "time-robust", "time-robust, 0"]
_BOOSTERS = ["booster", "booster, no environments", "LightGBM", "anchorboosting", "stable"]


def tables(results: pd.DataFrame) -> dict[str, Table]:
    """Those whose models and tasks the results hold."""
    made = {
        "stable, real": against(results, list(REAL), "stable", "plain"),
        "stable, generated": against(results, list(GENERATED), "stable", "plain"),
        "stable, variants": against(results, list(VARIANTS), "stable", "plain"),
        "all forests": side_by_side(results, [*REAL, *GENERATED], [*_OTHERS, "LightGBM"]),
        "booster, real": against(results, list(REAL), "booster", "LightGBM", BOOSTER_LOSS),
        "all boosters": side_by_side(results, [*REAL, *GENERATED], _BOOSTERS),
    }
    return {title: table for title, table in made.items() if table[1]}


def against(
    results: pd.DataFrame,
    tasks: Sequence[str],
    model: str,
    rival: str,
    loss: Sequence[float] = LOSS,
) -> Table:
    """A row for each task: both models' scores, the verdict, and what `model` dropped."""
    rows = []
    for task in tasks:
        theirs, own = (_runs(results, task, name) for name in (rival, model))
        if own.empty or theirs.empty:
            continue
        score, digits = own["score"].iloc[0], _digits(theirs)
        low, high = own["dropped"].min(), own["dropped"].max()
        rows.append(
            [
                task,
                score,
                *(with_spread(runs["mean"], digits) for runs in (theirs, own)),
                _verdict(own["mean"].mean(), theirs["mean"].mean(), score == "MSE", loss),
                " / ".join(f"{runs['worst'].mean():.{digits}f}" for runs in (theirs, own)),
                f"{low if low == high else f'{low}–{high}'} of {own['features'].iloc[0]}",
            ]
        )
    return ["task", "score", rival, model, "change", "worst environments", "dropped"], rows


def side_by_side(results: pd.DataFrame, tasks: Sequence[str], models: Sequence[str]) -> Table:
    """A row for each task, with each model's mean score. The best is bold."""
    models = [name for name in models if name in set(results["model"])]
    rows = []
    for task in tasks:
        runs = [_runs(results, task, name) for name in models]
        if not runs or runs[0].empty:
            continue
        score, means = runs[0]["score"].iloc[0], [own["mean"].mean() for own in runs]
        *cells, best = (
            f"{mean:.{_digits(runs[0])}f}"
            for mean in [*means, min(means) if score == "MSE" else max(means)]
        )
        rows.append([task, score, *(f"**{cell}**" if cell == best else cell for cell in cells)])
    return ["task", "score", *models], rows


def _runs(results: pd.DataFrame, task: str, model: str) -> pd.DataFrame:
    return results[(results["task"] == task) & (results["model"] == model)]


def _digits(runs: pd.DataFrame) -> int:
    mean = runs["mean"].mean()
    return 0 if mean >= 1000 else 1 if mean >= 100 else 3


def _verdict(own: float, theirs: float, is_error: bool, loss: Sequence[float]) -> str:
    lead = 1 - own / theirs if is_error else own - theirs
    change = f"{-lead:+.1%}" if is_error else f"{lead:+.4f}"
    if lead >= WIN[is_error]:
        return f"**{change}, win**"
    return f"{change}, loss" if lead < -loss[is_error] else change
