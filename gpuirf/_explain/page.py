"""A comparison as one HTML file that needs nothing else.

Its charts are made of HTML too, so that their text keeps its size and wraps at any width.
"""

import os
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpuirf._deploy.atomic import replacing
from gpuirf._extras import import_extra
from gpuirf._types import Array
from gpuirf._version import __version__
from gpuirf.plots._axes import names_of

from .instability import InstabilityReport
from .wording import BASELINE, Scale, sentences, summary_in_words

_MOST_COLUMNS = 12


def write_page(result: Any, path: str | os.PathLike[str], notes: Sequence[str]) -> None:
    jinja2 = import_extra("jinja2", "The page", "plot")
    options = {"trim_blocks": True, "lstrip_blocks": True, "undefined": jinja2.StrictUndefined}
    source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    template = jinja2.Environment(autoescape=True, **options).from_string(source)
    with replacing(Path(path)) as [draft]:
        page = template.render(_contents(result), notes=[*result.notes, *notes])
        draft.write_text(page, "utf-8", errors="replace")


def _contents(result: Any) -> dict[str, Any]:
    summary, by_env = result.summary(), result.by_env()
    by_env, scale = by_env[summary["model"]], Scale(result.scoring, by_env)
    sizes = result.scores.pivot_table("n_rows", "env", "model", "sum", sort=False).iloc[:, 0]
    studied, falls, report = result._findings or (None, None, None)
    scores = by_env.to_numpy()
    low, high = scale.shown(scores).min(), scale.shown(scores).max()
    places = _percent(scale.shown(scores), low, high)
    return {
        "result": result,
        "version": __version__,
        "scale": scale,
        "sentences": sentences(summary, by_env, result.scoring),
        "has_baseline": BASELINE in by_env,
        "sure": summary["beyond_chance"][0],
        "summary": summary_in_words(summary, by_env, result.scoring),
        "envs": list(zip(names_of(by_env.index), sizes, scores, places, strict=True)),
        "places_by_model": places.T,
        "axis": [scale.number(value) for value in (low, (low + high) / 2, high)],
        "n_rows": sizes.sum(),
        "studied": studied,
        "importances": None if falls is None else _important(falls, by_env[studied].mean(), scale),
        "instability": None if report is None else _unstable(report),
    }


def _percent(values: Array, low: float, high: float) -> Array:
    """Where values lie along an axis."""
    return np.round(100 * (values - low) / (high - low) if high > low else 50 + 0 * values, 1)


def _important(falls: pd.Series, score: float, scale: Scale) -> dict[str, Any]:
    shown = scale.gain(score, falls[falls > 0.01 * falls.max()].head(_MOST_COLUMNS))
    rows = zip(shown.index, shown, _percent(shown.to_numpy(), 0, shown.max()), strict=True)
    return {"rows": list(rows), "n_columns": len(falls)}


def _unstable(report: InstabilityReport) -> dict[str, Any]:
    changes, rows = report._changes(), []
    shown = changes.head(_MOST_COLUMNS)
    effects = report._by_env("effect").loc[shown.index].to_numpy()
    for (name, change), effect in zip(shown.items(), effects, strict=True):
        effect = effect[np.isfinite(effect)]
        limit, opposes = np.abs(effect).max(), effect * np.median(effect) < 0
        rows.append(
            (name, change, list(zip(_percent(effect, -limit, limit), opposes, strict=True)))
        )
    tracking = report.features.index[report.features["pattern"] == "tracks env"]
    return {
        "rows": rows,
        "n_more": len(changes) - len(rows),
        "tracking": [*tracking[:_MOST_COLUMNS]],
    }
