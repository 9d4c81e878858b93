"""What a comparison measured, and what follows from it.

The environments are taken as independent draws, and Student's t allows for how few they are. An
environment's score already holds the noise of its own rows, so that is allowed for too.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from gpuirf._types import Array
from gpuirf.plots import draw_scores
from gpuirf.plots._axes import score_in_words

from .page import write_page
from .wording import BASELINE, LEAST_TO_TEST, sentences

_COVERAGE, _LEVEL = 0.9, 0.05
_FROM_ZERO = re.compile("auc|accuracy|precision|recall|f1|jaccard")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` measured. Printing it gives its `verdict`.

    Attributes
    ----------
    scores : pandas.DataFrame
        One row per `model`, `fold` and `env`, with the `n_rows` that were scored and the `score`.
        A score that any model lacks is left out for all.
    scoring : str
        The score's name. Higher is better.
    method : str
        How rows were held out, in words.
    notes : tuple of str
        What to bear in mind, such as a column that gives the target away.
    target : str or None
        The name of y.
    env_name : str or None
        The name of the column that held the environments.
    baseline_name : str or None
        That of the baseline's.
    """

    scores: pd.DataFrame
    scoring: str
    method: str = ""
    notes: tuple[str, ...] = ()
    target: str | None = None
    env_name: str | None = None
    baseline_name: str | None = None

    def by_env(self) -> pd.DataFrame:
        """Return the scores by environment (rows) and model (columns), averaged over folds."""
        return self.scores.pivot_table("score", "env", "model", sort=False)

    def summary(self) -> pd.DataFrame:
        """Return one row for each model, the best first. Each environment counts the same.

        - `mean` and `worst` are over the environments, and `worst_env` is where the worst was.
        - A new environment's score should lie from `expect_low` to `expect_high` 9 times in 10.
          That takes two environments, and the fewer there are, the wider it is.
        - `rival` is the baseline or, for the baseline itself or without one, the best other model.
          `lead` is the mean score less the rival's, `lead_error` its standard error, and `wins`
          counts the environments in which the model is ahead.
        - `p_value` is from a paired t-test over the environments, which takes three of them. Errors
          are compared by their ratio. It allows for how many models were tried, and a model with no
          baseline must lead all the others. `beyond_chance` is whether it is 0.05 or less.

        The range and the test take the environments as independent, and the new one as like them.
        Neither holds for periods with a steady trend.
        """
        table = self.by_env()
        means = table.mean().sort_values(ascending=False, kind="stable")
        return pd.DataFrame([self._row(table[means.index], name) for name in means.index])

    def _row(self, table: pd.DataFrame, name: str) -> dict[str, Any]:
        own, others = table[name], table.columns.drop(name)
        rivals = [BASELINE] if BASELINE in others else list(others)
        leads = (own - (table[rivals[0]] if rivals else np.nan)).to_numpy()
        chances = [
            chance_of_lead(own.to_numpy(), table[rival].to_numpy(), self.scoring)
            for rival in rivals
        ]
        # With a baseline, each row makes a claim of its own. Without, only the best can lead, and
        # it must lead all the others. Doubling then allows for not having named it beforehand.
        n_claims = table.shape[1] if BASELINE in table else 2
        p_value = np.minimum(n_claims * np.max(chances or np.nan), 1.0)
        low, high = range_to_expect(own.to_numpy(), self.scoring)
        return {
            "model": name,
            "mean": own.mean(),
            "worst": own.min(),
            "worst_env": own.idxmin(),
            "expect_low": low,
            "expect_high": high,
            "rival": rivals[0] if rivals else None,
            "lead": leads.mean(),
            "lead_error": standard_error(leads),
            "wins": int((leads > 0).sum()),
            "p_value": p_value,
            "beyond_chance": bool(p_value <= _LEVEL),
        }

    def verdict(self) -> str:
        """Return who wins, by how much and how surely, in a few sentences, and then the `notes`.

        Here and on the page, errors are positive, and a squared one is given by its root.
        """
        return "\n".join([*sentences(self.summary(), self.by_env(), self.scoring), *self.notes])

    def plot(self, ax: Any = None) -> Any:
        """Draw each model's score in each environment, and return the axes."""
        table = self.by_env()
        tables = {name: table[[name]] for name in self.summary()["model"]}
        return draw_scores(tables, table.index.to_numpy(), score_in_words(self.scoring), ax)

    def to_html(self, path: str | os.PathLike[str], *, notes: Sequence[str] = ()) -> None:
        """Write the verdict, the scores and the columns behind them as one self-contained page.

        The first call fits the best model again in each fold, to see which columns matter to it.
        The page holds names and scores, and no rows. Needs the extra ``plot``.

        Parameters
        ----------
        path : str or path
            The file is replaced whole, or not at all.
        notes : sequence of str, default=()
            Sentences to show beside the result's own, such as how the table was prepared.
        """
        write_page(self, path, [notes] if isinstance(notes, str) else notes)

    @cached_property
    def _findings(self) -> Any:
        """The best fitted model's name, its importances, and the instability report.

        `compare` leaves a function that works them out, as `_study`.
        """
        study = vars(self).get("_study")
        return study and study()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds what the page needs, and neither the rows nor the models."""
        return vars(self) | {"_findings": self._findings, "_study": None}

    def __repr__(self) -> str:
        return self.verdict()


def range_to_expect(scores: Array, scoring: str) -> tuple[float, float]:
    """The prediction interval for one more score."""
    n = len(scores)
    if n < 2:
        return np.nan, np.nan
    is_error, in_logs = scoring.startswith("neg_"), _go_by_factors(scores, scoring)
    values = np.log(-scores) if in_logs else scores
    half = stats.t.ppf((1 + _COVERAGE) / 2, n - 1) * values.std(ddof=1) * np.sqrt(1 + 1 / n)
    low, high = values.mean() - half, values.mean() + half
    if in_logs:
        return -np.exp(high), -np.exp(low)
    is_share = _FROM_ZERO.search(scoring) and ((scores >= 0) & (scores <= 1)).all()
    at_most_one = is_share or re.match("[rd]2|explained_variance|matthews|spearman", scoring)
    most = 1.0 if at_most_one else 0.0 if is_error and scores.max() <= 0 else np.inf
    return max(low, 0.0) if is_share else low, min(high, most)


def standard_error(leads: Array) -> float:
    return leads.std(ddof=1) / np.sqrt(len(leads)) if len(leads) > 1 else np.nan


def chance_of_lead(own: Array, rival: Array, scoring: str) -> float:
    """How often two equally good models would show so steady a lead: a paired t-test."""
    if len(own) < LEAST_TO_TEST:
        return np.nan
    leads = own - rival
    if leads.mean() > 0 and _go_by_factors(np.append(own, rival), scoring):
        leads = np.log(rival / own)
    if np.ptp(leads) <= 1e-9 * np.abs(leads).max():  # with no spread, only the signs are evidence
        return 0.5 ** len(leads) if leads[0] > 0 else 1.0
    return stats.t.sf(leads.mean() / standard_error(leads), len(leads) - 1)


def _go_by_factors(scores: Array, scoring: str) -> bool:
    """Errors differ between environments by factors, so they are judged on a logarithmic scale."""
    return scoring.startswith("neg_") and bool((scores < 0).all())
