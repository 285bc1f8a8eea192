import re
from datetime import datetime

import cv2
import numpy as np
import pytest

from crash_tf.core.problems import Gap, Problem
from crash_tf.reports.page import build_score_path
from tests.incidents import add_candidate, publish_results
from tests.scans import create_result, write_numbered_video
from tests.videos import read_number

MARKUP = "<img src=x onerror=\"document.title='run'\"> #1 100%.mp4"
TIMEOUT_SECONDS = 60


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    card = tmp_path_factory.mktemp("card")
    results = (
        create_result(
            write_numbered_video(card / MARKUP, sound="aac"),
            crashes={10: 0.7},
            recorded_at=datetime(2026, 5, 1, 12),
        ),
        create_result(
            write_numbered_video(card / "hevc.mp4", codec="libx265", sound="aac"), crashes={10: 0.8}
        ),
        create_result(
            write_numbered_video(card / "mjpeg.avi", codec="mjpeg", sound="pcm_s16le"), crashes={10: 0.9}
        ),
        add_candidate(create_result(write_numbered_video(card / "raw.h264")), 10),
        create_result(
            card / "dark.mp4",
            status="partial",
            problem="the lens is covered",
            gaps=(Gap(5, 10, Problem.parse(MARKUP)),),
        ),
        create_result(card / "cut off.mp4", 0.0, status="unreadable", problem=f"no index </script>{MARKUP}"),
    )
    assert publish_results(*results, output_directory=card / "out").write_errors == ()
    return (card / "out").rename(card / "moved") / "index.html"


@pytest.fixture
def browser(chromium, page):
    chromium.set_window_size(1200, 900)
    chromium.set_script_timeout(TIMEOUT_SECONDS)
    chromium.get(page.as_uri())
    yield chromium
    assert [entry for entry in chromium.get_log("browser") if entry["source"] == "javascript"] == []


def find_elements(parent, selector):
    return parent.find_elements("css selector", selector)


def wait_until(browser, condition, *arguments):
    from selenium.webdriver.support.wait import WebDriverWait

    WebDriverWait(browser, TIMEOUT_SECONDS, 0.05).until(
        lambda _: browser.execute_script(f"return {condition}", *arguments)
    )


def click_element(browser, element, fraction=0.5):
    from selenium.webdriver import ActionChains

    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
    wait_until(browser, "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    offset = round((fraction - 0.5) * element.size["width"])
    ActionChains(browser, 0).move_to_element_with_offset(element, offset, 0).click().perform()


def read_displayed_number(browser, video):
    wait_until(browser, "arguments[0].readyState >= 2 && !arguments[0].seeking", video)
    browser.execute_script("arguments[0].controls = false; arguments[0].style.objectFit = 'fill'", video)
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", video)
    return read_number(cv2.imdecode(np.frombuffer(video.screenshot_as_png, np.uint8), cv2.IMREAD_COLOR))


@pytest.mark.browser
def test_unread_footage_comes_first_and_incidents_are_ranked(browser):
    assert [section.get_attribute("id") for section in find_elements(browser, "section")] == [
        "unread",
        "crash",
        "candidate",
        "videos",
    ]
    unread = find_elements(browser, "#unread")[0].text
    assert re.search("cut off.mp4.*no index.*dark.mp4.*the lens is covered", unread, re.DOTALL)
    assert [name.text for name in find_elements(browser, ".incident h3")] == [
        "mjpeg.avi",
        "hevc.mp4",
        MARKUP,
        "raw.h264",
    ]
    assert "2026-05-01 12:00:10" in find_elements(browser, ".incident")[2].text


@pytest.mark.browser
def test_names_stay_text_and_nothing_comes_from_a_network(browser, page):
    assert browser.title == "Dashcam review"
    assert len(find_elements(browser, "img")) == 4
    assert not re.search(r"https?:|url\(|@import", page.read_text())


@pytest.mark.browser
def test_a_frame_of_the_strip_shows_in_the_player_whatever_the_codec(browser):
    for card in find_elements(browser, ".incident"):
        click_element(browser, find_elements(card, ".strip button")[4])
        wait_until(browser, "arguments[0].naturalWidth", find_elements(card, "img")[0])
        assert read_displayed_number(browser, find_elements(card, "video")[0]) == 110


@pytest.mark.browser
def test_a_click_on_an_incidents_chart_moves_its_player(browser):
    click_element(browser, find_elements(browser, ".incident .chart")[0], fraction=(12.55 - 5) / 11)
    assert read_displayed_number(browser, find_elements(browser, ".incident video")[0]) == 125


@pytest.mark.browser
def test_a_mark_on_the_timeline_plays_its_incident(browser):
    click_element(browser, find_elements(browser, ".timeline a")[1])
    video = find_elements(browser, ".incident:target video")[0]
    assert "hevc" in video.get_attribute("src")
    wait_until(browser, "arguments[0].played.length && arguments[0].webkitAudioDecodedByteCount", video)
    assert browser.execute_script("return arguments[0].played.start(0)", video) == pytest.approx(3, abs=0.11)


@pytest.mark.browser
def test_a_click_on_the_timeline_plays_the_video_from_there(browser):
    click_element(browser, find_elements(browser, ".timeline")[0], fraction=0.25)
    video = find_elements(browser, "dialog[open] video")[0]
    wait_until(browser, "arguments[0].played.length", video)
    assert browser.execute_script("return arguments[0].played.start(0)", video) == pytest.approx(5, abs=0.11)


@pytest.mark.browser
def test_where_the_browser_cannot_play_the_video_the_page_gives_the_time(browser):
    click_element(browser, find_elements(browser, ".timeline")[2], fraction=0.25)
    wait_until(browser, "!document.getElementById('playback-error').hidden")
    assert "video player at 0:05.0" in find_elements(browser, "dialog")[0].text


@pytest.mark.browser
def test_timelines_can_be_ordered_by_score(browser):
    find_elements(browser, "#order option")[1].click()
    names = [name.get_attribute("textContent") for name in find_elements(browser, "#videos .file")]
    assert names == ["mjpeg.avi", "hevc.mp4", MARKUP, "raw.h264", "dark.mp4"]


def test_ten_hours_of_scores_stay_small_and_keep_a_peak_of_one_step():
    times = np.arange(360_000) / 10
    scores = np.random.default_rng(0).uniform(0, 0.3, len(times))
    scores[180_100] = 0.99
    path = build_score_path(times, scores, 36_000)
    assert len(path) < 10_000
    assert "H500V1H501" in path


def test_no_score_is_drawn_across_a_gap():
    assert (
        build_score_path(np.array([0.0, 1, 8, 9]), np.full(4, 0.5), 10)
        == "M0 100H0V50H200V100H800V50H1000V100"
    )
