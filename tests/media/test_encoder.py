import av
import numpy as np
import pytest

from crash_tf.media.encoder import encode_segments
from crash_tf.media.images import read_frames_at
from crash_tf.recordings.timeline import Segment
from tests.scans import create_result
from tests.videos import write_video

RGB = (200, 90, 40)


@pytest.mark.parametrize("size", [(48, 64), (24, 32)])
@pytest.mark.parametrize(
    ("matrix", "components"),
    [("YCgCo", (106, 115, 198)), ("bt2020c", (116, 92, 178)), ("ICtCp", (116, 92, 178))],
)
def test_preview_and_still_of_a_matrix_that_the_scaler_rejects(tmp_path, matrix, components, size):
    """`components` is `RGB` in limited range: exact for YCgCo, and in linear BT.2020 for the others."""
    source, preview = tmp_path / "a.mp4", tmp_path / "preview.mp4"
    with av.open(str(source), "w") as container:
        options = {"x264-params": f"colormatrix={matrix}"}
        stream = container.add_stream("libx264", 10, options, height=48, width=64, pix_fmt="yuv420p")
        planes = np.repeat(np.uint8(components), [48 * 64, 24 * 32, 24 * 32]).reshape(72, 64)
        for _ in range(5):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode())
    segments = [Segment(create_result(source, 0.5), 0.0, 0.5)]
    encode_segments(preview, segments, size[1])
    with av.open(str(preview)) as container:
        preview_pixel = next(container.decode(video=0)).to_ndarray(format="rgb24")[9, 9]
    still_pixel = read_frames_at(segments, [0.2])[0].rgb(size)[9, 9]
    assert preview_pixel.tolist() == pytest.approx(RGB, abs=6)
    assert still_pixel.tolist() == pytest.approx(RGB, abs=6)


def test_max_bytes_limits_the_size_of_incompressible_video(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (60, 144, 256, 3), np.uint8)
    source = write_video(tmp_path / "a.mp4", frames, 30, audio=True)
    segments = [Segment(create_result(source, 2.0), 0.0, 2.0)]
    encode_segments(tmp_path / "b.mp4", segments, 1280, max_bytes=300_000)
    assert source.stat().st_size > 1_000_000
    assert 100_000 < (tmp_path / "b.mp4").stat().st_size < 300_000


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuvj420p"])
@pytest.mark.parametrize("max_side", [100, 50, 36])
def test_a_downscaled_copy_keeps_the_image(tmp_path, pix_fmt, max_side):
    image = np.full((120, 200, 3), RGB, np.uint8)
    image[60:, 100:] = 20, 200, 90
    segments = [Segment(create_result(write_video(tmp_path / "a.mp4", [image] * 2, pix_fmt=pix_fmt)), 0, 1)]
    encode_segments(tmp_path / "b.mp4", segments, max_side)
    with av.open(tmp_path / "b.mp4") as container:
        actual = next(container.decode(video=0)).to_ndarray(format="rgb24").astype(int)
    assert actual.shape[1] == max_side
    corners = [3, 3, -3, -3], [3, -3, 3, -3]
    assert np.abs(actual[corners] - image[corners]).max() <= 6
