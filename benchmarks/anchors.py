"""anchorboosting behind scikit-learn's interface, with the environments as its anchors."""

from typing import Any, Self

import numpy as np
import pandas as pd
from anchorboosting import AnchorBooster
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

# It has no default. 1 is ordinary boosting, and 2 counts the environments' mean errors twice.
GAMMA = 2.0


def _fit(objective: str, X: pd.DataFrame, y: Any, env: Any) -> AnchorBooster:
    model = AnchorBooster(GAMMA, objective=objective, num_threads=1, verbose=-1)
    return model.fit(X, np.asarray(y, np.float64), Z=pd.factorize(env)[0])


class AnchorRegressor(RegressorMixin, BaseEstimator):
    def fit(self, X: pd.DataFrame, y: Any, env: Any) -> Self:
        self.model_ = _fit("regression", X, y, env)
        return self

    def predict(self, X: pd.DataFrame) -> Any:
        return self.model_.predict(X)


class AnchorClassifier(ClassifierMixin, BaseEstimator):
    """It knows only two classes, so each of more is set against the rest."""

    def fit(self, X: pd.DataFrame, y: Any, env: Any) -> Self:
        self.classes_ = np.unique(y)
        fitted = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        self.models_ = [_fit("binary", X, y == label, env) for label in fitted]
        return self

    def predict_proba(self, X: pd.DataFrame) -> Any:
        shares = np.column_stack([model.predict(X) for model in self.models_])
        if len(self.models_) == 1:
            return np.hstack([1 - shares, shares])
        return shares / shares.sum(axis=1, keepdims=True)

    def predict(self, X: pd.DataFrame) -> Any:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
