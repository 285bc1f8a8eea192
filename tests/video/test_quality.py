import cv2
import numpy as np
import pytest

from crash_tf.core.problems import ProblemKind
from crash_tf.video.frame import ArrayFrame
from crash_tf.video.quality import QualityMonitor
from crash_tf.video.reader import open_video
from tests.videos import generate_driving_frames, write_video

FPS = 10


@pytest.fixture(scope="module")
def driving():
    return generate_driving_frames(4, fps=FPS)


def add_noise(image, seconds, strength=3):
    rng = np.random.default_rng(0)
    noise = (rng.normal(0, strength, (*image.shape[:2], 1)) for _ in range(round(seconds * FPS)))
    return [np.clip(image + grain, 0, 255).astype(np.uint8) for grain in noise]


def add_clock(frames, position=(5, 138)):
    return [
        cv2.putText(frame.copy(), f"12:00:{index // FPS:02}", position, 0, 0.4, (255, 255, 255))
        for index, frame in enumerate(frames)
    ]


def find_gaps(frames):
    monitor = QualityMonitor()
    for frame in frames:
        monitor.observe(frame)
    return [(gap.start, gap.end, gap.problem.kind.name) for gap in monitor.finish()]


def find_image_gaps(images, fps=FPS):
    return find_gaps(ArrayFrame(index / fps, image) for index, image in enumerate(images))


def find_file_gaps(path):
    with open_video(path) as video:
        return find_gaps(video.frames())


def expect_gap(start, end, kind):
    return [(pytest.approx(start, abs=0.45), pytest.approx(end, abs=0.45), kind)]


def test_a_long_black_interval_is_a_gap(driving):
    assert find_image_gaps(driving[:20] + [0 * driving[0]] * 70 + driving[20:]) == expect_gap(2, 9, "BLACK")


def test_a_covered_lens_under_a_clock_is_a_gap(tmp_path, driving):
    glow = np.linspace(40, 110, 256)[None, :, None] * np.ones((144, 1, 1)) * (1, 0.6, 0.5)
    path = write_video(tmp_path / "a.mp4", driving + add_clock(add_noise(glow, 5)), FPS)
    assert find_file_gaps(path) == expect_gap(4, 9, "COVERED")


@pytest.mark.parametrize("brightness", [0, 120, 230])
def test_low_contrast_is_a_gap_at_any_brightness(driving, brightness):
    frames = [frame // 14 + np.uint8(brightness) for frame in driving]
    [(start, end, kind)] = find_image_gaps(frames)
    assert (start, end) == (0, 4) and kind in ("LOW_CONTRAST", "BLACK", "COVERED")


@pytest.mark.parametrize(("colour", "text_scale"), [((0, 0, 0), 0.4), ((0, 0, 200), 1.3)])
def test_a_message_screen_under_a_clock_is_a_gap(colour, text_scale):
    screen = cv2.putText(
        np.full((144, 256, 3), colour, np.uint8), "NO SIGNAL", (20, 80), 0, text_scale, (255,) * 3
    )
    assert find_image_gaps(add_clock([screen] * 50)) == expect_gap(0, 5, "LOW_CONTRAST")


def test_colour_bars_under_a_clock_are_a_gap():
    bars = np.tile(np.repeat(np.arange(8, dtype=np.uint8) * 35, 32)[:, None], (144, 1, 3))
    assert find_image_gaps(add_clock([bars] * 50)) == expect_gap(0, 5, "LOW_CONTRAST")


@pytest.mark.parametrize(
    "encoding", [{}, {"options": {"crf": "28"}}, {"codec": "libx265"}, {"codec": "mjpeg"}]
)
def test_a_frozen_image_is_a_gap(tmp_path, driving, encoding):
    frames = driving[:20] + [driving[20]] * 80 + driving[30:]
    path = write_video(tmp_path / "a.mkv", frames, FPS, gop=10, **encoding)
    assert find_file_gaps(path) == expect_gap(2, 10, "FROZEN")


@pytest.mark.parametrize("position", [(5, 138), (170, 60)])
def test_an_image_that_freezes_under_a_running_clock_is_a_gap(tmp_path, driving, position):
    path = write_video(tmp_path / "a.mp4", add_clock(driving[:20] + [driving[20]] * 40, position), FPS)
    assert find_file_gaps(path) == expect_gap(2, 6, "FROZEN")


def test_a_frozen_image_that_the_encoder_refines_is_a_gap(driving):
    rng = np.random.default_rng(0)
    refined = [driving[0] ^ (rng.random((144, 256, 1)) < 0.004).astype(np.uint8) for _ in range(30)]
    assert find_image_gaps(refined, fps=5) == expect_gap(0, 6, "FROZEN")


def create_pan(image, speeds):
    """Moves `image` by each of `speeds`, in pixels a frame."""
    return [
        cv2.warpAffine(image, np.float32([[1, 0, shift], [0, 1, 0]]), (256, 144), borderMode=cv2.BORDER_WRAP)
        for shift in np.cumsum(speeds)
    ]


@pytest.mark.parametrize("deceleration_frame_count", [0, 10, 25])
def test_faint_noise_is_a_freeze_only_after_a_stop_without_deceleration(driving, deceleration_frame_count):
    """At a constant bit rate, an encoder changes a tenth or more of a frozen image's pixels in each frame."""
    *moving, last = create_pan(driving[0], [*[3] * 20, *np.linspace(3, 0, deceleration_frame_count)])
    rng = np.random.default_rng(0)
    still = [last ^ (rng.random((144, 256, 1)) < 0.1).astype(np.uint8) for _ in range(60)]
    expected = [] if deceleration_frame_count else expect_gap(2, 8, "FROZEN")
    assert find_image_gaps(moving + still) == expected


def test_a_parked_scene_without_noise_is_scorable_also_when_a_vehicle_passes(driving):
    frames = [driving[0].copy() for _ in range(140)]
    for index, frame in enumerate(frames[60:70]):
        frame[50:110, max(36 * index - 100, 0) : 36 * index] = 20 * index
    assert find_image_gaps(add_clock(frames)) == []


def test_a_stop_at_a_red_light_is_scorable_without_noise_or_a_clock(driving):
    frames = create_pan(driving[0], np.maximum(np.linspace(1, -3, 100), 0) ** 2)
    assert find_image_gaps(frames) == []


def test_sensor_noise_night_and_short_interruptions_are_scorable(tmp_path, driving):
    fade = [(frame * (index / 10)).astype(np.uint8) for index, frame in enumerate(driving[:10])]
    night = [frame // 6 for frame in generate_driving_frames(4, FPS, crash_at=0)]
    frames = [0 * driving[0]] * 20 + fade + [driving[10]] * 15 + add_noise(driving[10], 7) + night
    assert find_file_gaps(write_video(tmp_path / "a.mp4", frames, FPS)) == []


def test_the_rest_after_a_crash_is_scorable(tmp_path):
    frames = generate_driving_frames(10, FPS, crash_at=1)
    assert find_file_gaps(write_video(tmp_path / "a.mp4", frames, FPS)) == []


def test_a_short_video_is_a_gap_if_none_of_it_is_scorable(driving):
    assert find_image_gaps([0 * driving[0]] * 15) == expect_gap(0, 1.5, "BLACK")
    assert find_image_gaps(driving[:1]) == expect_gap(0, 0.3, "LOW_FRAME_RATE")


def test_a_low_frame_rate_is_a_gap(driving):
    assert find_image_gaps(driving[:8], fps=1) == expect_gap(0, 8, "LOW_FRAME_RATE")
    assert find_image_gaps(driving, fps=5) == []
    times = np.cumsum([0] + [0.1] * 10 + [1] * 6 + [0.1] * 23)
    assert find_gaps(map(ArrayFrame, times, driving)) == expect_gap(1, 7, "LOW_FRAME_RATE")


def test_a_dark_or_still_parking_recording_has_one_cause(driving):
    for image in (0 * driving[0], driving[0]):
        assert find_image_gaps([image] * 16, fps=2) == expect_gap(0, 8, "LOW_FRAME_RATE")


@pytest.mark.parametrize(("image_rate", "is_gap"), [(1, True), (2, True), (5, False)])
def test_repeated_frames_count_at_the_rate_of_distinct_images(tmp_path, driving, image_rate, is_gap):
    frames = [frame for frame in driving[:: FPS // image_rate] for _ in range(30 // image_rate)]
    gaps = find_file_gaps(write_video(tmp_path / "a.mp4", frames, 30))
    assert gaps == (expect_gap(0, 4, "LOW_FRAME_RATE") if is_gap else [])


def test_a_time_lapse_at_full_frame_rate_is_recognised_by_content():
    frames = generate_driving_frames(40, fps=1, size=(72, 128)) * 4
    assert find_image_gaps(frames, fps=30) == expect_gap(0, 5.3, "TIME_LAPSE")


def test_a_time_lapse_is_recognised_by_its_directory(tmp_path, driving):
    with open_video(write_video(tmp_path / "Lapse/Front/a.mp4", driving, FPS)) as video:
        list(video.frames())
    assert [(gap.start, gap.end, gap.problem.kind) for gap in video.gaps] == [(0, 4, ProblemKind.TIME_LAPSE)]


def test_a_live_stream_gets_a_gap_before_it_ends(driving):
    monitor, reports = QualityMonitor(), []
    for index in range(200):
        monitor.observe(ArrayFrame(index / 5, 0 * driving[0]))
        reports += [(index / 5, gap.start, gap.end) for gap in monitor.take()]
    assert reports == [(3, 0, 3), (33, 3, 33)]
    assert [(gap.start, gap.end) for gap in monitor.finish()] == [(33, 40)]
