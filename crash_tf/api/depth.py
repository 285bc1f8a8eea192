"""Estimates the depth of an image or a video."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image
from tqdm import tqdm

from crash_tf.core.errors import CrashTfError
from crash_tf.core.files import PathLike, check_new_file, write_atomically
from crash_tf.core.parallel import get_core_count
from crash_tf.core.problems import Gap
from crash_tf.media.encoder import encode_video
from crash_tf.media.image_reader import IMAGE_SUFFIXES, read_image
from crash_tf.media.images import fit_size
from crash_tf.streams.depth import MIN_INVERSE_DEPTH, DepthModel, resolve_depth_model_directory
from crash_tf.video.reader import Video, open_video

MAX_PANEL_SIDE = 960
"""Of each half of a side-by-side video."""


@dataclass(frozen=True)
class DepthResult:
    preview: Path
    """A colour PNG for an image, and a side-by-side MP4 for a video."""
    array: Path | None = None
    """For an image, the .npy file of its relative depth."""
    gaps: tuple[Gap, ...] = ()
    """For a video, the intervals that could not be decoded."""


def estimate_depth(path: PathLike, output_dir: PathLike, depth_model: PathLike = "bundled") -> DepthResult:
    """Writes the depth of the image or video `path` to new files in `output_dir`.

    An image's array is float32, has the image's height and width, and is proportional to distance.
    """
    path, output_directory = Path(path).expanduser(), Path(output_dir).expanduser()
    if path.is_dir():
        raise CrashTfError(f"{path} is a directory: name the images or videos in it")
    model = DepthModel(resolve_depth_model_directory(depth_model), get_core_count())
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return _write_image_depth(model, path, output_directory)
    preview_path = output_directory / f"{path.stem}_depth.mp4"
    check_new_file(preview_path)
    with open_video(path) as video, write_atomically(preview_path) as temporary_path:
        encode_video(temporary_path, _render_side_by_side(model, video), segments=[])
    return DepthResult(preview_path, gaps=tuple(video.gaps))


def _write_image_depth(model: DepthModel, path: Path, output_directory: Path) -> DepthResult:
    preview_path, array_path = (output_directory / f"{path.stem}{end}" for end in ("_depth.png", ".npy"))
    check_new_file(array_path)
    check_new_file(preview_path)
    rgb = read_image(path)
    inverse_depth = model.estimate_inverse_depth(rgb, (rgb.shape[0], rgb.shape[1]))
    with write_atomically(array_path) as temporary_array, write_atomically(preview_path) as temporary_preview:
        np.save(
            temporary_array, model.info.typical_inverse_depth / np.maximum(inverse_depth, MIN_INVERSE_DEPTH)
        )
        Image.fromarray(_apply_colour_map(model.compute_nearness(inverse_depth))).save(temporary_preview)
    return DepthResult(preview_path, array_path)


def _render_side_by_side(model: DepthModel, video: Video) -> Iterator[tuple[float, av.VideoFrame]]:
    size = None
    for frame in tqdm(video.frames(), video.path.name, unit="frame", leave=False, disable=None):
        size = size or fit_size(frame.size, MAX_PANEL_SIDE)
        panels = np.hstack([frame.rgb(size), _apply_colour_map(model(frame, size))])
        yield frame.time, av.VideoFrame.from_ndarray(panels, "rgb24")


def _apply_colour_map(nearness: np.ndarray) -> np.ndarray:
    levels = np.rint(255 * nearness).astype(np.uint8)
    return cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_MAGMA), cv2.COLOR_BGR2RGB)
