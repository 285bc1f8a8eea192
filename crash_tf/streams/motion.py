"""The motion stream: the motion of the camera and of the scene since the last step, as a vector.

Left and right are folded together, so a mirrored video gives the same vector. Nothing in it describes what
the scene looks like, from which a model would learn where its clips came from.

On arrays this small a NumPy call costs more than its arithmetic, so related quantities are stacked.
"""

import math
from collections import deque
from functools import cache
from typing import NamedTuple

import numpy as np

from crash_tf.streams.appearance import AppearanceTracker
from crash_tf.streams.flow import GRID, Flow, FlowEstimator
from crash_tf.video.frame import Frame

FEATURE_COUNTS = {"measured": 1, "camera": 24, "scene": 32, "objects": 32, "unexplained": 30, "image": 24}
"""The vector's parts, in order. `measured` is 0, like all the rest, where there was no flow to measure."""
MOTION_SHAPE = (sum(FEATURE_COUNTS.values()),)

HISTORY_SECONDS = 0.75
"""The seconds of earlier flow that the present flow is compared with."""
MAX_HOLD_STEPS = 3
"""The steps for which a measurement substitutes for missing ones."""

_X, _Y = (
    axis.ravel().astype(np.float32)
    for axis in np.meshgrid(*((np.arange(cells) + 0.5) / cells - 0.5 for cells in GRID[::-1]))
)
_PLANE = np.stack([np.ones_like(_X), _X, _Y])
_PLANE_PRODUCTS = (_PLANE[:, None] * _PLANE).reshape(9, -1)
_RIDGE = 1e-3 * np.eye(3, dtype=np.float32)
_INWARD_SIGN = -np.sign(_X)
_OUTWARD = np.stack([_X, _Y * GRID[0] / GRID[1]]) / np.hypot(_X, _Y * GRID[0] / GRID[1])
_RANKS = (np.array([0.25, 0.5, 0.75, 0.9, 0.98]) * len(_X)).astype(int)


def _build_zone_matrix() -> np.ndarray:
    """Averages the cells over three rows of five zones, without the top and bottom, where captions are."""
    zones = np.zeros((3, 5, *GRID), np.float32)
    for row, rows in enumerate((np.s_[1:7], np.s_[7:12], np.s_[12:17])):
        for column, columns in enumerate((np.s_[:6], np.s_[6:13], np.s_[13:19], np.s_[19:26], np.s_[26:])):
            zones[row, column, rows, columns] = 1 / zones[row, column, rows, columns].size
    return zones.reshape(15, -1)


_ZONE_MATRIX = _build_zone_matrix()
_IS_MIRROR_ODD = np.array([[True, False, True], [False, True, False]])
"""The affine terms that change sign in a mirror: pan and the shears, but not tilt or the stretches."""

# Each quantity is divided by the size below which it is noise. The order is that of `_compute_vector`.
_CAMERA_NOISE = np.array([0.01, 0.005, 0.01, 0.01], np.float32)[:, None, None]
_CELL_NOISE = np.array([0.005, 0.003, 0.003, 0.005, 0.003, 0.003, 0.1, 0.02, 0.1], np.float32)[:, None]
_TONE_NOISE = 0.01
_SUMMARY_MASK = np.array(
    [[True] * 9 + [has_ranks] * len(_RANKS) for has_ranks in (1, 0, 0, 1, 0, 0, 1, 1)], bool
)
"""Each map of the flow contributes its zones, and some their ranks too."""


def _summarise_cells(maps: np.ndarray) -> np.ndarray:
    """For each map, nine zones and then the values at `_RANKS`.

    In each row of zones, these are the higher of each pair on the two sides, and the middle one.
    """
    means = (maps @ _ZONE_MATRIX.T).reshape(-1, 3, 5)
    zones = np.maximum(means[..., :3], means[..., :1:-1]).reshape(-1, 9)
    return np.concatenate([zones, np.sort(maps)[:, _RANKS]], axis=1)


def _compute_median(cells: np.ndarray) -> np.ndarray:
    """Over the last axis. On so few values numpy's own takes several times as long as a sort."""
    middle, ordered = len(_X) // 2, np.sort(cells)
    return (ordered[..., middle - 1, None] + ordered[..., middle, None]) / 2


def _compute_magnitude(vectors: np.ndarray) -> np.ndarray:
    """Over the axis before the last. np.hypot is not vectorised."""
    squares = vectors * vectors
    return np.sqrt(squares[..., 0, :] + squares[..., 1, :])


def _fit_affine(velocities: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each velocity field, the affine motion that most cells share, and each cell's residual.

    An affine motion is a 2x3 matrix on (1, x, y).
    """
    residuals = velocities - _compute_median(velocities)
    for _ in range(3):
        robust_weights = weights / (_compute_magnitude(residuals) + 0.005)
        normal_matrices = (robust_weights @ _PLANE_PRODUCTS.T).reshape(-1, 3, 3) + _RIDGE
        affines = np.linalg.solve(normal_matrices, _PLANE @ (robust_weights[:, None] * velocities).mT).mT
        residuals = velocities - affines @ _PLANE
    return affines, residuals


class _HistoryEntry(NamedTuple):
    time: float
    velocity: np.ndarray
    camera: np.ndarray
    acceleration: np.ndarray
    """The change of the camera's motion."""
    change_magnitude: np.ndarray
    """The size of each cell's change of velocity."""
    local_velocities: np.ndarray
    """The velocity without the camera's pan and tilt, and without any of the camera's motion."""
    error: np.ndarray


@cache
def _get_history_weights(count: int, decay: float) -> np.ndarray:
    weights = decay ** np.arange(count, dtype=np.float32)
    return weights / weights.sum()


def _average_recent(values: list[np.ndarray], decay: float) -> np.ndarray:
    """Of values from the latest to the oldest, each weighing `decay` times the one before."""
    stacked = np.array(values).reshape(len(values), -1)
    return (_get_history_weights(len(values), decay) @ stacked).reshape(values[0].shape)


class MotionStream:
    def __init__(self) -> None:
        self._estimator, self._appearance = FlowEstimator(), AppearanceTracker()
        self._history: deque[_HistoryEntry] = deque()
        self._vector = np.zeros(MOTION_SHAPE, np.float32)
        self._held_steps = 0

    def __call__(self, frame: Frame) -> np.ndarray:
        """Takes each step's frame in turn."""
        flow = self._estimator.estimate_flow(frame)
        self._held_steps = 0 if flow else self._held_steps + 1
        if flow:
            self._vector = self._compute_vector(flow, frame.time)
        return self._vector if self._held_steps <= MAX_HOLD_STEPS else np.zeros_like(self._vector)

    def _compute_vector(self, flow: Flow, time: float) -> np.ndarray:
        history = self._history
        while history and history[-1].time < time - HISTORY_SECONDS:
            history.pop()
        velocity, confidence = flow.velocity, flow.confidence
        change = velocity - (history[0].velocity if history else velocity)
        change_magnitude = _compute_magnitude(change)
        # The bonnet, bars and captions never move, and carry no information about the camera.
        mean_magnitude = _average_recent(
            [change_magnitude, *(entry.change_magnitude for entry in history)], 0.85
        )
        in_scene = (
            confidence
            * (mean_magnitude / (mean_magnitude + 0.5 * _compute_median(mean_magnitude) + 1e-4)) ** 2
        )
        (camera, acceleration), (objects, local_acceleration) = _fit_affine(
            np.array([velocity, change]), np.array([confidence, in_scene])
        )
        jerk = acceleration - (history[0].acceleration if history else acceleration)
        local_velocities = np.array([velocity - camera[:, :1], objects]) * confidence
        history.appendleft(
            _HistoryEntry(
                time, velocity, camera, acceleration, change_magnitude, local_velocities, flow.error
            )
        )

        cameras = [entry.camera for entry in history]
        drift = _average_recent(cameras, 0.5) - _average_recent(cameras, 1.0)
        affines = np.array([camera, acceleration, drift, np.abs(jerk)])
        np.abs(affines, out=affines, where=_IS_MIRROR_ODD)

        scene = local_velocities[0]
        # Averaged with its sign, steady motion stays and noise cancels.
        steady_scene, steady_objects = _average_recent([entry.local_velocities for entry in history], 0.6)
        speed, local_change, steady_speed = _compute_magnitude(
            np.array([scene, local_acceleration, steady_objects])
        )
        new_tone, new_layout = self._appearance.compute_changes(flow.image, time)
        maps = [
            speed,
            -(scene[0] * _OUTWARD[0] + scene[1] * _OUTWARD[1]),
            np.abs(scene[1] * _OUTWARD[0] - scene[0] * _OUTWARD[1]),
            local_change * confidence,
            steady_scene[0] * _INWARD_SIGN,
            steady_speed,
            flow.error,
            flow.error - _average_recent([entry.error for entry in history], 1.0),
            new_layout,
        ]
        summaries = _summarise_cells(np.maximum(np.array(maps, np.float32), 0)) / _CELL_NOISE
        tracked_fraction = (confidence.sum() + 1e-3) / (flow.texture.sum() + 1e-3)
        parts = [
            (affines / _CAMERA_NOISE).ravel(),
            summaries[:-1][_SUMMARY_MASK],
            [math.log(tracked_fraction), flow.change],
            new_tone / _TONE_NOISE,
            summaries[-1],
        ]
        vector = np.ones(MOTION_SHAPE, np.float32)
        vector[1:] = np.arcsinh(np.concatenate(parts))
        return vector
