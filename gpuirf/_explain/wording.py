"""Scores and comparisons in words, for the terminal and the page alike."""

from typing import Any

import numpy as np
import pandas as pd

from gpuirf.plots._axes import names_of, score_in_words

BASELINE = "baseline"
# Two differences are too often alike by accident, as scores of few rows move in steps.
LEAST_TO_TEST = 3
_MEANINGS = {
    "roc_auc": "the chance that a model ranks a positive case above a negative one: 0.5 is "
    "guessing, and 1 is perfect",
    "accuracy": "the share of rows whose class a model gets right",
    "r2": "the share of the target's variation that a model explains: 1 is perfect",
    "neg_mean_squared_error": "the root mean squared error, in the target's own units",
}


class Scale:
    """Scores as a reader thinks of them. An error is positive, and in the target's own units."""

    def __init__(self, scoring: str, scores: Any) -> None:
        self.is_error = scoring.startswith("neg_") and bool(np.nanmax(scores) <= 0)
        self._is_square = self.is_error and scoring == "neg_mean_squared_error"
        self.name = score_in_words(scoring.removeprefix("neg_") if self.is_error else scoring)
        self.name = "typical miss" if self._is_square else self.name
        meaning = f" That is {_MEANINGS[scoring]}." if scoring in _MEANINGS else ""
        better = "lower" if self.is_error else "higher"
        self.explained = f"The score is {self.name}, and {better} is better.{meaning}"
        # One number of decimals for all scores, so that they line up: three for AUC.
        typical = np.nanmedian(np.abs(self.shown(np.asarray(scores, float)))) or 1.0
        self._decimals = 3 if 0.1 <= typical <= 1 else int(max(3 - np.floor(np.log10(typical)), 0))

    def shown(self, score: Any) -> Any:
        return np.abs(score) ** (0.5 if self._is_square else 1) if self.is_error else score

    def gain(self, score: Any, lead: Any) -> Any:
        """What a `score` that is `lead` above another has gained on it, on this scale."""
        return self.shown(score - lead) - self.shown(score) if self._is_square else lead

    def write(self, score: float) -> str:
        return self.number(self.shown(score))

    def span(self, low: float, high: float) -> str:
        return " to ".join(map(self.write, (high, low) if self.is_error else (low, high)))

    def number(self, value: float, sign: str = "") -> str:
        decimals = self._decimals
        if 0 < abs(value) < 0.5 * 10**-decimals or abs(value) >= 1e12 or decimals > 8:
            return f"{value:{sign}.2g}"
        return f"{value:{sign}z,.{decimals}f}"


def summary_in_words(summary: pd.DataFrame, by_env: pd.DataFrame, scoring: str) -> pd.DataFrame:
    """The summary's cells as text, without the columns that have nothing to say."""
    scale, n_envs = Scale(scoring, by_env), len(by_env)
    table = {
        "Model": summary["model"],
        "Average": summary["mean"].map(scale.write),
        "Worst": summary["worst"].map(scale.write),
        "Worst in": names_of(summary["worst_env"]),
        "Expect in a new one": list(map(scale.span, summary["expect_low"], summary["expect_high"])),
    }
    if n_envs == 1:
        table = {name: table[name] for name in ("Model", "Average")}
    if len(summary) > 1:
        unproven = "no" if n_envs >= LEAST_TO_TEST else "too few to tell"
        table |= {
            "Lead": [scale.number(v, "+") for v in scale.gain(summary["mean"], summary["lead"])],
            "Over": summary["rival"],
            "Ahead in": [f"{wins} of {n_envs}" for wins in summary["wins"]],
            "Beyond chance": np.select(
                [summary["beyond_chance"], summary["lead"] > 0], ["yes", unproven], "-"
            ),
        }
    return pd.DataFrame(table)


def sentences(summary: pd.DataFrame, by_env: pd.DataFrame, scoring: str) -> list[str]:
    """The first is the headline."""
    scale, n_envs = Scale(scoring, by_env), len(by_env)
    best = next(summary.itertuples())
    name, [worst_env] = _called(best.model), names_of(pd.Series([best.worst_env]))
    if len(summary) == 1:
        said = [f"{name} is the only model, so it has no lead to test."]
    else:
        said = _lead_sentences(best, scale, n_envs)
    scores = f"{name} {f'has a {scale.name} of' if scale.is_error else 'scores'}"
    if n_envs == 1:
        said.append(
            f"{scores} {scale.write(best.mean)}. One environment gives no range for the next."
        )
    else:
        said += [
            f"{scores} {scale.write(best.mean)} on average, and {scale.write(best.worst)} at its "
            f"worst, in {worst_env}.",
            "In a new environment like these, expect "
            f"{scale.span(best.expect_low, best.expect_high)}, 9 times in 10.",
        ]
    said += [
        f"{_called(other.model)} beats the baseline beyond chance, by "
        f"{scale.number(scale.gain(other.mean, other.lead))}."
        for other in summary[1:].itertuples()
        if other.beyond_chance
    ]
    return [sentence[0].upper() + sentence[1:] for sentence in said]


def _lead_sentences(best: Any, scale: Scale, n_envs: int) -> list[str]:
    name, rival, gain = _called(best.model), _called(best.rival), scale.gain(best.mean, best.lead)
    gap = f"{scale.number(gain)} in {scale.name}"
    if scale.is_error and best.lead > 0:
        gap += f" ({100 * gain / scale.shown(best.mean - best.lead):.3g}% less)"
    if best.lead == 0:
        return [f"{name} and {rival} tie."]
    if best.model == BASELINE:
        headline = f"No model beats the baseline, which leads {rival} by {gap}"
    else:
        headline = f"{name} {'beats' if best.beyond_chance else 'leads'} {rival} by {gap}"
    if best.beyond_chance:
        said = [f"{headline}, and that is beyond chance."]
    elif n_envs < LEAST_TO_TEST:
        return [
            f"{headline}, but that cannot be tested.",
            f"It takes {LEAST_TO_TEST} scored environments to tell a lead from chance, and there "
            f"{'is one' if n_envs == 1 else 'are two'}.",
        ]
    elif best.rival == BASELINE:
        said = [f"{headline}, but chance could explain that."]
    else:
        said = [f"{headline}, but it may have come first by chance."]
    return [*said, f"It is ahead in {best.wins} of {n_envs} environments."]


def _called(model: str) -> str:
    return "the baseline" if model == BASELINE else f'"{model}"'
