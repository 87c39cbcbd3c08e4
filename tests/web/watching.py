"""An Observatory to test, and a browser to look at it with."""

import json
import re
import shutil
from contextlib import closing, contextmanager
from http.client import HTTPConnection

_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


class Observatory:
    def __init__(self, bench, *words, **options):
        self.process = bench.start("observatory", "--port", "0", *words, **options)
        line = self.process.stderr.readline()
        assert "the Observatory is at" in line, line
        self.url = line.split()[-1]
        self.port = int(re.search(r":(\d+)/", self.url)[1])

    def send(self, path, body=None, **headers):
        """The status, the headers and the text."""
        if body is not None:
            headers.setdefault("Content-Type", "application/json")
            body = body if isinstance(body, bytes) else json.dumps(body)
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.headers, response.read().decode()

    def api(self, path, body=None, status=200, **headers):
        found, _, text = self.send(f"/observatory/api/{path}", body, **headers)
        assert found == status, text
        return json.loads(text) if status == 200 else json.loads(text)["error"]["message"]

    def state(self, run):
        return self.api(f"psyches/{run}")["run"]["state"]

    def end(self):
        self.process.terminate()
        return self.process.communicate(timeout=120)[1]


@contextmanager
def browser(**options):
    """A page that keeps its console's complaints, and every address that it asked for."""
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "this needs Chromium on the PATH"
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=_FLAGS) as opened:
        page = opened.new_page(**{"viewport": {"width": 1440, "height": 900}} | options)
        page.set_default_timeout(120_000)
        page.complaints, page.asked = [], []
        page.on("console", lambda message: page.complaints.append(message.text))
        page.on("pageerror", lambda error: page.complaints.append(str(error)))
        page.on("request", lambda request: page.asked.append(request.url))
        yield page


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)
