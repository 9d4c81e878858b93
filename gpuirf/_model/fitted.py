"""What a fit gives back to its estimator, and the attributes that show it."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuirf._types import Array

from .forest import Forest
from .limits import MAX_ROWS
from .links import links_for
from .side_sums import Aligned, Spread

if TYPE_CHECKING:
    from gpuirf._data.columns import Columns

N_PERCENTILES = 101


class OutOfBag(NamedTuple):
    score: float
    values: Array  # class shares (rows, classes), or predictions (rows,)


class Selection(NamedTuple):
    """A stable model's verdict on each feature."""

    instability: Array
    kept: Array  # bool
    reasons: dict[str | int, str] | None = None  # for each dropped feature, by name or position
    # bool: the kept features that only part of the model uses, as the verdict on them was unclear.
    # None for no such feature.
    hedged: Array | None = None


class Boosting(NamedTuple):
    """What makes a `Forest` of scalar leaves a sum of trees, and the settings that it came to.

    Each output owns an equal run of the trees. Its score is its base plus the sum of their leaves.
    """

    base_score: Array  # float64 (outputs,): one for regression or two classes, else one a class
    # These two are None in an ensemble, whose members each have their own.
    n_rounds: int | None
    intercepts: bool | None
    link: str  # one of `links`: the score is this function of the prediction
    ordered: bool = False  # whether it predicts for the period after the last
    weights: dict[str, float] | None = None  # of an ensemble's members
    nonnegative: bool = False  # whether the target is known to have had no value below 0


@dataclass(frozen=True, eq=False)
class Profile:
    """What each feature looked like in the training rows, once encoded. All are float64."""

    # (features, N_PERCENTILES), from the lowest to the highest; NaN if it had no value. Numbers are
    # blurred unless many rows hold them, and the two ends lie outside all the rows.
    percentiles: Array
    missing: Array  # the share of rows with no value
    n_values: Array  # the number of rows with one
    most_equal: Array  # the most rows that share a value; inf if environments are often constant
    spread: Array  # about how wide a range a typical environment covers
    # The most rows that a stretch of the table may hold with no value (inf if environments often
    # have none), and with one and the same value.
    missing_run: Array
    equal_run: Array

    @staticmethod
    def from_0_3(
        percentiles: Array, missing: Array, repeats: Array, gaps: Array, **_: Array
    ) -> "Profile":
        """Release 0.3 kept the chances that the next row has the same value, or has none."""

        def run(chance: Array) -> Array:
            """As many rows as follow one another one time in a million."""
            return np.where(chance < 0.9, np.log(1e-6) / np.log(chance.clip(1e-6, 0.9)), np.inf)

        n_values, spread = np.full(len(missing), float(MAX_ROWS)), np.zeros(len(missing))
        runs = run(repeats), spread, run(gaps), run(repeats).clip(max=MAX_ROWS)
        return Profile(percentiles, missing, n_values, *runs)


# For each record: its fields, and the attributes that show them.
SELECTION = {
    "instability": "feature_instability_",
    "kept": "features_kept_",
    "reasons": "drop_reasons_",
    "hedged": "features_hedged_",
}
BOOSTING = {
    "base_score": "base_score_",
    "n_rounds": "n_estimators_",
    "intercepts": "env_intercepts_",
    "link": "_link",
    "ordered": "ordered_",
    "weights": "weights_",
    "nonnegative": "_nonnegative",
}
_OWN = {
    "columns": "_columns",
    "forest": "_forest",
    "backend": "backend_",
    "seed": "seed_",
    "envs": "envs_",
    "classes": "classes_",
    "reading": "_reading",
    "profile": "_profile",
    "known": "_known",
    "aligned": "_aligned",
    "spread": "_spread",
    "penalty": "invariance_penalty_",
}


def out_of_bag_names(classifies: bool) -> dict[str, str]:
    values = "oob_decision_function_" if classifies else "oob_prediction_"
    return {"score": "oob_score_", "values": values}


@dataclass(frozen=True)
class Fitted:
    """All that a fit gives. An estimator holds it whole, and shows parts of it as attributes."""

    columns: "Columns"
    forest: Forest
    backend: str
    seed: int
    envs: Array
    classes: Array | None
    selection: Selection | None = None
    out_of_bag: OutOfBag | None = None
    reading: dict[str, Any] | None = None  # how the command line read the table, as plain data
    boosting: Boosting | None = None
    profile: Profile | None = None  # None in a model from release 0.1 or 0.2
    penalty: float | None = None  # that a booster or an invariant forest came to
    # An ensemble's further sums of trees. The first is a model of the features and then the site.
    known: "Fitted | None" = None
    aligned: Aligned | None = None
    spread: Spread | None = None

    def attributes(self) -> dict[str, Any]:
        """Its parts, by the names that estimators show and that pickles and files store.

        None stands for one that it does not have.
        """
        shown = {name: getattr(self, field) for field, name in _OWN.items()}
        names = self.columns.names
        shown["feature_names_in_"] = None if names is None else np.array(names, object)
        shown["n_features_in_"], shown["n_outputs_"] = len(self.columns.kinds), 1
        shown["n_classes_"] = None if self.classes is None else len(self.classes)
        records: list[tuple[Any, dict[str, str]]] = [
            (self.selection, SELECTION),
            (self.boosting, BOOSTING),
            (self.out_of_bag, out_of_bag_names(self.classes is not None)),
        ]
        for record, named in records:
            # Copies, as the models of one path share their records.
            shown |= {name: copy.copy(getattr(record, f, None)) for f, name in named.items()}
        if self.selection and self.selection.hedged is None:
            shown["features_hedged_"] = np.zeros_like(self.selection.kept)
        return shown

    @staticmethod
    def from_attributes(shown: Mapping[str, Any]) -> "Fitted":
        """The record of a stored model."""

        def record(kind: Any, names: dict[str, str]) -> Any:
            values = {field: shown.get(name) for field, name in names.items()}
            return None if values[kind._fields[0]] is None else kind(**values)

        own: dict[str, Any] = {field: shown.get(name) for field, name in _OWN.items()}
        return Fitted(
            **own,
            selection=record(Selection, SELECTION),
            boosting=record(Boosting, BOOSTING),
            out_of_bag=record(OutOfBag, out_of_bag_names(own["classes"] is not None)),
        )


def added_in_0_3(shown: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that release 0.3 added, as they are for a model of an earlier release."""
    added: dict[str, Any] = {}
    if "features_kept_" in shown:
        added["features_hedged_"] = np.zeros(len(shown["features_kept_"]), bool)
    if "base_score_" in shown:
        link = links_for(len(shown.get("classes_", ())))[0]
        added |= {"_link": link, "ordered_": False, "_nonnegative": False}
    return added
