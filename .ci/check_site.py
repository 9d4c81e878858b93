"""Check the built site in headless Chromium: its search, and what its API page shows."""

import re
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from playwright.sync_api import sync_playwright

# A query, and what the address of one of its first three results must hold.
SEARCHES = {
    "--walk-forward": "command-line.html#-walk-forward",
    "--env-period": "command-line.html#-env-period",
    "--max-depth": "command-line.html#-max-depth",
    "to_onnx": "api.html#gpuirf.to_onnx",
    "error_report": "api.html#gpuirf.error_report",
    "WalkForward": "api.html#gpuirf.model_selection.WalkForward",
    "gpuirf.compare": "api.html#gpuirf.compare",
}


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory="build/site"))
Thread(target=server.serve_forever, daemon=True).start()
with sync_playwright() as playwright:
    tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    site = f"http://127.0.0.1:{server.server_port}"
    tab.goto(f"{site}/docs/reference/api.html")
    text = tab.inner_text("article")
    private = re.findall(r"(?<![\w>])_[a-zA-Z]\w*|=[A-Z]+_[A-Z_]+", text)
    assert not private, f"The API page shows {private}."
    tasks = set(re.findall(r"^task \(.*default: (\S+)", text, re.MULTILINE))
    assert tasks == {"None"}, f"The API page gives task the defaults {tasks}."
    for query, address in SEARCHES.items():
        tab.goto(site)
        tab.locator(".md-search__input").click()
        tab.keyboard.insert_text(query)
        tab.keyboard.press("End")
        tab.get_by_text(re.compile("matching document")).wait_for()
        links = tab.locator("a.md-search-result__link").evaluate_all("all => all.map(a => a.href)")
        found = [re.sub(r"\?[^#]*", "", link) for link in links]
        assert any(address in link for link in found[:3]), f"{query} finds {found[:5]}."
