"""Headless Chromium, which can reach only 127.0.0.1, and a review server for it."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.support.wait import WebDriverWait

from crash_tf.core.errors import CrashTfError
from crash_tf.web.server import create_server

TIMEOUT_SECONDS = 120
CHROMIUM_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--hide-scrollbars"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def start_browser() -> Iterator[webdriver.Chrome]:
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        raise CrashTfError("this needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in CHROMIUM_FLAGS + (["--no-sandbox"] if is_root else []):
        options.add_argument(flag)
    with webdriver.Chrome(options, Service(driver)) as browser:
        yield browser


def set_viewport(browser: webdriver.Chrome, width: int, height: int) -> None:
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def wait_until(browser: webdriver.Chrome, expression: str) -> Any:
    """Polls a JavaScript expression until it is truthy, and returns its value."""
    waiter = WebDriverWait(browser, TIMEOUT_SECONDS, poll_frequency=0.05)
    return waiter.until(lambda _: browser.execute_script(f"return {expression}"), expression)


@contextmanager
def start_review_server(directory: Path, model: str | None = None) -> Iterator[str]:
    """Yields the URL of a server that runs in a thread."""
    with create_server(directory, model=model) as server, ThreadPoolExecutor(1) as executor:
        future = executor.submit(server.run)
        try:
            yield server.url
        finally:
            server.stop()
            future.result()
