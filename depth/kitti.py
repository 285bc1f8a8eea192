"""KITTI's object benchmark and raw recordings: the left colour camera and the Velodyne sweep."""

from functools import partial
from pathlib import Path

import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.datasets.table import read_label_text
from crash_tf.media.image_reader import IMAGE_SUFFIXES, read_image
from depth.lidar import Sample, SampleReaders, project_points, read_sweep

GARG_CROP = (0.40810811, 0.99189189, 0.03594771, 0.96405229)
"""Top, bottom, left and right of the evaluated region, as fractions of the image (Garg et al., 2016)."""
FLOATS_PER_POINT = 4
MAX_SEARCH_DEPTH = 3


def find_kitti_samples(root: Path) -> SampleReaders:
    """A reader for every image up to MAX_SEARCH_DEPTH levels below `root`: none if it is not KITTI."""
    readers: SampleReaders = {}
    for prefix in ("*/" * level for level in range(MAX_SEARCH_DEPTH)):
        for image in sorted([*root.glob(f"{prefix}image_2/*"), *root.glob(f"{prefix}image_02/data/*")]):
            if image.suffix.lower() in IMAGE_SUFFIXES and not image.name.startswith("."):
                readers[image.relative_to(root).as_posix()] = partial(_read_sample, image.absolute())
    return readers


def _read_matrices(path: Path, **shapes: tuple[int, int]) -> list[np.ndarray]:
    """The entries named in `shapes`, from lines such as `P2: 707.0 0.0 ...`."""
    entries = {line.partition(":")[0]: line.partition(":")[2] for line in read_label_text(path).splitlines()}
    try:
        return [np.array(entries[name].split(), float).reshape(shape) for name, shape in shapes.items()]
    except KeyError as error:
        raise CrashTfError(f"{path} has no entry {error}") from error
    except ValueError as error:
        raise CrashTfError(f"{path} is damaged: {error}") from error


def _read_sample(image: Path) -> Sample:
    try:
        if image.parent.name == "image_2":
            directory = image.parents[1]
            sweep_path = directory / "velodyne" / f"{image.stem}.bin"
            projection, rectification, extrinsics = _read_matrices(
                directory / "calib" / f"{image.stem}.txt", P2=(3, 4), R0_rect=(3, 3), Tr_velo_to_cam=(3, 4)
            )
        else:
            directory = image.parents[2]
            sweep_path = directory / "velodyne_points" / "data" / f"{image.stem}.bin"
            projection, rectification = _read_matrices(
                directory.parent / "calib_cam_to_cam.txt", P_rect_02=(3, 4), R_rect_00=(3, 3)
            )
            extrinsics = np.hstack(
                _read_matrices(directory.parent / "calib_velo_to_cam.txt", R=(3, 3), T=(3, 1))
            )
        sweep = read_sweep(sweep_path, FLOATS_PER_POINT)
        intrinsic, lidar_to_camera = projection[:, :3], rectification @ extrinsics
        # The projection's last column is the offset of camera 2 from camera 0, times the intrinsics.
        lidar_to_camera[:, 3] += np.linalg.solve(intrinsic, projection[:, 3])
    except OSError as error:
        raise CrashTfError(f"cannot read {error.filename}: {error.strerror}") from error
    except np.linalg.LinAlgError as error:
        raise CrashTfError(f"the projection matrix of {image} is singular") from error
    height, width, _ = read_image(image).shape
    points = project_points(sweep, lidar_to_camera, intrinsic, (height, width), min_depth=0).round_to_pixels()
    top, bottom, left, right = (np.array(GARG_CROP) * (height, height, width, width)).astype(int)
    rows, columns = points.rows, points.columns
    return Sample(
        image, height, points[(top <= rows) & (rows < bottom) & (left <= columns) & (columns < right)]
    )
