"""usage: python -m tests.telemetry.fuzzer DIRECTORY CASES_PER_CAMERA

Reads corrupted copies of each camera's files, under limits on CPU time and memory.
"""

import json
import resource
import struct
import sys
import warnings
from pathlib import Path

import numpy as np

from crash_tf.telemetry.analysis import find_impacts, get_chart_series, summarize_telemetry
from crash_tf.telemetry.formats import FORMATTERS
from crash_tf.telemetry.reader import read_telemetry
from tests.telemetry import cameras
from tests.videos import generate_numbered_frames, write_video

MAX_MEMORY_BYTES = 1 << 30
MAX_CPU_SECONDS_PER_CASE = 0.2
BOUNDARY_VALUES = [
    *(bytes(4), b"\xff" * 4, b"\x7f\xff\xff\xff", b"\0\0\0\1", b",", b",,", b"-", b".", b"9" * 30, b"nan"),
    *(struct.pack(code, value) for code in ("<f", "<d") for value in (np.nan, np.inf, 1e38)),
]


def corrupt_bytes(data, targets, rng):
    """Changes `data` at some of the offsets in `targets`."""
    data = bytearray(data)
    for offset in rng.choice(targets, rng.choice([1, 4, 40])).tolist():
        value = BOUNDARY_VALUES[rng.integers(len(BOUNDARY_VALUES))] if rng.random() < 0.5 else rng.bytes(1)
        data[offset : offset + len(value)] = value
    return data[: rng.choice(targets)] if rng.random() < 0.1 else data


def check_file(path):
    telemetry = read_telemetry(path)
    # The reader reports an exception as a problem. Only invalid input may cause one, never a parser bug.
    allowed = ("ValueError", "JSONDecodeError", "UnicodeDecodeError", "freeGPS")
    assert not telemetry.problem or any(name in telemetry.problem for name in allowed), telemetry.problem
    assert not (abs(telemetry.gps.rows[:, 1:3]) > (90, 180)).any()
    results = [vars(summarize_telemetry(telemetry, 6)), *map(vars, find_impacts(telemetry))]
    json.dumps([results, get_chart_series(telemetry)], allow_nan=False)
    for format_text in FORMATTERS.values():
        format_text(telemetry.select(5, 7))


def main(directory, case_count):
    video = write_video(directory / "plain.mp4", generate_numbered_frames(24), 2).read_bytes()
    cpu_seconds = round(10 + MAX_CPU_SECONDS_PER_CASE * case_count * len(cameras.WRITERS))
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    warnings.simplefilter("error")
    rng = np.random.default_rng(0)
    for camera, (_, write) in cameras.WRITERS.items():
        path = directory / camera / f"{cameras.STEM}.mp4"
        path.parent.mkdir()
        write(path, video, cameras.create_trip())
        if camera == "tesla":
            cameras.write_tesla_event(path.parent, reason="sentry_aware_accel_1")
        originals = [(file, file.read_bytes()) for file in sorted(path.parent.iterdir())]
        for index in range(case_count):
            file, data = originals[index % len(originals)]
            file.write_bytes(corrupt_bytes(data, np.flatnonzero(np.frombuffer(data, np.uint8)), rng))
            check_file(path)
            file.write_bytes(data)
        print(camera, case_count)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
