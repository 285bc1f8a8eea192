"""Synthetic Lyft and nuScenes directories, whose brightness encodes depth for the tiny depth model."""

import json

import numpy as np
from PIL import Image

from tests.tiny_depth import FLOOR

HEIGHT, WIDTH, FOCAL = 128, 192, 100
WALLS = {32: 204, 96: 102, 160: 51}
"""The middle column and the grey level of three upright bands."""
LAYOUTS = {
    # The tables' directory, then for images and for sweeps: the directory in the tables, and that on disk.
    "kaggle": ("test_data", ("images", "test_images"), ("lidar", "test_lidar")),
    "lyft": ("v1.01-train", ("images", "images"), ("lidar", "lidar")),
    "nuscenes": ("v1.0-mini", ("samples/CAM", "samples/CAM"), ("samples/LIDAR", "samples/LIDAR")),
}
FORWARD_ROTATION, BACKWARD_ROTATION, IDENTITY_ROTATION = [0.5, -0.5, 0.5, -0.5], [0, 0, 0, 1], [1, 0, 0, 0]


def get_wall_depth(level):
    return 4 / (FLOOR + level / 255)


def _create_sweep(extra_depths):
    """Three points on each wall and one ahead at each extra depth, in the frame of a rear-facing LiDAR.

    It is at a height of 2 m, and fires 3 m before the position at which the camera, at 1 m, is exposed.
    """
    visible = [
        (column, row, get_wall_depth(level)) for column, level in WALLS.items() for row in (20, 60, 100)
    ]
    visible += [(WIDTH / 2, 70 + index, depth) for index, depth in enumerate(extra_depths)]
    return [
        (-z - 3, (u - WIDTH / 2) * z / FOCAL, (HEIGHT / 2 - v) * z / FOCAL - 1, 100, 1) for u, v, z in visible
    ]


def write_scenes(root, layout, scenes=2, extra_depths=()):
    """Scene s has samples s0, s1 and s2, with the files sN.png and sN.bin. Returns the table directory."""
    directory, images, sweeps = LAYOUTS[layout]
    for name in (directory, images[1], sweeps[1]):
        (root / name).mkdir(parents=True, exist_ok=True)
    intrinsic = [[FOCAL, 0, WIDTH / 2], [0, FOCAL, HEIGHT / 2], [0, 0, 1]]
    channels = ["CAM_FRONT", "LIDAR_TOP", "CAM_FRONT_ZOOMED", "LIDAR_FRONT_LEFT"]
    tables = {
        "scene": [
            {
                "token": f"{s}",
                "name": f"scene-{s}",
                "first_sample_token": f"{s}0",
                "last_sample_token": f"{s}2",
            }
            for s in range(scenes)
        ],
        "sensor": [{"token": channel.lower(), "channel": channel} for channel in channels],
        "calibrated_sensor": [
            {
                "token": channel,
                "sensor_token": channel.lower(),
                "rotation": FORWARD_ROTATION if "CAM" in channel else BACKWARD_ROTATION,
                "translation": [0, 0, 1 if "CAM" in channel else 2],
                "camera_intrinsic": intrinsic if "CAM" in channel else [],
            }
            for channel in channels
        ],
        "ego_pose": [
            {"token": token, "rotation": IDENTITY_ROTATION, "translation": [x, 500, 0], "timestamp": 1.5}
            for token, x in [("CAM", 1003), ("LID", 1000)]
        ],
        "sample_data": [],
    }
    image = np.tile(np.repeat(np.uint8(list(WALLS.values())), WIDTH // 3), (HEIGHT, 1))
    for sample in (f"{scene}{index}" for scene in range(scenes) for index in range(3)):
        Image.fromarray(image).save(root / images[1] / f"{sample}.png")
        np.array(_create_sweep(extra_depths), "<f4").tofile(root / sweeps[1] / f"{sample}.bin")
        files = {"CAM_FRONT": f"{images[0]}/{sample}.png", "LIDAR_TOP": f"{sweeps[0]}/{sample}.bin"}
        tables["sample_data"] += [
            {
                "token": f"{sample}{channel}{is_key_frame}",
                "sample_token": sample,
                "is_key_frame": is_key_frame,
                "filename": files.get(channel, "another sensor") if is_key_frame else "between samples",
                "calibrated_sensor_token": channel,
                "ego_pose_token": channel[:3],
            }
            | ({"width": WIDTH, "height": HEIGHT} if "CAM" in channel else {})
            for is_key_frame in (True, False)
            for channel in channels
        ]
    for name, records in tables.items():
        (root / directory / f"{name}.json").write_text(json.dumps(records))
    return root / directory
