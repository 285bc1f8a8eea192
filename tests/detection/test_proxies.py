import json
import shutil

import cv2
import pytest

import crash_tf
from crash_tf.detection import proxy_comparison, scanner
from tests.conftest import ROOT
from tests.video.readback import get_packet_spans, overwrite_bytes
from tests.videos import generate_driving_frames, write_video

pytestmark = pytest.mark.filterwarnings("ignore::crash_tf.IncompleteScanWarning")

MODEL = ROOT / "tests/released/v0.1.0/model"
FPS = 10
ORIGINAL, PROXY = "GX010007.MP4", "GL010007.LRV"
FAST_START = {"format": "mp4", "format_options": {"movflags": "faststart"}, "gop": 10}


@pytest.fixture(scope="module")
def frames():
    return generate_driving_frames(6, FPS, (108, 192), crash_at=4)


@pytest.fixture(scope="module")
def original(frames, tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("original") / ORIGINAL, frames, FPS, **FAST_START)


@pytest.fixture
def card(original, tmp_path, monkeypatch):
    monkeypatch.setattr(proxy_comparison, "MIN_SIDE", 72)
    monkeypatch.setattr(proxy_comparison, "MIN_BITS_PER_SECOND", 20_000)
    return shutil.copytree(original.parent, tmp_path / "card")


def write_proxy(path, frames, fps=FPS, size=(128, 72), **options):
    small = [cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in frames]
    return write_video(path, small, fps, **FAST_START, **options)


def test_a_proxy_is_scored_and_the_result_and_the_clip_are_the_originals(card, frames, decoded):
    proxy, output = write_proxy(card / PROXY, frames), card.with_name("output")
    for _ in ("decoded", "cached"):
        scan = crash_tf.detect(card, model=MODEL, output_dir=output)
        (video,), (incident,) = scan.videos, scan.incidents
        assert (video.path.name, video.status, video.duration, video.scanned_proxy) == (
            ORIGINAL,
            "ok",
            6,
            proxy,
        )
        assert video.events[0].start == pytest.approx(4, abs=0.5)
        assert decoded == [PROXY, ORIGINAL]
    assert cv2.VideoCapture(str(output / incident.views[0].clip)).read()[1].shape == frames[0].shape
    proxy.unlink()
    expected = video.events
    (video,) = crash_tf.detect(card, model=MODEL, output_dir=output).videos
    assert (video.scanned_proxy, video.events) == (None, expected)


@pytest.mark.parametrize(
    "fault", ["short", "empty", "truncated", "damaged", "small", "slow", "low bit rate", "frozen"]
)
def test_an_unusable_proxy_is_ignored(card, frames, decoded, fault):
    path = card / PROXY
    variants = {
        "short": {"frames": frames[:-3]},
        "small": {"size": (96, 54)},
        "slow": {"frames": frames[::2], "fps": FPS / 2},
        "low bit rate": {"options": {"crf": "24"}},
        "frozen": {"frames": [*frames[:21], *[frames[20]] * 29, *frames[50:]]},
    }
    write_proxy(path, **{"frames": frames, **variants.get(fault, {})})
    if fault == "low bit rate":
        proxy_comparison.MIN_BITS_PER_SECOND = 8 * path.stat().st_size / 6 + 1  # The fixture restores it.
    elif fault in ("empty", "truncated"):
        path.write_bytes(path.read_bytes()[: -500 if fault == "truncated" else 0])
    elif fault == "damaged":
        position, size = get_packet_spans(path)[42]
        overwrite_bytes(path, position, position + size)
    (video,) = crash_tf.detect(card, model=MODEL).videos
    assert (video.path.name, video.status, video.scanned_proxy, len(video.events)) == (
        ORIGINAL,
        "ok",
        None,
        1,
    )


@pytest.mark.parametrize("fault", ["other camera", "other end", "late", "longer", "truncated original"])
def test_a_proxy_that_may_have_other_footage_is_scanned_beside_its_original(card, frames, decoded, fault):
    variants = {
        "other camera": [frame[:, ::-1] for frame in frames],
        "other end": generate_driving_frames(6, FPS, (108, 192)),
        "late": [*frames[5:], *frames[:-6:-1]],
        "longer": [*frames, *frames[:-20:-1]],
    }
    write_proxy(card / PROXY, variants.get(fault, frames))
    if fault == "truncated original":
        (card / ORIGINAL).write_bytes((card / ORIGINAL).read_bytes()[:-5000])
    scan = crash_tf.detect(card, model=MODEL)
    assert [(video.path.name, video.scanned_proxy) for video in scan.videos] == [
        (ORIGINAL, None),
        (PROXY, None),
    ]
    assert decoded == [ORIGINAL, PROXY]
    assert scan.events


def test_without_an_elevated_score_only_the_proxies_are_scored_even_at_a_boundary(
    card, frames, decoded, monkeypatch
):
    monkeypatch.setattr("crash_tf.detection.boundaries._carry_state", lambda *_: [1])
    (card / ORIGINAL).unlink()
    for chapter, part in enumerate((frames[:10], frames[10:20]), 1):
        write_video(card / f"GX0{chapter}0007.MP4", part, FPS, **FAST_START)
        write_proxy(card / f"GL0{chapter}0007.LRV", part)
    scan = crash_tf.detect(card)
    assert (scan.videos[1].follows, scan.status) == (scan.videos[0].path, "ok")
    assert [name[-3:] for name in decoded] == ["LRV"] * 4


def test_cached_proxy_scores_are_not_reused_after_the_model_thresholds_change(
    card, frames, decoded, monkeypatch
):
    monkeypatch.setattr(scanner, "MIN_INDEXED_FILE_COUNT", 1)
    write_proxy(card / PROXY, frames)
    model, output = shutil.copytree(MODEL, card.with_name("model")), card.with_name("output")
    info = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(
        json.dumps(info | {"thresholds": dict.fromkeys(info["thresholds"], 1.0)})
    )
    assert not crash_tf.detect(card, model=model, output_dir=output).events
    assert decoded == [PROXY]
    events = crash_tf.detect(card, model=MODEL, output_dir=output).events
    assert events == crash_tf.detect(card / ORIGINAL, model=MODEL).events != []


def test_an_unexpected_error_in_the_comparison_does_not_stop_the_scan(card, frames, decoded, monkeypatch):
    write_proxy(card / PROXY, frames)
    monkeypatch.setattr(proxy_comparison, "normalize_pictures", lambda _: 1 / 0)
    scan = crash_tf.detect(card, model=MODEL)
    assert (scan.status, len(scan.events), decoded) == ("ok", 1, [ORIGINAL, PROXY])
