"""What a sweep measured, and whether its best penalty gains more than chance would give it.

The holdout rows are dealt at random into blocks, and every model is scored on every block. If no
penalty gains, a block's differences from a rival are as likely to have the other sign. So flipping
the signs of whole blocks shows how far the best of all the penalties gets by chance, however alike
or unlike their models are.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpuirf._model.kinds import KINDS
from gpuirf.plots import penalty_curve

from .wording import Scale

PLAIN, CONSTANT, _ZERO = "plain", "constant", "penalty 0"

_FLIPS, _FLIPS_AT_ONCE = 4000, 100
# How often chance may do as well. Against another model that is under the usual 5%, since folds
# train on each other's rows, which ties their scores together. A constant is hard to beat on noise.
_LEVELS = {PLAIN: 0.025, _ZERO: 0.025, CONSTANT: 0.1}


@dataclass(frozen=True, eq=False, repr=False)
class SweepResult:
    """What `penalty_sweep` measured. Printing it gives its `verdict`.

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
    unpenalised : SweepResult or None
        The scores of the same model at penalty 0, whether or not that was among the penalties.
    notes : tuple of str
        What to bear in mind, such as folds that train on later periods.
    """

    scores: pd.DataFrame
    scoring: str
    block_scores: pd.DataFrame | None = None
    unpenalised: "SweepResult | None" = None
    notes: tuple[str, ...] = ()

    @property
    def best_penalty(self) -> float:
        """The penalty with the highest mean holdout score, and the smallest of any that tie."""
        return float(self._means().idxmax())

    @property
    def beats_plain(self) -> bool:
        """Whether the model at `best_penalty` beats the plain one by more than chance would give.

        This allows for which rows happened to be scored, and for having picked the best of many
        penalties. It does not allow for which environments you happen to have. Under any score but
        AUC a forest gains on noise just by learning less, so it must beat a constant too.
        """
        summary = self.summary()
        return summary["model"][summary["mean"].idxmax()] != PLAIN and self._beats(PLAIN)

    @property
    def penalty_gain(self) -> float:
        """What `best_penalty` adds to the mean holdout score of the same model at penalty 0.

        A stable model differs from a plain one without any penalty, as by the columns that it
        drops, so this can be far less than its lead over the plain one.
        """
        at_zero = (self.unpenalised or self)._means().get(0.0, np.nan)
        return float(self._means().max() - at_zero)

    def verdict(self) -> str:
        """Return what the best penalty adds and how surely, in a few sentences, and the `notes`."""
        summary, best, gain = self.summary(), self._means().max(), self.penalty_gain
        kind, plain = KINDS[summary["model"].iloc[-1]], summary["mean"].iloc[0]
        rival = "plain booster" if kind.sums_trees else "plain forest"
        scale = Scale(self.scoring, summary["mean"])
        said = [
            f"The best penalty is {self.best_penalty:g}. Its {scale.name} is {scale.write(best)} "
            f"on average, against the {rival}'s {scale.write(plain)}."
        ]
        if gain > 0:
            sure = self._beats(_ZERO)
            said.append(
                f"The penalty itself gains {scale.number(scale.gain(best, gain))} over penalty 0, "
                + ("which is more than chance would give." if sure else "which may be noise.")
            )
        elif gain <= 0:  # NaN if an earlier release did not score penalty 0
            said.append("No penalty adds anything over penalty 0.")
        if self.beats_plain:
            said.append(f"Taken as a whole, the {kind.title} beats the {rival} beyond chance.")
        elif best > plain:
            said.append(f"The {kind.title} is not clearly better than the {rival}.")
        else:
            said.append(f"No penalty beats the {rival} here.")
        said.append("This holds only for environments like those that were scored.")
        return "\n".join([*said, *self.notes])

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
        return penalty_curve(self, ax)

    def _means(self) -> pd.Series:
        """The mean holdout score, by penalty."""
        table = self.summary().set_index("penalty")
        return table["mean"][table["model"] != PLAIN]

    def _blocks(self) -> pd.DataFrame:
        if self.block_scores is None or self.block_scores["score"].isna().all():
            return self.scores[self.scores["split"] == "holdout"].assign(block=0)
        return self.block_scores

    def _beats(self, rival: str) -> bool:
        """Whether `best_penalty` beats `rival` beyond chance, and a constant if that was scored."""
        blocks = self._blocks()
        swept = blocks[~blocks["model"].isin([PLAIN, CONSTANT])]
        rivals = dict(list(blocks.groupby("model")))
        if rival == _ZERO:
            zero = (self.unpenalised or self)._blocks()
            rivals[_ZERO] = zero[zero["model"].isin(swept["model"]) & (zero["penalty"] == 0)]
        has_constant = CONSTANT in rivals and rivals[CONSTANT]["score"].notna().any()
        return all(
            _beyond_chance(swept, self.best_penalty, rivals[name], _LEVELS[name])
            for name in [rival, CONSTANT][: 1 + has_constant]
        )

    def __repr__(self) -> str:
        return self.verdict()


def _beyond_chance(swept: pd.DataFrame, penalty: float, rival: pd.DataFrame, level: float) -> bool:
    """Whether `penalty` gains on the rival. Both tables hold scores by env and block."""
    table = swept.pivot_table("score", ["env", "block"], "penalty")
    table = table.sub(rival.groupby(["env", "block"])["score"].mean(), axis=0)
    table = table[np.isfinite(table).all(axis=1)]
    if table.empty:
        return False
    # As in the summary, each environment counts the same.
    env = table.index.codes[0]
    gains = table.to_numpy() / np.bincount(env)[env, None]
    gains /= np.abs(gains).max() or 1.0
    spread = np.linalg.norm(gains, axis=0)
    gains /= np.where(spread > 0, spread, 1.0)
    found = gains[:, table.columns == penalty].sum()
    rng, as_good = np.random.default_rng(0), 0
    for _ in range(_FLIPS // _FLIPS_AT_ONCE):
        signs = rng.choice([-1.0, 1.0], (_FLIPS_AT_ONCE, len(gains)))
        as_good += ((signs @ gains).max(axis=1) >= found - 1e-9).sum()
    return bool(as_good <= level * _FLIPS)
