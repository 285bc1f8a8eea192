"""A synthetic street from a dashcam's viewpoint. Lengths are metres: x is right, y down and z ahead."""

from collections.abc import Iterator

import cv2
import numpy as np

FPS = 30
SIZE = (360, 640)
CANVAS_SIZE = (480, 780)
"""Larger than the frame, so that camera shake exposes no border."""
FOCAL_LENGTH, CAMERA_HEIGHT = 480.0, 1.3
ZOOM = 0.95
LEFT_WALL, RIGHT_WALL, WALL_HEIGHT, BLOCK_LENGTH = -10.0, 6.5, 14.0, 96.0
PIXELS_PER_METRE = 24
SPEED, CONTACT_DISTANCE = 12.0, 1.7
REAR_CAR_DISTANCE = 60.0
STOP_TIME_CONSTANT = 0.15
"""Seconds."""
HAZE_COLOUR = np.array([206, 220, 232], np.float32)

type Colour = tuple[float, ...]


def _fill_rectangle(
    image: np.ndarray, box: tuple[float, ...], colour: Colour, scale: float = PIXELS_PER_METRE
) -> None:
    left, top, right, bottom = (round(value * scale) for value in box)
    cv2.rectangle(image, (left, top), (right, bottom), colour, cv2.FILLED)


def _add_noise(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    height, width = image.shape[:2]
    noise = sum(
        cv2.resize(rng.normal(0, strength, (height // cell, width // cell)), (width, height))
        for cell, strength in ((2, 5), (8, 4), (40, 4))
    )
    image[..., :3] = np.clip(image[..., :3] + np.expand_dims(noise, 2), 0, 255)
    return image


def _draw_street_texture(rng: np.random.Generator) -> np.ndarray:
    """Columns run along the street. Rows are the left wall, the ground and the right wall, unfolded."""
    street_width = RIGHT_WALL - LEFT_WALL
    ground, left, right = (
        np.zeros((round(rows * PIXELS_PER_METRE), round(BLOCK_LENGTH * PIXELS_PER_METRE), 4), np.uint8)
        for rows in (street_width, WALL_HEIGHT, WALL_HEIGHT)
    )
    ground[:] = (168, 163, 154, 255)
    for z in np.arange(0, BLOCK_LENGTH, 1.5):
        _fill_rectangle(ground, (z, 0, z + 0.04, street_width), (135, 131, 124, 255))
    _fill_rectangle(ground, (0, 3.6, BLOCK_LENGTH, 12.8), (196, 194, 188, 255))
    _fill_rectangle(ground, (0, 3.8, BLOCK_LENGTH, 12.6), (84, 86, 92, 255))
    for x in (4.3, 12.0):
        _fill_rectangle(ground, (0, x, BLOCK_LENGTH, x + 0.1), (228, 228, 220, 255))
    for z in np.arange(0, BLOCK_LENGTH, 8):
        _fill_rectangle(ground, (z, 8.15, z + 3, 8.27), (236, 236, 228, 255))
    wall_colours = [(178, 104, 82), (222, 203, 168), (150, 158, 168), (205, 168, 120), (232, 226, 214)]
    for wall in (left, right):
        for z in np.arange(0, BLOCK_LENGTH, 12):
            roof = WALL_HEIGHT - 3.2 * rng.integers(2, 5) - 0.8
            _fill_rectangle(wall, (z, roof, z + 12, WALL_HEIGHT), (88, 76, 72, 255))
            _fill_rectangle(
                wall, (z + 0.1, roof + 0.4, z + 12, WALL_HEIGHT - 0.4), (*wall_colours[rng.integers(5)], 255)
            )
            for y in np.arange(roof + 1.3, WALL_HEIGHT - 2, 3.2):
                for x in z + np.arange(1, 11, 2.8):
                    _fill_rectangle(wall, (x - 0.12, y - 0.12, x + 1.62, y + 1.82), (240, 238, 230, 255))
                    glass = rng.uniform(0.7, 1.4) * np.array([58, 80, 104])
                    _fill_rectangle(wall, (x, y, x + 1.5, y + 1.7), (*glass.tolist(), 255))
    right[..., :3] = right[..., :3] * 0.82
    return _add_noise(np.vstack([left, ground, right[::-1]]), rng)


def _draw_car_texture(rng: np.random.Generator) -> np.ndarray:
    """1.8 m wide and 1.5 m high."""
    car = np.zeros((300, 360, 4), np.uint8)
    paint, dark = (38, 92, 168, 255), (24, 25, 28, 255)
    cv2.ellipse(car, (180, 288), (178, 11), 0, 0, 360, (0, 0, 0, 150), cv2.FILLED)
    for x in (18, 290):
        _fill_rectangle(car, (x, 220, x + 52, 290), dark, 1)
    body = [(72, 8), (288, 8), (328, 104), (350, 130), (352, 236), (8, 236), (10, 130), (32, 104)]
    cv2.fillPoly(car, [np.array(body)], paint, cv2.LINE_AA)
    cv2.fillPoly(car, [np.array([(84, 24), (276, 24), (304, 98), (56, 98)])], (36, 48, 60, 255), cv2.LINE_AA)
    cv2.fillPoly(
        car, [np.array([(190, 24), (236, 24), (186, 98), (130, 98)])], (66, 82, 98, 255), cv2.LINE_AA
    )
    _fill_rectangle(car, (30, 110, 330, 114), (92, 142, 208, 255), 1)
    _fill_rectangle(car, (10, 206, 350, 250), (40, 43, 50, 255), 1)
    _fill_rectangle(car, (128, 158, 232, 188), (236, 234, 222, 255), 1)
    cv2.putText(car, "DEMO", (146, 182), cv2.FONT_HERSHEY_SIMPLEX, 0.8, dark, 2, cv2.LINE_AA)
    for light in ((14, 130, 82, 164), (278, 130, 346, 164), (150, 12, 210, 19)):
        _fill_rectangle(car, light, (250, 52, 40, 255), 1)
    return _add_noise(car, rng)


def _blend_layer(background: np.ndarray, layer: np.ndarray, opacity: np.ndarray | np.float32) -> np.ndarray:
    alpha = cv2.extractChannel(layer, 3) * opacity
    return cv2.blendLinear(cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB), background, alpha, 1 - alpha)


class _StreetRenderer:
    def __init__(self, rng: np.random.Generator) -> None:
        # Two blocks, so that the sum of two remainders stays inside the texture.
        self._texture, self._car = np.tile(_draw_street_texture(rng), (1, 2, 1)), _draw_car_texture(rng)
        rows, columns = np.mgrid[: CANVAS_SIZE[0], : CANVAS_SIZE[1]].astype(np.float32)
        y = (rows - CANVAS_SIZE[0] / 2 + 0.5) / FOCAL_LENGTH
        x = (columns - CANVAS_SIZE[1] / 2 + 0.5) / FOCAL_LENGTH
        wall_distance = np.where(x < 0, LEFT_WALL, RIGHT_WALL) / x
        z = np.minimum(wall_distance, np.where(y > 0, CAMERA_HEIGHT / y, np.inf)).astype(np.float32)
        unfolded = x * z + np.sign(x) * (CAMERA_HEIGHT - y * z)
        self._rows = (unfolded - LEFT_WALL + WALL_HEIGHT) * PIXELS_PER_METRE
        self._columns = z % BLOCK_LENGTH * PIXELS_PER_METRE
        self._visibility = np.exp(-((z / 110) ** 2)) / 255
        blue = np.clip(-2.4 * y, 0, 1)[..., None]
        self._sky = (HAZE_COLOUR * (1 - blue) + np.array([104, 156, 222]) * blue).astype(np.uint8)

    def render(self, distance: float, car_distance: float, car_offset: float) -> np.ndarray:
        columns = self._columns + np.float32(distance % BLOCK_LENGTH * PIXELS_PER_METRE)
        street = cv2.remap(self._texture, columns, self._rows, cv2.INTER_LINEAR)
        image = _blend_layer(self._sky, street, self._visibility)
        scale = FOCAL_LENGTH / car_distance
        left = CANVAS_SIZE[1] / 2 + scale * (car_offset - 0.9)
        top = CANVAS_SIZE[0] / 2 + scale * (CAMERA_HEIGHT - 1.45)
        region = image[int(top) : int(top + 1.5 * scale) + 2, int(left) : int(left + 1.8 * scale) + 2]
        transform = np.array([[scale / 200, 0, left % 1], [0, scale / 200, top % 1]])
        car = cv2.warpAffine(self._car, transform, region.shape[1::-1])
        region[:] = _blend_layer(region, car, np.float32(1 / 255))
        return image


def _apply_camera_motion(canvas: np.ndarray, time: float, since_crash: float) -> np.ndarray:
    amplitude = np.exp(-since_crash / 0.5) if since_crash >= 0 else 0.0
    roll = 4 * amplitude * np.sin(29 * since_crash + 0.5)
    roll += 7 * np.tanh(6 * max(since_crash, 0))  # The impact twists the mount.
    camera = cv2.getRotationMatrix2D((CANVAS_SIZE[1] / 2, CANVAS_SIZE[0] / 2), roll, ZOOM)
    camera[0, 2] += (SIZE[1] - CANVAS_SIZE[1]) / 2 + 26 * amplitude * np.sin(41 * since_crash)
    camera[1, 2] += (SIZE[0] - CANVAS_SIZE[0]) / 2 - 34 * amplitude * np.sin(47 * since_crash)
    road = 0.5 * np.sin(9 * time) if since_crash < 0 else 0.0
    camera[1, 2] += road + 0.2 * np.sin(23 * time)  # Engine vibration.
    return cv2.warpAffine(canvas, camera, SIZE[::-1], borderMode=cv2.BORDER_REFLECT)


def generate_street_frames(
    seconds: float, seed: int, crash_at: float | None = None, is_rear: bool = False
) -> Iterator[np.ndarray]:
    """RGB frames of following a car. Before `crash_at` it brakes; then the camera car hits it and stops."""
    rng = np.random.default_rng(seed)
    street = _StreetRenderer(rng)
    crash_at = 1e6 if crash_at is None else crash_at
    noise = rng.integers(0, 5, (2 * SIZE[0], SIZE[1], 3), np.uint8)
    for index in range(round(seconds * FPS)):
        time = index / FPS
        since_crash = time - crash_at
        if since_crash < 0:
            distance, car_distance = SPEED * time, CONTACT_DISTANCE + 16 * np.tanh(-since_crash / 1.8)
        else:
            distance = SPEED * crash_at + 0.9 * (1 - np.exp(-since_crash / STOP_TIME_CONSTANT))
            car_distance = CONTACT_DISTANCE + 0.5 * (1 - np.exp(-since_crash / 0.4))
        if is_rear:
            distance, car_distance = -distance, REAR_CAR_DISTANCE
        car_offset = 0.25 * np.sin(0.5 * min(time, crash_at)) + 0.7 * np.tanh(2 * max(since_crash, 0))
        canvas = street.render(distance, car_distance, car_offset)
        frame = _apply_camera_motion(canvas, time, since_crash)
        if 0 <= since_crash < 1:  # Motion blur.
            delays = np.linspace(0, 0.5 / FPS, 6)
            exposures = [_apply_camera_motion(canvas, time + delay, since_crash + delay) for delay in delays]
            frame = np.mean(exposures, axis=0).astype(np.uint8)
        cv2.ellipse(frame, (SIZE[1] // 2, SIZE[0] + 24), (400, 50), 0, 0, 360, (30, 32, 38), -1, cv2.LINE_AA)
        yield cv2.add(frame, noise[rng.integers(SIZE[0]) :][: SIZE[0]])
