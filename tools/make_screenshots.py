"""usage: python -m tools.make_screenshots [--images DIR]

Runs `crash-tf demo`, and saves screenshots of the review app and of index.html for the docs.
Needs the test extra, and chromium and chromedriver on the PATH.
"""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

from absl import flags
from PIL import Image
from selenium import webdriver

from crash_tf.catalog.layout import PAGE_FILE
from crash_tf.cli.main import run_command
from crash_tf.core.files import write_atomically
from tools.browser import set_viewport, start_browser, start_review_server, wait_until

IMAGES = flags.DEFINE_string("images", "docs/images", "The directory to write the files to.")

_ARE_VIDEOS_READY = (
    "[...document.querySelectorAll('video')].every((video) => video.readyState > 1 && !video.seeking)"
)


def _save_screenshot(browser: webdriver.Chrome, path: Path) -> None:
    wait_until(browser, "[...document.images].every((image) => image.complete)")
    with write_atomically(path) as temporary_path:
        Image.open(io.BytesIO(browser.get_screenshot_as_png())).save(temporary_path, quality=88)


def run(_: list[str]) -> None:
    images = Path(IMAGES.value)
    with tempfile.TemporaryDirectory() as directory, start_browser() as browser:
        command = [sys.executable, "-m", "crash_tf", "demo", directory]
        subprocess.run(command, check=True)
        output_directory = Path(directory, "evidence")
        set_viewport(browser, 1280, 720)
        with start_review_server(output_directory) as url:
            browser.get(url)
            wait_until(browser, "document.querySelector('video')?.readyState")
            browser.execute_script(
                "return import('./incident.js').then(({incidentPlayer: p}) => { p.pause(); p.seek(0.1); })"
            )
            wait_until(browser, _ARE_VIDEOS_READY)
            _save_screenshot(browser, images / "review_app.webp")
        browser.get((output_directory / PAGE_FILE).as_uri())
        _save_screenshot(browser, images / "page.webp")


if __name__ == "__main__":
    sys.exit(run_command(run, __doc__))
