"""Locates the road in a frame: cameras that share the frame, padding, and rotation."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from crash_tf.video.frame import Frame, Size
from crash_tf.video.rotation import score_rotations

SAMPLE_SIDE = 240
"""Frames are analysed as RGB squares of this size, which is divisible by 2, 3 and 4."""
MIN_CAMERA_SHARE = 0.22
"""The smallest share of a region's height or width that one camera takes."""
MAX_PADDED_SHARE = 0.6
"""Bars are kept if the content takes more of the height or width: the model is trained with such bars."""
ROTATION_MARGIN, PORTRAIT_ROTATION_MARGIN = 8.0, 2.0
"""The log odds by which a rotation must exceed none. Cameras record in landscape, so portrait is suspect."""


@dataclass(frozen=True)
class Region:
    """A rectangle in units of 1 / SAMPLE_SIDE of the frame."""

    top: int = 0
    bottom: int = SAMPLE_SIDE
    left: int = 0
    right: int = SAMPLE_SIDE
    quarter_turns: int = 0
    """The anticlockwise rotation that makes it upright."""
    name: str = ""

    def crop(self, samples: np.ndarray) -> np.ndarray:
        return samples[:, self.top : self.bottom, self.left : self.right]

    def get_size(self, frame_size: Size) -> Size:
        """Returns its size in pixels, before rotation."""
        height, width = frame_size[0] * (self.bottom - self.top), frame_size[1] * (self.right - self.left)
        return max(round(height / SAMPLE_SIDE), 1), max(round(width / SAMPLE_SIDE), 1)


WHOLE_FRAME = Region()


class RegionFrame:
    """A `Frame` that shows one region of another, upright."""

    def __init__(self, source: Frame, region: Region) -> None:
        self.source, self._region = source, region
        self.time, self.size = source.time, self._rotate_size(region.get_size(source.size))

    def rgb(self, size: Size) -> np.ndarray:
        return self._crop(self.source.rgb(self._get_source_size(size)), size)

    def grey(self, size: Size) -> np.ndarray:
        return self._crop(self.source.grey(self._get_source_size(size)), size)

    def _rotate_size(self, size: Size) -> Size:
        return (size[1], size[0]) if self._region.quarter_turns % 2 else size

    def _get_source_size(self, size: Size) -> Size:
        """Returns the size of the source frame at which the region has `size`."""
        (height, width), region = self._rotate_size(size), self._region
        return (
            round(height * SAMPLE_SIDE / (region.bottom - region.top)),
            round(width * SAMPLE_SIDE / (region.right - region.left)),
        )

    def _crop(self, pixels: np.ndarray, size: Size) -> np.ndarray:
        height, width = self._rotate_size(size)
        top = min(round(self._region.top * pixels.shape[0] / SAMPLE_SIDE), pixels.shape[0] - height)
        left = min(round(self._region.left * pixels.shape[1] / SAMPLE_SIDE), pixels.shape[1] - width)
        cropped = pixels[top : top + height, left : left + width]
        return np.ascontiguousarray(np.rot90(cropped, self._region.quarter_turns))


def get_whole_frame(frame: Frame) -> Frame:
    return frame.source if isinstance(frame, RegionFrame) else frame


def is_single_upright_camera(sample: np.ndarray, frame_size: Size) -> bool:
    """Returns True if one sample suffices to show that the frame holds one upright camera."""
    if frame_size[0] > frame_size[1] or _find_cameras(sample[None], WHOLE_FRAME, frame_size, 0.7) != [
        WHOLE_FRAME
    ]:
        return False
    scores = score_rotations(sample[None])
    return bool(scores[0] > max(scores[1:].max(), 0))


def find_regions(samples: np.ndarray, frame_size: Size) -> list[Region]:
    """Returns one region for each camera, from RGB samples of shape (count, SAMPLE_SIDE, SAMPLE_SIDE, 3)."""
    regions = []
    for region in _find_cameras(samples, WHOLE_FRAME, frame_size):
        height, width = region.get_size(frame_size)
        regions.append(replace(region, quarter_turns=select_rotation(region.crop(samples), height > width)))
    height, width = regions[0].get_size(frame_size)
    is_upright_portrait = height > width and regions[0].quarter_turns == 0
    return [WHOLE_FRAME] if len(regions) == 1 and is_upright_portrait else regions


def select_rotation(samples: np.ndarray, is_portrait: bool) -> int:
    """Returns the anticlockwise quarter turns that make `samples` upright, or 0 without clear evidence."""
    scores = score_rotations(samples)
    margins = np.array([0, PORTRAIT_ROTATION_MARGIN if is_portrait else ROTATION_MARGIN] * 2)
    margins[2] = ROTATION_MARGIN
    best = int((scores - margins).argmax())
    return best if scores[best] > (-3 if is_portrait and best % 2 else 0) else 0


def _find_cameras(
    samples: np.ndarray, region: Region, frame_size: Size, threshold_scale: float = 1.0
) -> list[Region]:
    """Splits `region` recursively. A `threshold_scale` below 1 accepts weaker seams."""
    height, width = region.get_size(frame_size)
    for is_vertical in (True, False):
        pixels = region.crop(samples) if is_vertical else region.crop(samples).swapaxes(1, 2)
        aspect_ratio = width / height if is_vertical else height / width
        thresholds = threshold_scale * np.array(
            _get_seam_thresholds(aspect_ratio, is_vertical, bool(region.name))
        )
        if min(pixels.shape[1:3]) < SAMPLE_SIDE / 5 or not (
            bands := _find_bands(pixels, aspect_ratio, thresholds)
        ):
            continue
        names = ("top", "middle", "bottom") if is_vertical else ("left", "centre", "right")
        labels = {1: [""], 2: names[::2], 3: names}.get(len(bands), [str(i + 1) for i in range(len(bands))])
        parts = [
            replace(region, top=region.top + start, bottom=region.top + end)
            if is_vertical
            else replace(region, left=region.left + start, right=region.left + end)
            for start, end in bands
        ]
        return [
            camera
            for part, label in zip(parts, labels, strict=True)
            for camera in _find_cameras(
                samples, replace(part, name=f"{region.name} {label}".strip()), frame_size
            )
        ]
    return [region]


def _get_seam_thresholds(aspect_ratio: float, is_vertical: bool, is_split: bool) -> tuple[float, float]:
    """Returns the minimum strength of a centred seam and of an off-centre one."""
    if aspect_ratio < (1.2 if is_vertical else 0.39):  # The region is too elongated for one camera.
        return 0.3, 0.6
    if is_split:  # It has the shape of one camera, and is already separated from another.
        return 0.8, 0.9
    # A seam along the longer side must be stronger than a horizon, which reaches about 0.35.
    return (0.5 if aspect_ratio > 1 else 0.36), 0.8


def _find_bands(pixels: np.ndarray, aspect_ratio: float, thresholds: np.ndarray) -> list[tuple[int, int]]:
    """Returns the row ranges of the cameras in `pixels`, or an empty list if one camera fills it.

    `aspect_ratio` is the displayed width of `pixels` divided by its height.
    """
    row_count = pixels.shape[1]
    pixels = pixels[:, :, ::2].astype(np.int16)
    differences = np.abs(np.diff(pixels, axis=1)).sum(axis=3, dtype=np.int16)
    strengths = _measure_seams(pixels, differences)
    if content := _find_padded_content(pixels, differences, strengths, aspect_ratio):
        return [content]
    is_centred = np.abs(np.arange(row_count + 1) - row_count / 2) <= 1
    excess = strengths - np.where(is_centred, *thresholds)
    edges = [0, row_count]
    for row in np.argsort(-excess)[: np.count_nonzero(excess > 0)].tolist():
        if min(abs(row - edge) for edge in edges) >= MIN_CAMERA_SHARE * row_count:
            edges.append(row)
    bands = [band for band in pairwise(sorted(edges)) if not _find_blank_rows(pixels[:, slice(*band)]).all()]
    return bands if len(edges) > 2 else []


def _measure_seams(pixels: np.ndarray, differences: np.ndarray) -> np.ndarray:
    """Returns, for the top edge of each row, the share of columns that are discontinuous there."""
    padded = np.pad(differences, ((0, 0), (4, 4), (0, 0)), "edge")
    # The two nearest rows on each side are skipped, as they may belong to a dividing line.
    nearby = np.maximum.reduce([padded[:, start : start + differences.shape[1]] for start in (0, 1, 7, 8)])
    # The two sides of a painted line on the road are alike, and those of a seam are not.
    padded = np.pad(pixels, ((0, 0), (2, 2), (0, 0), (0, 0)), "edge")
    across = np.abs(padded[:, 5:] - padded[:, :-5]).sum(axis=3, dtype=np.int16)
    return np.pad((np.minimum(differences, across) > 2 * nearby + 8).mean(axis=(0, 2)), 1)


def _find_blank_rows(pixels: np.ndarray) -> np.ndarray:
    """Marks the rows that have one colour in all samples."""
    return (np.abs(pixels - pixels[:1, :, :1]) <= 6).mean(axis=(0, 2, 3)) > 0.99


def _find_padded_content(
    pixels: np.ndarray, differences: np.ndarray, strengths: np.ndarray, aspect_ratio: float
) -> tuple[int, int] | None:
    """Returns the rows between bars that are blank, or that hold a blurred copy or a static caption."""
    row_count = pixels.shape[1]
    min_bar = round(row_count * (1 - MAX_PADDED_SHARE) / 2)
    content_rows = np.flatnonzero(~_find_blank_rows(pixels))
    if not len(content_rows):
        return None
    top, bottom = int(content_rows[0]), int(content_rows[-1]) + 1
    is_centred = abs(top - (row_count - bottom)) <= 2
    # In a landscape frame, one blank end is the sky or the road at night.
    seams = [strengths[row - 1 : row + 2].max() for row in (top, bottom) if 0 < row < row_count]
    is_bounded = is_centred or (aspect_ratio <= 1 and min(seams) > 0.15)
    if is_bounded and 0.15 <= (bottom - top) / row_count <= MAX_PADDED_SHARE:
        return top, bottom
    if aspect_ratio > 1.1 or row_count < SAMPLE_SIDE / 2:
        return None
    bars = np.arange(min_bar, round(row_count * 0.42))
    opposite = np.maximum.reduce([strengths[row_count - bars + shift] for shift in (-1, 0, 1)])
    best = int((strengths[bars] + opposite).argmax())
    bar = int(bars[best])
    if strengths[bar] + opposite[best] < 0.5 or min(strengths[bar], opposite[best]) < 0.05:
        return None
    top_detail, detail, bottom_detail = (
        np.quantile(differences[:, rows], 0.75)
        for rows in (np.s_[: bar - 2], np.s_[bar + 2 : -bar - 2], np.s_[-bar + 2 :])
    )
    return (bar, row_count - bar) if max(top_detail, bottom_detail) < 0.6 * detail else None
