"""LiDAR sweeps, and the projection of their points into a camera image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from crash_tf.video.frame import Size


@dataclass(frozen=True)
class ImagePoints:
    columns: np.ndarray
    rows: np.ndarray
    depths: np.ndarray
    """Metres along the camera's axis."""

    def __getitem__(self, selection: np.ndarray) -> "ImagePoints":
        return ImagePoints(self.columns[selection], self.rows[selection], self.depths[selection])

    def round_to_pixels(self) -> "ImagePoints":
        """Rounds to integer pixels and keeps the nearest point of each, which occludes the others."""
        columns, rows = np.rint([self.columns, self.rows]).astype(np.int16)
        rounded = ImagePoints(columns, rows, self.depths)
        nearest_first = rounded[np.argsort(self.depths)]
        _, first = np.unique([nearest_first.rows, nearest_first.columns], axis=1, return_index=True)
        return nearest_first[first]


@dataclass(frozen=True)
class Sample:
    image: Path
    height: int
    points: ImagePoints


type SampleReaders = dict[str, Callable[[], Sample]]
"""By the sample's name. A reader raises CrashTfError if its sample is unreadable."""


def read_sweep(path: Path, floats_per_point: int) -> np.ndarray:
    """Each point's x, y and z. One of Lyft's files ends in the middle of a point."""
    values = np.fromfile(path, "<f4")
    points = values[: len(values) - len(values) % floats_per_point].reshape(-1, floats_per_point)[:, :3]
    return points[np.isfinite(points).all(axis=1)]


def create_pose_matrix(rotation: Sequence[float], translation: Sequence[float]) -> np.ndarray:
    """The 4x4 matrix that rotates by the quaternion (w, x, y, z), then translates."""
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_quat(rotation, scalar_first=True).as_matrix()
    matrix[:3, 3] = translation
    return matrix


def project_points(
    points: np.ndarray, lidar_to_camera: np.ndarray, intrinsic: np.ndarray, size: Size, min_depth: float
) -> ImagePoints:
    """The points that are more than `min_depth` metres ahead, and more than a pixel inside the image."""
    in_camera = points @ lidar_to_camera[:3, :3].T + lidar_to_camera[:3, 3]
    ahead = in_camera[in_camera[:, 2] > min_depth]
    columns, rows, _ = (ahead @ intrinsic.T).T / ahead[:, 2]
    inside = (columns > 1) & (columns < size[1] - 1) & (rows > 1) & (rows < size[0] - 1)
    return ImagePoints(columns, rows, ahead[:, 2])[inside]
