"""Match labels to the classes of a fitted model."""

import numpy as np

from gpuirf._types import Array


def class_indices(y: Array, classes: Array) -> Array:
    """Each label's position in `classes`. One that is not there is an error."""
    index = {label: k for k, label in enumerate(classes.tolist())}
    found = np.array([index.get(label, -1) for label in y.tolist()], np.intp)
    if (found < 0).any():
        raise ValueError(
            f"y holds {y[found < 0].tolist()[0]!r}, which is not one of the model's classes, "
            f"{classes.tolist()[:50]}. Drop those rows, label them as at fit, or fit a new model "
            "that has the class."
        )
    return found
