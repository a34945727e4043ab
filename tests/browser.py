"""Headless Chromium that sends to loopback only.

A trace still shows it and its driver connecting a UDP socket to a public IPv6 address. That only
asks the kernel whether there is a route, and sends nothing.
"""

import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from processes import until

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--window-size=1700,1100",
)


class Browser(webdriver.Chrome):
    def all(self, selector):
        return self.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.execute_script(script, selector)

    def wait(self, condition):
        return until(condition, 90, lambda: self.all("body")[0].text)

    def wait_for(self, *texts):
        self.wait(lambda: all(text in "".join(self.texts("body")) for text in texts))

    def press(self, selector, text=""):
        """Found and clicked in one step, since the page may redraw between two."""
        script = """
            const found = [...document.querySelectorAll(arguments[0])]
                .find(e => e.textContent.includes(arguments[1]));
            found?.click();
            return Boolean(found)"""
        self.wait(lambda: self.execute_script(script, selector, text))


@contextmanager
def chromium():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not program or not driver:
        pytest.skip("needs `chromium` and `chromedriver` on the PATH, as .ci/run installs them")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in (*_FLAGS, *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"performance": "ALL"})
    # With the driver's path given, Selenium downloads nothing and sends no statistics.
    with Browser(options, webdriver.ChromeService(driver)) as browser:
        yield browser
