"""A real Chromium without a screen, for the tests and the benchmark of the live page."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from selenium import webdriver

_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-dev-shm-usage"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
)


class NoBrowser(Exception):
    pass


class Browser(webdriver.Chrome):
    def screen(self, width: int, height: int, *, phone: bool = False, dark: bool = False) -> None:
        metrics = {"width": width, "height": height, "mobile": phone, "deviceScaleFactor": 1}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})

    def js(self, expression: str, *arguments: object):
        return self.execute_script(f"return {expression}", *arguments)

    def each(self, selector: str, value: str = "each.innerText") -> list:
        """In one step, so that no update comes between finding an element and reading it."""
        return self.js(f"[...document.querySelectorAll(arguments[0])].map(each => {value})", selector)

    def text(self, selector: str = "body") -> str:
        return "\n".join(self.each(selector))

    def complaints(self) -> list[str]:
        """What the console has got since the last call: script errors, and what the CSP refused."""
        return [each["message"] for each in self.get_log("browser") if each["level"] == "SEVERE"]


@contextmanager
def chromium() -> Iterator[Browser]:
    named = os.environ.get("GPUREFIT_TEST_BROWSER")
    program = next(filter(None, map(shutil.which, [named] if named else _BROWSERS)), None)
    # Given both paths, Selenium downloads nothing.
    driver = shutil.which("chromedriver")
    if not (program and driver):
        raise NoBrowser("needs chromedriver on PATH, and Chromium on PATH or in GPUREFIT_TEST_BROWSER")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # Chromium refuses to start as root with its sandbox on.
    for flag in (*_FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(flag)
    with Browser(options, webdriver.ChromeService(driver)) as browser:
        browser.screen(1440, 900)
        yield browser
