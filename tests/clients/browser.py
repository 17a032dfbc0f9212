"""Headless Chromium, driven through the WebDriver protocol of its chromedriver."""

import base64
import json
import os
import re
import shutil
import subprocess
import time
import urllib.parse
import urllib.request
from contextlib import contextmanager

PATIENCE_SECONDS = 120
# As WebDriver spells a key, and marks an element among arguments.
TAB = "\ue004"
ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1360,900",
]


class Browser:
    def __init__(self, url):
        self.url = url

    def call(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, method=method)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=PATIENCE_SECONDS) as answer:
            return json.load(answer)["value"]

    def open(self, url):
        self.call("/url", {"url": url})

    def evaluate(self, expression, *arguments):
        return self.call("/execute/sync", {"script": f"return {expression}", "args": arguments})

    def texts(self, selector):
        every = "[...document.querySelectorAll(arguments[0])]"
        return self.evaluate(f"{every}.map((each) => each.textContent)", selector)

    def until(self, selector, wanted):
        """Waits for the texts of the elements that match to satisfy `wanted`."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not wanted(texts := self.texts(selector)):
            assert time.monotonic() < deadline, f"{selector} still shows {texts}"
            time.sleep(0.05)
        return texts

    def go_to(self, **selection):
        self.evaluate("location.hash = arguments[0]", urllib.parse.urlencode(selection))

    def find(self, query, using="css selector"):
        """The path of an element. It is good only for as long as the page keeps that very element."""
        [identity] = self.call("/element", {"using": using, "value": query}).values()
        return f"/element/{identity}"

    def click(self, element):
        # The middle of the window is clear of the header.
        self.evaluate("arguments[0].scrollIntoView({block: 'center'})", {ELEMENT: element.split("/")[-1]})
        self.call(f"{element}/click", {})

    def follow(self, text):
        self.until("a", lambda texts: text in texts)
        self.click(self.find(text, "link text"))

    def type(self, selector, keys):
        self.call(f"{self.find(selector)}/value", {"text": keys})

    def clipboard(self):
        self.call("/permissions", {"descriptor": {"name": "clipboard-read"}, "state": "granted"})
        return self.evaluate("navigator.clipboard.readText()")

    def resize(self, width, height):
        """A real window cannot be as narrow as a phone."""
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("/goog/cdp/execute", {"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics})

    def errors(self):
        entries = self.call("/se/log", {"type": "browser"})
        return [entry["message"] for entry in entries if entry["level"] == "SEVERE"]

    def screenshot(self):
        return base64.b64decode(self.call("/screenshot"))


@contextmanager
def chromium(profile):
    program = shutil.which("chromium")
    assert program, "install Chromium and its chromedriver"
    # Chromium refuses to run its sandbox as root.
    flags = [*FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    wanted = {
        # The server's authority is its own.
        "acceptInsecureCerts": True,
        "goog:chromeOptions": {"binary": program, "args": flags},
        "goog:loggingPrefs": {"browser": "ALL"},
    }
    with subprocess.Popen(
        ["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True
    ) as driver:
        try:
            started = (re.search(r"successfully on port (\d+)", line) for line in driver.stdout)
            sessions = Browser(f"http://127.0.0.1:{next(filter(None, started))[1]}/session")
            session = sessions.call("", {"capabilities": {"alwaysMatch": wanted}})
            browser = Browser(f"{sessions.url}/{session['sessionId']}")
            try:
                yield browser
            finally:
                browser.call("", method="DELETE")
        finally:
            driver.terminate()
