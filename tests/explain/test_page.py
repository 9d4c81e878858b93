"""A comparison's picture and page."""

import base64
import pickle
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import gpuirf

pytestmark = pytest.mark.filterwarnings("error")
STEADY, FLIPS = '<script>alert("x")</script>', "$\\frac{a$ & {{ 7 * 7 }} 価格\x01"
MODEL, TARGET = "_<img src=x onerror=alert(1)>$^$", "</title><b>churn"
SITES = np.array(["</td><td>", "a & b", "'\"><svg onload=alert(1)>", "z"])


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


@pytest.fixture(scope="module")
def result():
    rng, env = np.random.default_rng(0), np.arange(1600) % 4
    y = rng.integers(2, size=1600)
    X = pd.DataFrame(rng.normal(size=(1600, 3)), columns=["noise", STEADY, FLIPS])
    X[STEADY] += 2 * y
    X[FLIPS] += y * np.where(env == 2, -1, 1)
    models, baseline = {MODEL: LogisticRegression()}, X[STEADY] + 3 * X["noise"]
    y = pd.Series(y, name=TARGET)
    return gpuirf.compare(X, y, env=SITES[env], models=models, baseline=baseline)


@pytest.fixture(scope="module")
def page(result, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    result.to_html(str(path))
    return Page(path)


def test_the_page_has_the_verdict_the_scores_and_the_columns(result, page):
    for sentence in result.verdict().splitlines():
        assert sentence in page.text
    for score in result.scores["score"]:
        assert f"{score:.3f}" in page.text
    matter, differ = page.text.split("The columns that matter")[1].split("that act differently")
    assert matter.split("Fall in score")[1].strip().startswith(STEADY)
    assert f"{FLIPS}Points the opposite way in {SITES[2]}" in differ
    assert STEADY not in differ


def test_the_users_text_stays_text_and_nothing_is_fetched(page):
    for text in (STEADY, FLIPS, MODEL, TARGET, *SITES):
        assert text in page.text
    assert {tag for tag, _ in page.tags}.isdisjoint({"script", "b", "svg", "link", "a"})
    sources = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert [source.split(",")[0] for source in sources] == ["data:image/svg+xml;base64"] * 2
    scores = ElementTree.fromstring(base64.b64decode(sources[0].split(",")[1]))
    assert any(text.startswith(MODEL[:10]) for text in scores.itertext())
    effects = ElementTree.fromstring(base64.b64decode(sources[1].split(",")[1]))
    assert any(text.startswith(FLIPS[:10]) for text in effects.itertext())


def test_a_pickle_holds_no_rows_and_writes_the_same_page(result, page, tmp_path):
    stored = pickle.dumps(result)
    assert len(stored) < 15_000
    assert b"gpuirf._" not in stored
    pickle.loads(stored).to_html(tmp_path / "again.html")
    assert Page(tmp_path / "again.html").tags == page.tags


def test_the_plot_has_each_score(result):
    ax = result.plot(Figure().add_subplot())
    drawn = [bars.lines[0].get_ydata().astype(float) for bars in ax.containers]
    np.testing.assert_allclose(drawn, result.by_env()[result.summary()["model"]].T)
    assert ax.get_ylabel() == "AUC"


def test_a_missing_library_is_named_and_leaves_no_file(result, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(ImportError, match=r"needs jinja2.*gpuirf\[plot\]"):
        result.to_html(tmp_path / "report.html")
    assert not list(tmp_path.iterdir())


def test_an_error_that_quotes_a_row_stays_off_the_page(tmp_path):
    X = pd.DataFrame({"x": np.arange(200) % 7, "fee": [*map(str, range(199)), "ask patient-7"]})
    model = make_pipeline(make_column_transformer(("passthrough", ["x"])), LogisticRegression())
    result = gpuirf.compare(X, np.arange(200) % 3 == 0, env=np.arange(200) % 4, models={"m": model})
    with pytest.warns(gpuirf.GpuirfWarning, match="leaves out a section.*patient-7"):
        result.to_html(tmp_path / "report.html")
    assert "could not be worked out" in Page(tmp_path / "report.html").text
    assert b"patient-7" not in (tmp_path / "report.html").read_bytes() + pickle.dumps(result)
