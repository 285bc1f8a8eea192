"""Renders a frame as if from a camera with a different mount and exposure."""

from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np

from crash_tf.video.frame import Frame, Size


@dataclass(frozen=True)
class VirtualCamera:
    """Lengths are fractions of the image."""

    zoom: float = 1.0
    pan: float = 0.0
    tilt: float = 0.0
    roll: float = 0.0
    """Radians."""
    mirrored: bool = False
    gain: float = 1.0
    gamma: float = 1.0
    softness: float = 0.0
    noise: float = 0.0
    """Grey levels."""
    side_bars: float = 0.0
    top_bars: float = 0.0
    bonnet: float = 0.0
    wiper: float | None = None
    """The angle of a wiper blade, in radians from the right."""
    glare: tuple[float, float, float] | None = None
    """A highlight: its x and y, and the grey levels that it adds."""
    seed: int = 0


def create_random_camera(rng: np.random.Generator) -> VirtualCamera:
    def sample_optional(probability: float, low: float, high: float, default: float = 0.0) -> float:
        return rng.uniform(low, high) if rng.random() < probability else default

    zoom = sample_optional(0.8, 1.0, 1.35, default=1.0)
    pan, tilt = rng.uniform(-0.5, 0.5, 2) * (1 - 1 / zoom)
    return VirtualCamera(
        zoom=zoom,
        pan=pan,
        tilt=tilt,
        roll=rng.normal(0, 0.02),
        mirrored=rng.random() < 0.5,
        gain=sample_optional(0.3, 0.35, 1.0, default=rng.uniform(0.9, 1.2)),
        gamma=np.exp(rng.normal(0, 0.25)),
        softness=sample_optional(0.3, 0.002, 0.006),
        noise=sample_optional(0.3, 0.3, 2.0),
        side_bars=sample_optional(0.12, 0.05, 0.15),
        top_bars=sample_optional(0.12, 0.05, 0.15),
        bonnet=sample_optional(0.25, 0.05, 0.25),
        seed=int(rng.integers(2**31)),
    )


@dataclass(frozen=True)
class AugmentedFrame:
    time: float
    source: Frame
    camera: VirtualCamera

    @property
    def size(self) -> Size:
        return self.source.size

    def rgb(self, size: Size) -> np.ndarray:
        return self._render_image(self.source.rgb((2 * size[0], 2 * size[1])), size)

    def grey(self, size: Size) -> np.ndarray:
        return self._render_image(self.source.grey((2 * size[0], 2 * size[1])), size)

    def update_camera(self, **changes: Any) -> Self:
        return replace(self, camera=replace(self.camera, **changes))

    def rotate_camera(self, pan: float, tilt: float, roll: float) -> Self:
        """The same frame with these offsets added to the camera's orientation."""
        camera = self.camera
        return self.update_camera(pan=camera.pan + pan, tilt=camera.tilt + tilt, roll=camera.roll + roll)

    def _render_image(self, scene: np.ndarray, size: Size) -> np.ndarray:
        camera = self.camera
        image = cv2.resize(self._warp_scene(scene), size[::-1], interpolation=cv2.INTER_AREA)
        self._draw_occluders(image)
        if camera.softness:
            image = cv2.GaussianBlur(image, (0, 0), camera.softness * size[1])
        levels = 255 * camera.gain * np.linspace(0, 1, 256) ** camera.gamma
        exposed: np.ndarray = cv2.LUT(image, levels.astype(np.float32))
        if camera.glare:
            centre_x, centre_y, levels_added = camera.glare
            spread = [
                np.exp(-(((np.linspace(0, 1, n) - centre) / 0.2) ** 2))
                for n, centre in zip(size, (centre_y, centre_x), strict=True)
            ]
            exposed += levels_added * np.outer(*spread).reshape(size + (1,) * (exposed.ndim - 2))
        if camera.noise:
            rng = np.random.default_rng([camera.seed, round(self.source.time * 1000) % 2**31])
            exposed += camera.noise * rng.standard_normal(exposed.shape, np.float32)
        image = cv2.convertScaleAbs(np.maximum(exposed, 0))
        rows, columns = round(camera.top_bars * size[0]), round(camera.side_bars * size[1])
        image[:rows] = image[size[0] - rows :] = 0
        image[:, :columns] = image[:, size[1] - columns :] = 0
        return image

    def _warp_scene(self, scene: np.ndarray) -> np.ndarray:
        camera = self.camera
        extent = np.array(scene.shape[1::-1])
        cos, sin = np.cos(camera.roll), np.sin(camera.roll)
        linear = np.array([[cos, -sin], [sin, cos]]) * (-1 if camera.mirrored else 1, 1) / camera.zoom
        centre = (extent - 1) / 2
        shift = centre + extent * (camera.pan, camera.tilt) - linear @ centre
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        matrix = np.column_stack([linear, shift])
        return cv2.warpAffine(scene, matrix, scene.shape[1::-1], flags=flags, borderMode=cv2.BORDER_REFLECT)

    def _draw_occluders(self, image: np.ndarray) -> None:
        """Draws the parts of the vehicle, which do not move with the scene."""
        height, width = image.shape[:2]
        if self.camera.bonnet:
            axes = round(0.7 * width), round(self.camera.bonnet * height)
            shade = (self.camera.seed % 160,) * 3
            cv2.ellipse(image, (width // 2, height), axes, 0, 0, 360, shade, cv2.FILLED)
        if (angle := self.camera.wiper) is not None:
            pivot = np.array([(0.2 + self.camera.seed % 60 / 100) * width, 1.2 * height])
            tip = pivot + width * np.array([np.cos(angle), -np.sin(angle)])
            thickness = max(1, round(width * (0.02 + self.camera.seed % 7 / 100)))
            ends = np.rint([pivot, tip]).astype(int).tolist()
            cv2.line(image, ends[0], ends[1], (20, 20, 20), thickness, cv2.LINE_AA)
