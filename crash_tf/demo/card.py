"""Writes a two-camera dashcam card: a crash, an impact that only the sensor shows, and a damaged file."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import av

from crash_tf.core.files import write_directory_atomically
from crash_tf.demo.scene import FPS, SIZE, SPEED, STOP_TIME_CONSTANT, generate_street_frames
from crash_tf.telemetry.units import KMH_PER_KNOT, KMH_PER_METRE_PER_SECOND

SENSOR_RATE = 10
IMPACT_G = 3.2
METRES_PER_ARC_MINUTE = 1852


@dataclass(frozen=True)
class _Recording:
    start: datetime
    seconds: int
    crash_at: float | None = None
    impact_at: float | None = None
    """The time of the peak in the sensor log."""

    def get_path(self, directory: Path, camera: str) -> Path:
        return directory / f"{self.start:%Y%m%d_%H%M%S}_{camera}.MP4"


_RECORDINGS = (
    _Recording(datetime(2026, 5, 14, 8, 12, 5), 6, impact_at=3.5),
    _Recording(datetime(2026, 5, 14, 17, 41, 30), 11, crash_at=6.4, impact_at=6.4),
)
_TRUNCATED_RECORDING = _Recording(datetime(2026, 5, 14, 17, 58, 44), 2)


def _write_video(directory: Path, recording: _Recording, camera: str) -> Path:
    path = recording.get_path(directory, camera)
    seed = recording.start.minute + (camera == "R")
    with av.open(f"file:{path}", "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "ultrafast", "crf": "20", "g": str(FPS)})
        stream.codec_context.height, stream.codec_context.width = SIZE
        for rgb in generate_street_frames(recording.seconds, seed, recording.crash_at, is_rear=camera == "R"):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24")))
        container.mux(stream.encode())
    return path


def _write_sensor_log(directory: Path, recording: _Recording) -> None:
    """An NMEA side file of a drive due north, with a position each second and acceleration in g."""
    crash_at, lines = recording.crash_at or math.inf, []
    for index in range(recording.seconds * SENSOR_RATE):
        time = index / SENSOR_RATE
        if index % SENSOR_RATE == 0:
            clock = recording.start + timedelta(seconds=time)
            speed = SPEED * math.exp(-max(time - crash_at, 0) / STOP_TIME_CONSTANT)
            knots = speed * KMH_PER_METRE_PER_SECOND / KMH_PER_KNOT
            latitude = 4425.5 + SPEED * min(time, crash_at) / METRES_PER_ARC_MINUTE
            lines.append(
                f"$GPRMC,{clock:%H%M%S}.00,A,{latitude:.4f},N,02606.2,E,{knots:.1f},0,{clock:%d%m%y},,,A*00"
            )
        since_impact = time - (recording.impact_at or math.inf)
        impact = IMPACT_G * math.exp(-since_impact / 0.2) if since_impact >= 0 else 0.0
        vibration = 0.06 * math.sin(7.3 * time) * (time < crash_at)
        lines.append(f"$GSENSORD,{vibration - impact:.2f},{vibration / 2:.2f},{1 + vibration:.2f}")
    recording.get_path(directory, "F").with_suffix(".nmea").write_text("\n".join(lines) + "\n", "ascii")


def write_demo_card(directory: Path) -> None:
    with write_directory_atomically(directory) as temporary_directory, ThreadPoolExecutor() as executor:
        futures = [
            executor.submit(_write_video, temporary_directory, recording, camera)
            for recording in _RECORDINGS
            for camera in "FR"
        ]
        for recording in _RECORDINGS:
            _write_sensor_log(temporary_directory, recording)
        # An MP4 file's index is written last, so a power loss leaves none.
        truncated = _write_video(temporary_directory, _TRUNCATED_RECORDING, "F")
        os.truncate(truncated, truncated.stat().st_size * 3 // 4)
        for future in futures:
            future.result()
