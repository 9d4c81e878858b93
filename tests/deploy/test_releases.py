"""What a release recorded of itself: its objects and files still open, and its programs run."""

import inspect
import json
import pickle
from dataclasses import fields, is_dataclass

import joblib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone

import gpuirf
from gpuirf._cli import main
from gpuirf._cli.parser import make_parser
from tests.fixtures import interface
from tests.fixtures.contents import FOLDER
from tests.fixtures.release import FRAME, TARGETS, answers, make_objects

from .files import assert_same_model, modules_named_in, reload

pytestmark = pytest.mark.filterwarnings("ignore::gpuirf.GpuirfWarning")

RELEASES = sorted(FOLDER.glob("release-*"))
PUBLIC_MODULES = {
    name for name, value in interface.public_names().items() if inspect.ismodule(value)
}
READERS = {
    "pickle": lambda folder: pickle.loads((folder / "objects.pickle").read_bytes()),
    "joblib": lambda folder: joblib.load(folder / "objects.joblib"),
    "mmap": lambda folder: joblib.load(folder / "objects.joblib", mmap_mode="r"),
}


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def recorded(folder):
    return json.loads((folder / "recorded.json").read_text())


@pytest.fixture
def old(folder):
    return READERS["pickle"](folder)


@pytest.fixture(scope="module")
def new():
    return make_objects()


def assert_answers(value, expected):
    """To within the last bits, in which versions of NumPy and SciPy may differ."""
    found = answers(value)
    for name, answer in expected.items():
        if np.asarray(answer).dtype.kind == "f":
            np.testing.assert_allclose(found[name], answer, rtol=1e-13, err_msg=name)
        else:
            assert found[name] == answer, name


# Objects and files.


@pytest.mark.parametrize("reader", READERS)
def test_stored_objects_give_the_same_answers(reader, folder, recorded):
    old = READERS[reader](folder)
    for name, expected in recorded["answers"].items():
        assert_answers(old[name], expected)
    today = interface.public_names()
    assert old["names"] == {name: today[name] for name in old["names"]}


def test_a_model_file_opens_as_its_pickle_does(folder, recorded, old, path):
    models = {name: value for name, value in old.items() if hasattr(value, "seed_")}
    assert len(models) >= 9
    for name, model in models.items():
        loaded = gpuirf.load(folder / f"{name}.gpuirf")
        assert_answers(loaded, recorded["answers"][name])
        assert_same_model(loaded, model)
        assert_same_model(loaded, reload(loaded, path))


def test_stored_objects_lack_nothing_that_new_ones_have(old, new):
    """But for the profile of the training rows, which only a fit can give."""
    for name, value in old.items():
        if is_dataclass(value):
            assert all(hasattr(value, field.name) for field in fields(value)), name
            assert value.plot(Figure().subplots()).has_data()
        elif hasattr(value, "__dict__"):
            assert vars(new[name]).keys() - vars(value).keys() <= {"_profile"}, name


def test_stored_estimators_fit_again(old):
    for name, value in old.items():
        if hasattr(value, "fit") and "Ensemble" not in name:
            y = TARGETS["two classes"]
            assert clone(value).fit(FRAME, y).predict(FRAME).tolist() == (
                value.fit(FRAME, y).predict(FRAME).tolist()
            ), name


def test_boosters_of_release_0_2_get_what_was_added_since():
    old = READERS["pickle"](FOLDER / "release-0.2.0")
    boosters = [value for name, value in old.items() if name.startswith("StableBoosting")]
    assert [model._sum.link for model in boosters] == ["identity", "logistic", "softmax"]
    for model in boosters:
        assert model.ordered_ is False and not hasattr(model, "weights_")
        assert model.features_hedged_.tolist() == [False] * 5


def test_no_pickle_names_a_private_module(folder, new):
    for stored in (folder / "objects.pickle").read_bytes(), new:
        assert {"gpuirf"} < modules_named_in(stored) <= {"gpuirf", *PUBLIC_MODULES}


def test_a_model_from_the_shell_remembers_its_reading(folder, tmp_path):
    model, rows, out = folder / "shell.gpuirf", folder / "new.csv", tmp_path / "out.csv"
    assert main(["predict", str(model), str(rows), "--out", str(out)]) == 0
    pd.testing.assert_frame_equal(pd.read_csv(out), pd.read_csv(folder / "shell.csv"))
    assert main(["info", str(model)]) == 0


# Programs.


def test_every_name_is_still_there(recorded):
    assert recorded["names"].keys() <= interface.public_names().keys()


def test_calls_that_fitted_a_signature_still_do(recorded):
    today = interface.signatures()
    for name, text in recorded["signatures"].items():
        before, now = (
            inspect.signature(eval(f"lambda {own}: None")) for own in (text, today[name])
        )
        public = [p for p in before.parameters.values() if not p.name.startswith("_")]
        by_place = [p.name for p in public if p.kind == p.POSITIONAL_OR_KEYWORD]
        assert list(now.parameters)[: len(by_place)] == by_place, name
        now.bind(*by_place, **{p.name: None for p in public if p.kind == p.KEYWORD_ONLY})
        now.bind(**{p.name: None for p in public if p.default is p.empty})


def test_fits_and_results_keep_their_attributes(recorded, old, new):
    for name, attributes in recorded["attributes"].items():
        for value in old[name], new[name]:
            assert set(attributes) <= set(interface.attributes_of(value)), name


def test_arguments_keep_their_choices_and_defaults(recorded):
    today = interface.commands()
    for words, was in recorded["arguments"].items():
        command, name = words.split()
        stands = today[command][name]
        assert stands["default"] == was["default"] or words == "fit --forest", words
        assert set(was["choices"] or ()) <= set(stands["choices"] or was["choices"] or ()), words


def test_command_lines_still_parse(recorded):
    """Each flag in turn, beside only what was required. One of a single value may come first."""
    parser, arguments = make_parser(), recorded["arguments"]

    def spell(name, how):
        if not name.startswith("-"):
            return [name]
        return [name] + [(how["choices"] or ["1"])[0]] * {None: 1, 0: 0}.get(how["nargs"], 2)

    for words, how in arguments.items():
        command, name = words.split()
        if name not in ("-h", "--help"):
            own = {key.split()[1]: v for key, v in arguments.items() if key.split()[0] == command}
            required = [n for n in own if (own[n]["required"] or n == "table") and n != name]
            required.sort(key=lambda n: n.startswith("-"))
            rest = [word for n in required for word in spell(n, own[n])]
            first = name == "table" or (name.startswith("-") and how["nargs"] in (None, 0))
            first &= name != "--env"  # it has taken several columns since 0.3
            line = spell(name, how) + rest if first else rest + spell(name, how)
            assert parser.parse_args([command, *line]).run.__name__ == command, line
