"""usage: python -m tools.benchmark_review [--incidents N]

Times the review app in Chromium on a catalog of synthetic incidents, whose clips are links to one file. Needs
the test extra, and chromium and chromedriver on the PATH.
"""

import statistics
import sys
import tempfile
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import av
import numpy as np
from absl import flags

from crash_tf.catalog.entities import KINDS, Incident, Media, OutputFile, Span, Video, View
from crash_tf.catalog.store import Catalog
from crash_tf.cli.main import run_command
from crash_tf.demo.scene import FPS, generate_street_frames
from crash_tf.media.encoder import encode_video
from tools.browser import start_browser, start_review_server
from tools.hardware import get_processor_name

INCIDENT_COUNT = flags.DEFINE_integer("incidents", 10_000, "The number of incidents.", lower_bound=60)

REPEAT_COUNT = 5
VERDICTS_PER_LOAD = 10
_WAIT_SCRIPT = """
const [action] = arguments;
const start = action ? performance.now() : 0;
return (async () => {
  const keyPress = new KeyboardEvent("keydown", { key: "d", bubbles: true });
  const previous = document.querySelector("video");
  if (action === "dismiss") document.body.dispatchEvent(keyPress);
  if (action === "timeline") document.getElementById("show-timeline").click();
  const isDone = () => {
    const video = document.querySelector("video");
    if (action === "timeline") return document.querySelector(".lane");
    if (action === "dismiss") return video && video !== previous && video.played.length > 0;
    return video?.readyState > 1;
  };
  while (!isDone()) await new Promise((resolve) => setTimeout(resolve, 5));
  return performance.now() - start;
})();
"""
_ACTIONS = {
    "": "Page load, to the first video frame",
    "dismiss": "Verdict key, until the next incident plays",
    "timeline": "Timeline of one day",
}


def _write_catalog(directory: Path, incident_count: int) -> None:
    """Ten vehicles, with one incident in each video, and 100 one-minute videos a day."""
    frames = (av.VideoFrame.from_ndarray(rgb, format="rgb24") for rgb in generate_street_frames(4, 0))
    encode_video(directory / "clip.mp4", ((index / FPS, frame) for index, frame in enumerate(frames)), [])
    rng, times = np.random.default_rng(0), np.arange(600) / 10
    videos, incidents = [], []
    for index in range(incident_count):
        day, minute = divmod(index // 10, 100)
        path = directory / f"{index}.mp4"
        video = Video(f"{index:08x}", f"van {index % 10}", path, path, duration=60.0, threshold=0.5)
        videos.append(
            replace(video, recorded_at=datetime(2026, 1, 1, 8) + timedelta(days=day, minutes=minute))
        )
        media = Media((Span(video.id, 27, 31),), preview=path.name, preview_start=27)
        path.hardlink_to(directory / "clip.mp4")  # Its own URL, which the browser has not cached.
        score = float(rng.random())
        view = View(videos[-1], 30, 30, 31, score, media)
        incidents.append(Incident(video.id, KINDS[index % len(KINDS)], (view,), score))
    with Catalog(directory, create=True) as catalog, catalog.transaction():
        catalog.save_scan(videos, {video.id: (times, rng.random(600) ** 8) for video in videos}, incidents)
        for video in videos:
            catalog.save_file(OutputFile(video.path.name, video.path.stat().st_size, ""))


def run(_: list[str]) -> None:
    milliseconds: dict[str, list[float]] = {action: [] for action in _ACTIONS}
    with tempfile.TemporaryDirectory() as directory:
        _write_catalog(Path(directory), INCIDENT_COUNT.value)
        with start_review_server(Path(directory)) as url, start_browser() as browser:
            for _index in range(REPEAT_COUNT):
                browser.execute_cdp_cmd("Network.clearBrowserCache", {})
                browser.get(url)
                for action, timings in milliseconds.items():
                    for _press in range(VERDICTS_PER_LOAD if action == "dismiss" else 1):
                        timings.append(browser.execute_script(_WAIT_SCRIPT, action))
    print(f"{get_processor_name()}; {INCIDENT_COUNT.value:,} incidents; median, maximum and sum")
    for action, timings in milliseconds.items():
        figures = f"{statistics.median(timings):.0f} ms, {max(timings):.0f} ms, {sum(timings):.0f} ms"
        print(f"{_ACTIONS[action]}, {len(timings)} times: {figures}")


if __name__ == "__main__":
    sys.exit(run_command(run, __doc__))
