"""A comparison as one HTML file that needs nothing else."""

import base64
import io
import os
import re
import warnings
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

import pandas as pd

from gpuirf._deploy.atomic import replacing
from gpuirf._extras import import_extra
from gpuirf._version import __version__
from gpuirf.plots._axes import names_of, new_axes, score_in_words

from .instability import InstabilityReport
from .wording import BASELINE, number_format, sentences, summary_in_words

_MOST_COLUMNS = 12
_PATTERNS = {
    "reverses": "Points the opposite way in",
    "fades": "Loses most of its effect in",
    "varies": "Is weaker in",
}
_SCORES = {
    "roc_auc": "AUC is the chance that a model ranks a positive case above a negative one: 0.5 is "
    "guessing, and 1 is perfect.",
    "accuracy": "Accuracy is the share of rows whose class a model gets right.",
    "r2": "R² is the share of the target's variation that a model explains: 1 is perfect.",
}
_ERRORS = "The score is an error with a minus sign, so the closer to 0, the better."


def write_page(result: Any, path: str | os.PathLike[str]) -> None:
    with replacing(Path(path)) as [draft]:
        template = _environment().from_string(
            resources.files(__package__).joinpath("page.html").read_text("utf-8")
        )
        draft.write_text(template.render(_contents(result)), "utf-8", errors="replace")


def _environment() -> Any:
    jinja2 = import_extra("jinja2", "The page", "plot")
    import_extra("matplotlib", "The page", "plot")
    return jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )


def _contents(result: Any) -> dict[str, Any]:
    summary, by_env, scoring = result.summary(), result.by_env(), result.scoring
    by_env = by_env[summary["model"]]
    sizes = result.scores.pivot_table("n_rows", "env", "model", "sum", sort=False).iloc[:, 0]
    studied, importances, report = result._findings or (None, None, None)
    return {
        "result": result,
        "version": __version__,
        "number": number_format(by_env),
        "score": score_in_words(scoring),
        "score_meaning": _SCORES.get(scoring, _ERRORS if scoring.startswith("neg_") else ""),
        "sentences": sentences(summary, by_env, scoring),
        "has_baseline": BASELINE in by_env,
        "sure": summary["beyond_chance"][0],
        "summary": summary_in_words(summary, by_env),
        "envs": list(zip(names_of(by_env.index), sizes, by_env.to_numpy().tolist(), strict=True)),
        "n_rows": sizes.sum(),
        "scores_picture": _picture(result.plot, 3.8),
        "studied": studied,
        "importances": _important(importances),
        "instability": _unstable(report),
    }


def _important(falls: pd.Series | None) -> dict[str, Any] | None:
    if not isinstance(falls, pd.Series):
        return None
    shown = falls[falls > 0.01 * falls.max()].head(_MOST_COLUMNS)
    rows = [(name, fall, 100 * fall / shown.max()) for name, fall in shown.items()]
    return {"rows": rows, "n_columns": len(falls)}


def _unstable(report: InstabilityReport | None) -> dict[str, Any] | None:
    if not isinstance(report, InstabilityReport):
        return None
    features = report.features
    found = features[features["pattern"].isin([*_PATTERNS])]
    shown = found.head(_MOST_COLUMNS)
    where = names_of(shown["weakest_env"].infer_objects())
    rows = list(zip(shown.index, shown["pattern"].map(_PATTERNS), where, strict=True))
    height = max(1.6 + 0.4 * len(shown), 3)
    return {
        "rows": rows,
        "n_more": len(found) - len(shown),
        "tracking": features.index[features["pattern"] == "tracks env"][:_MOST_COLUMNS].tolist(),
        "picture": rows
        and _picture(InstabilityReport(shown, report.effects, report.unit).plot, height),
    }


def _picture(draw: Callable[[Any], Any], height: float) -> str:
    """An SVG image in base64. As an image it can run nothing, and it uses the reader's fonts."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure, text = Figure(), io.StringIO()
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "gpuirf", "text.usetex": False}
    with rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        draw(new_axes(figure, height))
        figure.savefig(text, format="svg", metadata={"Date": None})
    valid = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", " ", text.getvalue())  # XML forbids them
    return base64.b64encode(valid.encode(errors="replace")).decode()
