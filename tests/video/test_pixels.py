import av
import cv2
import numpy as np
import pytest
from av.video.reformatter import ColorRange, Colorspace

from crash_tf.video.frame import ArrayFrame
from crash_tf.video.pixels import DecodedFrame, Orientation
from tests.videos import generate_driving_frames

SIZE = (144, 256)


def create_decoded_frame(rgb, format="yuv420p", **conversion):
    image = av.VideoFrame.from_ndarray(rgb, format="rgb24").reformat(format=format, **conversion)
    return DecodedFrame(0.0, image, Orientation())


def compute_difference(first, second):
    assert first.shape == second.shape and first.dtype == second.dtype == np.uint8
    return np.abs(first.astype(int) - second).mean()


@pytest.fixture(scope="module")
def scene():
    return generate_driving_frames(0.04, size=(360, 640))[0]


@pytest.mark.parametrize(
    ("format", "range"),
    [
        (format, ColorRange.MPEG)
        for format in ("yuv420p", "yuv444p", "yuv420p10le", "nv12", "p010le", "yuyv422")
    ]
    + [(format, ColorRange.JPEG) for format in ("yuv420p", "yuvj422p", "yuv420p10le", "bgr24", "gbrp")],
)
@pytest.mark.parametrize("size", [(360, 640), (723, 1282)])
def test_every_pixel_format_gives_the_same_image(scene, format, range, size):
    rgb = cv2.resize(scene, size[::-1])
    frame, exact = create_decoded_frame(rgb, format, dst_color_range=range), ArrayFrame(0.0, rgb)
    assert compute_difference(frame.grey(SIZE), exact.grey(SIZE)) < 1
    assert compute_difference(frame.rgb((224, 224)), exact.rgb((224, 224))) < 2.5


def test_the_colour_matrix_of_the_file_is_used():
    red = np.full((48, 64, 3), (200, 30, 60), np.uint8)
    frame = create_decoded_frame(red, dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG)
    assert compute_difference(frame.rgb((24, 32)), red[:24, :32]) < 2


def test_grey_images_match_from_360p_to_4k(scene):
    large = cv2.resize(scene, (3840, 2160), interpolation=cv2.INTER_CUBIC)
    exact = ArrayFrame(0.0, large).grey(SIZE)
    for height in (360, 720, 1080, 2160):
        rgb = cv2.resize(large, (height * 16 // 9, height), interpolation=cv2.INTER_AREA)
        assert compute_difference(create_decoded_frame(rgb).grey(SIZE), exact) < 1


def test_fine_stripes_do_not_alias():
    stripes = np.zeros((1080, 1920, 3), np.uint8)
    stripes[:, ::3] = 255
    assert create_decoded_frame(stripes).grey(SIZE).std() < 1.25 * ArrayFrame(0.0, stripes).grey(SIZE).std()


def test_grey_images_are_cached_and_consistent_across_sizes(scene):
    frame = create_decoded_frame(scene)
    assert frame.grey(SIZE) is frame.grey(SIZE)
    for size in ((72, 128), (9, 16)):
        assert compute_difference(frame.grey(size), ArrayFrame(0.0, scene).grey(size)) < 1
    assert frame.grey((720, 1280)).shape == (720, 1280)
