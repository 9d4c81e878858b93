"""A comparison's picture and page."""

import pickle
import re
import shutil
import string
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

import gpuirf
from tests.conftest import need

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
    assert {tag for tag, _ in page.tags}.isdisjoint({"script", "b", "svg", "link", "a", "img"})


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


def text_of(result, folder, **options):
    result.to_html(folder / "page.html", **options)
    return " ".join(Page(folder / "page.html").text.split())


def columns_that_matter(text):
    return re.findall(r"col_\w", text.split("The columns that matter")[1].split("These are")[0])


def sales(n_envs, n_rows=60, names=None):
    """The effect of col_b reverses in the first 8 of every 30 environments."""
    rng, env = np.random.default_rng(0), np.arange(n_envs).repeat(n_rows)
    X = pd.DataFrame(rng.normal(size=(len(env), 4)), columns=[f"col_{c}" for c in "abcd"])
    y = 2 * X["col_a"] + np.where(env % 30 < 8, -2, 2) * X["col_b"] + 0.3 * X["col_c"]
    y = (300_000 + 20_000 * (y + 0.5 * rng.normal(size=len(env)))).rename("sales")
    return X, y, pd.Series(env if names is None else np.array(names)[env], name="hospital")


def test_a_column_that_acts_only_until_september_still_leads(tmp_path):
    X, _, month = sales(12)
    y = X["col_a"] + 4 * X["col_d"] * (month < 9)
    months = pd.period_range("2024-01", periods=12, freq="M")[month]
    result = gpuirf.compare(X, y, env=months, models={"line": LinearRegression()}, scoring="r2")
    assert columns_that_matter(text_of(result, tmp_path))[0] == "col_d"


def test_the_page_counts_environments_and_does_not_depend_on_their_names(tmp_path):
    names, found = [f"ward {letter * 2}" for letter in string.ascii_letters[:30]], []
    for own in names, names[::-1]:
        X, y, env = sales(30, 200, own)
        result = gpuirf.compare(X, y, env=env, models={"line": LinearRegression()})
        text = text_of(result, tmp_path)
        assert "col_bPoints the opposite way in 8 of 30 environments" in text
        found.append(text.split("The columns that matter")[1].split("These are")[0])
    assert found[0] == found[1]
    assert "col_c" in found[0]


def test_errors_are_in_the_targets_units_and_the_page_names_its_columns(tmp_path):
    X, y, env = sales(4)
    given = {"models": {"line": LinearRegression()}, "sample_weight": np.arange(240) >= 3}
    result = gpuirf.compare(X, y, env=env, baseline=(y + 25_000).rename("plan"), **given)
    text = text_of(result, tmp_path, notes=["From the ledger."])
    miss = np.sqrt(-result.summary()["mean"][0])
    assert f"has a typical miss of {miss:,.0f} on average" in text
    assert f"by {25_000 - miss:,.0f} in typical miss" in text
    assert not re.search(r"\d,\d{3},\d{3}", text)
    for words in "“hospital”", "“plan”", "weight 0 were left out: 3.", "From the ledger.":
        assert words in text


# What is wrong with the layout: text that is small, outside the page, or printed over other text.
FAULTS = """() => {
  const faults = [], seen = [], range = document.createRange();
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  document.querySelectorAll("details").forEach(details => details.open = true);
  while (node = walker.nextNode()) {
    if (!node.data.trim()) continue;
    range.selectNode(node);
    const boxes = [...range.getClientRects()];
    if (parseFloat(getComputedStyle(node.parentElement).fontSize) < 12) faults.push("small");
    if (/^[-+\\d.,]+$/.test(node.data) && boxes.length > 1) faults.push("broken " + node.data);
    for (const a of boxes) {
      if (a.left < 0 || a.right > innerWidth) faults.push("cut off " + node.data);
      if (seen.slice(-40).some(b => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
          && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 6))
        faults.push("overprinted " + node.data);
    }
    seen.push(...boxes);
  }
  return document.documentElement.scrollWidth > innerWidth ? [...faults, "scrolls"] : faults;
}"""
A4 = 673  # pixels between the margins


@pytest.fixture(scope="module")
def browser():
    need(chromium := shutil.which("chromium"), "Chromium, to lay the page out")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.mark.parametrize("n_envs", [3, 30, 300])
def test_the_page_reads_on_a_phone_on_a_desk_and_on_paper(n_envs, browser, tmp_path):
    names = [
        f"St_Bartholomew_University_Hospital_w{i}x_Department_of_Surgery" for i in range(n_envs)
    ]
    X, y, env = sales(n_envs, 40, names)
    X = X.add_prefix("days_since_the_customer_last_opened_a_support_ticket_")
    models = {"a_linear_regression_with_a_very_long_name_indeed": LinearRegression()}
    models |= {"ridge": Ridge(50), "a stronger ridge": Ridge(5000)}
    result = gpuirf.compare(X, y, env=env, models=models, baseline=0.8 * y, cv=3)
    result.to_html(tmp_path / "page.html")
    tab = browser.new_page()
    tab.set_content((tmp_path / "page.html").read_text("utf-8"))
    for width, media in (390, "screen"), (1280, "screen"), (A4, "print"):
        tab.set_viewport_size({"width": width, "height": 844})
        tab.emulate_media(media=media)
        assert tab.evaluate(FAULTS) == [], width
        assert tab.locator(".headline").bounding_box()["y"] < 300
        for words in "Lead", "Beyond chance", names[-1]:
            assert tab.get_by_text(words, exact=True).first.is_visible()
