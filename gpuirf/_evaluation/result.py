"""What a sweep measured, and what follows from it."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from gpuirf.plots._penalties import draw_curve

from .chance import CONSTANT, PLAIN, gains_beyond_chance


@dataclass(frozen=True, eq=False)
class SweepResult:
    """What `penalty_sweep` measured.

    Attributes
    ----------
    scores : pandas.DataFrame
        One row per score. `model` is "invariant" or "stable", or "plain" for the plain forest
        beside them; `split` is "train" or "holdout"; then `penalty`, `repeat`, `fold`, `env` and
        `score`.
    scoring : str
        The score's name. Higher is better.
    block_scores : pandas.DataFrame or None
        What `beats_plain` rests on: the holdout scores of random blocks of rows, averaged over
        folds and repeats, by `model`, `penalty`, `env` and `block`. With None, or a scorer that
        takes no block, each environment counts as one.
    """

    scores: pd.DataFrame
    scoring: str
    block_scores: pd.DataFrame | None = None

    @property
    def best_penalty(self) -> float:
        """The penalty with the highest mean holdout score, and the smallest of any that tie."""
        table = self.summary().set_index("penalty")
        return float(table["mean"][table["model"] != PLAIN].idxmax())

    @property
    def beats_plain(self) -> bool:
        """Whether `best_penalty` beats the plain forest by more than chance would give.

        This allows for which rows happened to be scored, and for having picked the best of many
        penalties. It does not allow for which environments you happen to have. Under any score but
        AUC a forest gains on noise just by learning less, so it must beat a constant too.
        """
        return self._beats(PLAIN) and self._beats(CONSTANT)

    def _beats(self, rival: str) -> bool:
        blocks = self.block_scores
        if blocks is None or blocks["score"].isna().all():
            blocks = self.scores[self.scores["split"] == "holdout"].assign(block=0)
        if rival == PLAIN:
            table = self.summary()
            if table["model"][table["mean"].idxmax()] == PLAIN:
                return False
        elif blocks["score"][blocks["model"] == rival].isna().all():
            return True  # it was not scored, or its score is undefined
        return gains_beyond_chance(blocks, self.best_penalty, rival)

    def summary(self, split: str = "holdout") -> pd.DataFrame:
        """Return one row for the plain forest and one for each penalty.

        An environment's score is its mean over the folds. `mean` and `worst` are taken over the
        environments in each repeat, then averaged over the repeats; `mean_std` and `worst_std` are
        their standard deviations there (NaN for one repeat). A column for each environment follows.
        """
        if split not in ("train", "holdout"):
            raise ValueError(f'split={split!r} is not valid. It must be "train" or "holdout".')
        keys = ["model", "penalty"]
        scores = self.scores[self.scores["split"] == split]
        by_env = scores.pivot_table("score", [*keys, "repeat"], "env")
        overall = pd.DataFrame({"mean": by_env.mean(axis=1), "worst": by_env.min(axis=1)})
        table = overall.groupby(keys).mean().join(overall.groupby(keys).std().add_suffix("_std"))
        table = table[["mean", "mean_std", "worst", "worst_std"]]
        envs = by_env.groupby(keys).mean()
        envs.columns = [f"env {env}" for env in envs.columns]
        table = table.join(envs).reset_index()
        return table.sort_values(
            "model", key=lambda m: m != PLAIN, kind="stable", ignore_index=True
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw the penalty curve, as `gpuirf.plots.penalty_curve` does, and return its axes."""
        summaries = {split: self.summary(split) for split in ("train", "holdout")}
        return draw_curve(self.scores, summaries, self.scoring, self.best_penalty, ax)
