"""The review app in Chromium, against the real server."""

import base64
import io
import shutil
import time
import zipfile
from datetime import datetime

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

import crash_tf
from tests.incidents import publish_results
from tests.scans import create_result
from tests.videos import read_number
from tests.web.conftest import MARKUP, RELEASED
from tools.browser import set_viewport, start_review_server, wait_until

pytestmark = pytest.mark.browser

SHOWN_VIDEOS = "[...document.querySelectorAll('main:not([hidden]) video')]"


class Page:
    def __init__(self, browser, url):
        self.browser = browser
        set_viewport(browser, 1280, 800)
        browser.get_log("browser")
        browser.get(url)
        self.wait_for_text("#queue-count", "to review")

    def find(self, selector):
        return wait_until(self.browser, f"document.querySelector({selector!r})")

    def list_texts(self, selector):
        return [element.text for element in self.browser.find_elements("css selector", selector)]

    def wait_for_text(self, selector, text):
        wait_until(self.browser, f"document.querySelector({selector!r})?.innerText.includes({text!r})")

    def wait_for_count(self, selector, count):
        wait_until(self.browser, f"document.querySelectorAll({selector!r}).length === {count}")

    def press(self, *keys):
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def click_plot(self, selector, fraction):
        plot = self.find(selector)
        offset = round((fraction - 0.5) * plot.size["width"])
        ActionChains(self.browser, duration=0).move_to_element_with_offset(plot, offset, 0).click().perform()

    def select(self, selector, value):
        Select(self.find(selector)).select_by_value(value)

    def pause(self):
        wait_until(self.browser, f"{SHOWN_VIDEOS}[0]?.readyState > 1")
        self.browser.execute_script(f"{SHOWN_VIDEOS}[0].pause()")

    def read_frame_numbers(self):
        """The number that each camera shows."""
        condition = "(video) => video.readyState > 1 && !video.seeking"
        wait_until(self.browser, f"{SHOWN_VIDEOS}.length && {SHOWN_VIDEOS}.every({condition})")
        images = self.browser.execute_script(f"""
            await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
            return {SHOWN_VIDEOS}.map((video) => {{
                const canvas = document.createElement("canvas");
                canvas.getContext("2d").drawImage(video, 0, 0, canvas.width, canvas.height);
                return canvas.toDataURL().split(",")[1];
            }});""")
        return [
            read_number(np.array(Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB")))
            for data in images
        ]


@pytest.fixture(autouse=True)
def check_browser_log(chromium):
    yield
    chromium.get("about:blank")
    chromium.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert [entry for entry in chromium.get_log("browser") if entry["source"] != "network"] == []


@pytest.fixture
def page(chromium, client):
    return Page(chromium, client.url)


def list_verdicts(directory):
    return [incident.verdict for incident in crash_tf.list_incidents(directory)]


def test_cameras_play_and_step_in_sync_without_the_card(page, cards):
    shutil.rmtree(cards)
    page.browser.refresh()
    page.pause()
    page.click_plot("#incident .plot", 0.5)
    front, rear = page.read_frame_numbers()
    assert (100 <= front <= 110, rear) == (True, 1000 + front)
    for key, expected in ((Keys.RIGHT, 1), (Keys.RIGHT, 2), (Keys.LEFT, 1), (Keys.LEFT, 0), (Keys.LEFT, -1)):
        page.press(key)
        assert page.read_frame_numbers() == [front + expected, rear + expected]
    assert page.find("#incident .time").text == f"12:00:{(front - 1) / 10:05.2f}"

    page.press("s", " ")
    wait_until(page.browser, f"{SHOWN_VIDEOS}.every((video) => !video.paused && video.playbackRate < 0.4)")
    page.press("s")
    end_time = page.browser.execute_script(f"return {SHOWN_VIDEOS}[0].currentTime") + 0.5
    wait_until(page.browser, f"{SHOWN_VIDEOS}.every((video) => video.currentTime > {end_time})")
    page.pause()
    page.press(Keys.LEFT)
    front, rear = page.read_frame_numbers()
    assert rear == 1000 + front


def test_keys_record_verdicts_and_notes_that_survive_a_restart(page, output_directory):
    assert page.list_texts("#queue .score") == ["0.90", "0.70", "0.30"]
    page.wait_for_count("#note:not([readonly])", 1)
    page.press("e", f"cd{MARKUP}", Keys.ENTER, "c", "d", "d")
    page.wait_for_text("#queue-count", "0 of 3")
    assert list_verdicts(output_directory) == ["confirmed", "dismissed", "dismissed"]
    page.press("u", "u")
    page.wait_for_text("#queue-count", "2 of 3")
    page.wait_for_text("#incident-title", "no clock.mp4")
    page.press("n", "d")
    page.wait_for_text("#queue-count", "1 of 3")
    assert list_verdicts(output_directory) == ["confirmed", None, "dismissed"]

    with start_review_server(output_directory) as url:
        page = Page(page.browser, url)
        page.select("#filters [name=verdict]", "confirmed")
        page.wait_for_text("#incident-tags", "Confirmed")
        assert wait_until(page.browser, "document.getElementById('note').value") == f"cd{MARKUP}"
    page.press("d")
    page.wait_for_text("#connection-error:not([hidden])", "nothing can be saved")


def test_filters_and_unscanned_footage_show_names_as_text(page):
    page.find("#unscanned:not([hidden]) summary").click()
    assert "2 videos" in page.find("#unscanned summary").text
    assert f"<b>cut.mp4 ({MARKUP}): no index {MARKUP}" in page.list_texts("#unscanned li")[0]
    for name, value, expected in [("vehicle", "van", ["0.90", "0.30"]), ("kind", "candidate", ["0.30"])]:
        page.select(f"#filters [name={name}]", value)
        page.wait_for_count("#queue li", len(expected))
        assert page.list_texts("#queue .score") == expected
    page.find("#filters [name=date_from]").send_keys("06062026")
    page.wait_for_text("#queue-empty:not([hidden])", "No incident matches")
    assert page.browser.title == "crash-tf"


def test_telemetry_follows_the_speed_unit(page):
    page.wait_for_text("#incident-facts", "50 km/h")
    assert page.list_texts("#incident .track-label output")[1] in ("50 km/h", "0 km/h")
    assert "3.0 g" in page.find("#incident-facts").text
    assert "mlat=44.41" in page.find("#incident-facts a").get_attribute("href")
    page.find("#speed-unit").click()
    page.wait_for_text("#incident-facts", "31 mph")
    page.browser.refresh()
    page.wait_for_text("#incident-facts", "31 mph")
    page.press("n")
    page.wait_for_count("#incident .plot", 1)


def test_the_evidence_package_is_downloaded(page, cards, tmp_path):
    page.browser.execute_cdp_cmd(
        "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)}
    )
    page.wait_for_text("#incident-facts", "van")
    page.find("#pack").click()
    while not (paths := list(tmp_path.glob("incident_2026-05-01_120010_*.zip"))):
        assert page.list_texts("#notifications .problem") == []
        time.sleep(0.1)
    with zipfile.ZipFile(paths[0]) as package:
        (name,) = [name for name in package.namelist() if name.endswith("/rear.mp4") and "original" in name]
        assert package.read(name) == (cards / "van/rear.mp4").read_bytes()


def test_the_timeline_plays_across_files_and_marks_a_missed_crash(page, output_directory):
    page.find("#show-timeline").click()
    page.wait_for_text("#trips", "<b>cut.mp4 was not scanned")
    page.select("#day-form [name=vehicle]", "van")
    page.wait_for_text("#trips", "12:00:00 to 12:00:40")
    assert page.find("#trips .gap").get_attribute("title") == "the picture is black"
    page.click_plot("#trips .plot", 19.5 / 40)
    page.wait_for_text("#footage-name", "front_2.avi")
    page.wait_for_count("#footage video[src]:not([src=''])", 1)
    wait_until(page.browser, f"{SHOWN_VIDEOS}[0].currentTime < 8")
    page.pause()
    page.click_plot("#footage .plot", 0.7)
    page.wait_for_text("#footage .time", "12:00:3")
    page.press(Keys.RIGHT)
    (number,) = page.read_frame_numbers()
    assert 338 <= number <= 343

    page.press("m")
    page.wait_for_count("#trips .markers .manual", 1)
    (incident,) = crash_tf.list_incidents(output_directory, kind="manual")
    assert incident.verdict == "confirmed"
    assert incident.views[0].start == pytest.approx((number - 200) / 10, abs=0.01)
    page.find("#trips .markers .manual").click()
    page.wait_for_text("#incident-tags", "Marked by you")
    page.press("u")
    page.wait_for_text("#incident-tags", "Likely crash")
    assert len(list_verdicts(output_directory)) == 3


def test_a_scan_is_cancelled_and_another_fills_the_empty_queue(chromium, tmp_path):
    content = (RELEASED / "card/20260502_093000_F.mp4").read_bytes()
    for name in ("output", "large"):
        (tmp_path / name).mkdir()
    for index in range(2000):
        (tmp_path / f"large/{index}.mp4").write_bytes(content + b"\0\0\0\x0cfree%4d" % index)
    with start_review_server(tmp_path / "output", str(RELEASED / "model")) as url:
        page = Page(chromium, url)
        page.wait_for_text("#queue-empty", "Nothing has been scanned")
        page.find("#queue-empty button").click()
        page.find("#scan-form [name=path]").send_keys(str(tmp_path / "large"), Keys.ENTER)
        page.wait_for_text("#scan-message", "of 2,000 files")
        page.find("#cancel-scan").click()
        page.wait_for_text("#scan-message", "has not been checked")
        page.wait_for_text("#unscanned", "1 scan did not finish")
        page.find("#unscanned summary").click()
        page.find("#unscanned button").click()
        page.wait_for_count("#unscanned[hidden]", 1)

        page.find("#show-scan").click()
        page.find("#scan-form [name=path]").clear()
        page.find("#scan-form [name=path]").send_keys(str(RELEASED), Keys.TAB)
        page.wait_for_text("#directories", "interrupted_run")
        page.find("#directories [title$=card]").click()
        page.find("#scan-form .primary").click()
        page.wait_for_text("#incident-facts", "card")
        page.wait_for_text("#unscanned", "2 videos")
        assert "crash" in page.find("#scan-message").text


def test_verdicts_continue_across_pages_without_skipping_an_incident(chromium, tmp_path):
    crashes = {20 * index: 0.99 - index / 200 for index in range(55)}
    result = create_result(tmp_path / "gone.mp4", 1100, crashes, recorded_at=datetime(2026, 5, 1))
    publish_results(result, output_directory=tmp_path / "output")
    with start_review_server(tmp_path / "output") as url:
        page = Page(chromium, url)
        page.wait_for_count("#queue li", 50)
        page.press("dn" + "d" * 51)
        page.wait_for_count("#queue button.dismissed", 52)
    assert list_verdicts(tmp_path / "output") == ["dismissed", None, *["dismissed"] * 51, None, None]


def test_nothing_overflows_at_phone_width(page):
    set_viewport(page.browser, 360, 700)
    for view, selector in (("queue", "video"), ("timeline", ".lane")):
        page.find(f"#show-{view}").click()
        page.find(selector)
        assert page.browser.execute_script("return document.documentElement.scrollWidth") == 360
    page.find("#show-queue").click()
    assert page.find("#confirm").rect["y"] < 700
