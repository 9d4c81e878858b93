"""A comparison in words, for the terminal and the page alike."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gpuirf.plots._axes import names_of, score_in_words

BASELINE = "baseline"
# Two differences are too often alike by accident, as scores of few rows move in steps.
LEAST_TO_TEST = 3


def number_format(by_env: pd.DataFrame) -> Callable[..., str]:
    """One number of decimals for all scores, so that they line up: three for AUC."""
    typical = np.median(np.abs(by_env.to_numpy())) or 1.0
    decimals = 3 if 0.1 <= typical <= 1 else int(max(3 - np.floor(np.log10(typical)), 0))

    def written(value: float, sign: str = "") -> str:
        if 0 < abs(value) < 0.5 * 10**-decimals or abs(value) >= 1e12 or decimals > 8:
            return f"{value:{sign}.2g}"
        return f"{value:{sign}z,.{decimals}f}"

    return written


def summary_in_words(summary: pd.DataFrame, by_env: pd.DataFrame) -> pd.DataFrame:
    """The summary's cells as text, without the columns that have nothing to say."""
    number, n_envs = number_format(by_env), len(by_env)
    table = {
        "Model": summary["model"],
        "Average": summary["mean"].map(number),
        "Worst": summary["worst"].map(number),
        "Worst in": names_of(summary["worst_env"]),
        "Expect in a new one": summary["expect_low"].map(number)
        + " to "
        + summary["expect_high"].map(number),
    }
    if n_envs == 1:
        table = {name: table[name] for name in ("Model", "Average")}
    if len(summary) > 1:
        unproven = "no" if n_envs >= LEAST_TO_TEST else "too few to tell"
        table |= {
            "Lead": [number(lead, "+") for lead in summary["lead"]],
            "Over": summary["rival"],
            "Ahead in": [f"{wins} of {n_envs}" for wins in summary["wins"]],
            "Beyond chance": np.select(
                [summary["beyond_chance"], summary["lead"] > 0], ["yes", unproven], "-"
            ),
        }
    return pd.DataFrame(table)


def sentences(summary: pd.DataFrame, by_env: pd.DataFrame, scoring: str) -> list[str]:
    """The first is the headline."""
    number, n_envs = number_format(by_env), len(by_env)
    best = next(summary.itertuples())
    name, [worst_env] = _called(best.model), names_of(pd.Series([best.worst_env]))
    if len(summary) == 1:
        said = [f"{name} is the only model, so it has no lead to test."]
    else:
        said = _lead_sentences(best, number, scoring, n_envs)
    if n_envs == 1:
        said.append(
            f"{name} scores {number(best.mean)}. One environment gives no range for the next."
        )
    else:
        said += [
            f"{name} scores {number(best.mean)} on average, and {number(best.worst)} at its worst, "
            f"in {worst_env}.",
            f"In a new environment like these, expect {number(best.expect_low)} to "
            f"{number(best.expect_high)}, 9 times in 10.",
        ]
    said += [
        f"{_called(other.model)} beats the baseline beyond chance, by {number(other.lead)}."
        for other in summary[1:].itertuples()
        if other.beyond_chance
    ]
    return [sentence[0].upper() + sentence[1:] for sentence in said]


def _lead_sentences(best: Any, number: Callable[..., str], scoring: str, n_envs: int) -> list[str]:
    name, rival = _called(best.model), _called(best.rival)
    gap = f"{number(best.lead)} in {score_in_words(scoring.removeprefix('neg_'))}"
    if scoring.startswith("neg_") and best.mean <= 0 < best.lead:
        gap += f" ({100 * best.lead / (best.lead - best.mean):.3g}% less)"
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
