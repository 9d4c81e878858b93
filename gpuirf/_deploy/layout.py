"""One description of how any fitted model's trees add up, which every export reads."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuirf._estimators.model import check_model
from gpuirf._model.forest import Forest
from gpuirf._model.links import IDENTITY, LOGISTIC, SOFTMAX, class_scores
from gpuirf._types import Array


class Layout(NamedTuple):
    """A forest averages leaves that hold every output. Other models add scalar leaves to a base.

    There is an output for each class, or one for regression.
    """

    forest: Forest
    base: Array  # (outputs,)
    output_of_tree: Array | None  # None in a forest
    link: str  # never LOGISTIC, as two classes have two outputs here

    @staticmethod
    def of(model: Any) -> "Layout":
        check_model(model)
        check_is_fitted(model)
        fitted = model._fitted
        forest, boosting = fitted.forest, fitted.boosting
        if boosting is None:
            return Layout(forest, np.zeros(forest.value.shape[1]), None, IDENTITY)
        base, link = boosting.base_score, boosting.link
        output = np.repeat(np.arange(len(base)), forest.n_trees // len(base))
        if link == LOGISTIC:
            return Layout(forest, class_scores(link, base[None])[0], output + 1, SOFTMAX)
        return Layout(forest, base, output, link)

    @property
    def averaged(self) -> bool:
        return self.output_of_tree is None

    def trees(self) -> list[Forest]:
        return [self.forest.trees(t, t + 1) for t in range(self.forest.n_trees)]
