"""Write, edit and compare model files."""

import io
import json
import pickle
import zipfile

import numpy as np
import pytest

import gpuirf
from tests.fixtures.contents import FOLDER
from tests.helpers import assert_same_forest, make_table

X, Y, ENV = make_table(missing=0.1)
SAMPLE = FOLDER / "v1" / "classifier.gpuirf"


def fit(X=X, y=Y, env=ENV, **parameters):
    defaults = {"n_estimators": 3, "max_depth": 3, "random_state": 0}
    return gpuirf.StableForestClassifier(**defaults | parameters).fit(X, y, env=env)


def reload(model, path):
    gpuirf.save(model, path)
    return gpuirf.load(path)


def assert_same_value(a, b):
    """Equal, and of the same types all the way down."""
    assert type(a) is type(b)
    if isinstance(a, np.ndarray):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if a.dtype != object:
            assert a.tobytes() == b.tobytes()
            return
    if isinstance(a, dict):
        a, b = list(a.items()), list(b.items())
    if isinstance(a, tuple | list | np.ndarray):
        for pair in zip(a, b, strict=True):
            assert_same_value(*pair)
    else:
        assert repr(a) == repr(b)
        assert getattr(a, "unit", None) == getattr(b, "unit", None)


def assert_same_model(a, b):
    assert type(a) is type(b)
    assert vars(a).keys() == vars(b).keys()
    assert_same_forest(a, b)
    assert a._columns == b._columns
    if a._profile:
        assert_same_value(vars(a._profile), vars(b._profile))
    ours, theirs = a.__getstate__(), b.__getstate__()
    assert ours.keys() == theirs.keys()
    for name in ours.keys() - {"_forest", "_columns", "_profile"}:
        assert_same_value(ours[name], theirs[name])


def modules_named_in(value):
    """The package's modules that a pickle names, or that one of `value` would."""
    found = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(module)
            return super().find_class(module, name)

    Spy(io.BytesIO(value if isinstance(value, bytes) else pickle.dumps(value))).load()
    return {module for module in found if module.startswith("gpuirf")}


def unpack(path=SAMPLE):
    with np.load(path, allow_pickle=False) as archive:
        members = dict(archive)
    return json.loads(members.pop("model.json")), members


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def pack(path, manifest, arrays, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("model.json", json.dumps(manifest))
        for name, array in arrays.items():
            archive.writestr(f"{name}.npy", array if isinstance(array, bytes) else npy(array))


def assert_refused(path, cause=""):
    with pytest.raises(ValueError, match=f"(?s)not a gpuirf model file.*{cause}"):
        gpuirf.load(path)
