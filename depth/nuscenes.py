"""Lyft Level 5 and nuScenes directories: the front camera and top LiDAR of each scene's two end samples."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.media.image_reader import read_image
from depth.lidar import Sample, SampleReaders, create_pose_matrix, project_points, read_sweep

CAMERA, LIDAR = "CAM_FRONT", "LIDAR_TOP"
FLOATS_PER_POINT = 5
"""x, y, z, intensity and ring."""

Record = dict[str, Any]


def _find_tables(path: Path) -> Path:
    if not path.is_dir():
        raise CrashTfError(f"{path} is not a directory")
    for pattern in ("scene.json", "*/scene.json", "*/*/scene.json"):
        found = sorted({table.parent.resolve(): table.parent for table in path.glob(pattern)}.values())
        if len(found) > 1:
            raise UsageError(
                f"{path} holds several parts. Give one as --dataset: {', '.join(map(str, found))}"
            )
        if found:
            return found[0].absolute()
    raise CrashTfError(f"{path} is not KITTI, Lyft or nuScenes: it has no image_2, image_02 or scene.json")


class Scenes:
    """One part of a dataset, given as the directory of its tables or a directory above."""

    def __init__(self, path: Path) -> None:
        self._directory = _find_tables(path)
        self._tables: dict[str, dict[str, Record]] = {}
        self.ends: dict[str, str] = {}
        """The tokens of each scene's first and last sample, with a name for each."""
        self._captures: dict[tuple[str, str], Record] = {}
        try:
            for scene in self._read_table("scene"):
                for end in ("first", "last"):
                    self.ends.setdefault(scene[f"{end}_sample_token"], f"{scene['name']} ({end} sample)")
            channels = {sensor["token"]: sensor["channel"] for sensor in self._read_table("sensor")}
            mounts = {
                mount["token"]: channels.get(mount["sensor_token"], "")
                for mount in self._read_table("calibrated_sensor")
            }
            for capture in self._read_table(
                "sample_data", lambda r: r["is_key_frame"] and r["sample_token"] in self.ends
            ):
                channel = mounts.get(capture["calibrated_sensor_token"], "")
                self._captures[capture["sample_token"], channel] = capture
            poses = {capture["ego_pose_token"] for capture in self._captures.values()}
            self._read_table("ego_pose", lambda pose: pose["token"] in poses)
        except KeyError as error:
            raise CrashTfError(f"{self._current_table} has a record without the field {error}") from error
        except (TypeError, ValueError) as error:
            raise CrashTfError(f"{self._current_table} is damaged: {error}") from error

    def get_readers(self) -> SampleReaders:
        return {name: partial(self.read_sample, token) for token, name in self.ends.items()}

    def _read_table(
        self, table: str, predicate: Callable[[Record], bool] = lambda record: True
    ) -> list[Record]:
        """Drops records as they are parsed: the largest tables have millions."""
        self._current_table = self._directory / f"{table}.json"
        if not self._current_table.is_file():
            raise CrashTfError(f"{self._directory} has no {self._current_table.name}")
        records = json.loads(
            self._current_table.read_bytes(), object_hook=lambda r: r if predicate(r) else None
        )
        self._tables[table] = {record["token"]: record for record in records if record is not None}
        return list(self._tables[table].values())

    def _get_capture(self, token: str, channel: str) -> Record:
        if (token, channel) not in self._captures:
            raise CrashTfError(f"sample_data.json has no {channel} key frame for the sample {token}")
        return self._captures[token, channel]

    def _get_linked_record(self, capture: Record, table: str) -> Record:
        if (token := capture[f"{table}_token"]) not in self._tables[table]:
            raise CrashTfError(f"{table}.json has no record {token}")
        return self._tables[table][token]

    def _resolve_file(self, capture: Record) -> Path:
        """Kaggle's copy of Lyft has `images/` in `train_images`, beside the tables in `train_data`."""
        root, name = self._directory.parent, Path(capture["filename"])
        part = self._directory.name.removesuffix("data")
        return root / f"{part}{name}" if (root / f"{part}{name.parts[0]}").is_dir() else root / name

    def compute_lidar_to_camera(self, token: str) -> np.ndarray:
        """Through world coordinates, because the vehicle moves between the sweep and the image."""

        def get_sensor_to_world(channel: str) -> np.ndarray:
            records = [
                self._get_linked_record(self._get_capture(token, channel), t)
                for t in ("ego_pose", "calibrated_sensor")
            ]
            car, mount = (create_pose_matrix(record["rotation"], record["translation"]) for record in records)
            return car @ mount

        return np.linalg.solve(get_sensor_to_world(CAMERA), get_sensor_to_world(LIDAR))

    def read_sample(self, token: str) -> Sample:
        camera, lidar = self._get_capture(token, CAMERA), self._get_capture(token, LIDAR)
        try:
            image = self._resolve_file(camera)
            height, width, _ = read_image(image).shape
            calibrated = camera.get("width") or width, camera.get("height") or height
            if calibrated != (width, height):
                raise CrashTfError(
                    f"{image} is {width}x{height}, and is calibrated for {'x'.join(map(str, calibrated))}"
                )
            intrinsic = np.array(
                self._get_linked_record(camera, "calibrated_sensor")["camera_intrinsic"], float
            )
            # As in each dataset's devkit. Only nuScenes keeps its files in samples/.
            min_depth = 1.0 if camera["filename"].startswith("samples/") else 0.0
            sweep = read_sweep(self._resolve_file(lidar), FLOATS_PER_POINT)
            points = project_points(
                sweep, self.compute_lidar_to_camera(token), intrinsic, (height, width), min_depth
            )
        except OSError as error:
            raise CrashTfError(f"cannot read {error.filename}: {error.strerror}") from error
        except (LookupError, TypeError, ValueError) as error:
            raise CrashTfError(f"its records in {self._directory} are damaged: {error!r}") from error
        return Sample(image, height, points)
