"""One description of how any fitted model's trees add up, which every export reads."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuirf._estimators.model import check_model
from gpuirf._model.forest import Forest
from gpuirf._types import Array


class Layout(NamedTuple):
    """A forest averages leaves that hold every output. A booster adds scalar leaves to a base.

    There is an output for each class, or one for regression.
    """

    forest: Forest
    base: Array  # (outputs,)
    output_of_tree: Array | None  # None in a forest
    link: str  # "identity", "log" or "softmax"

    @staticmethod
    def of(model: Any) -> "Layout":
        check_model(model)
        check_is_fitted(model)
        forest = model._forest
        if not hasattr(model, "base_score_"):
            return Layout(forest, np.zeros(forest.value.shape[1]), None, "identity")
        base = model.base_score_
        output = np.repeat(np.arange(len(base)), forest.n_trees // len(base))
        if model._classifies and len(model.classes_) == 2:
            # The logistic link is a softmax in which the first class scores 0.
            base, output = np.append(0.0, base), output + 1
        return Layout(forest, base, output, "softmax" if model._classifies else "identity")

    @property
    def averaged(self) -> bool:
        return self.output_of_tree is None

    def trees(self) -> list[Forest]:
        return [self.forest.trees(t, t + 1) for t in range(self.forest.n_trees)]
