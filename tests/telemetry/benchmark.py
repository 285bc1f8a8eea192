"""usage: python -m tests.telemetry.benchmark VIDEO.mp4

Prints the CPU time of reading each telemetry format, as a share of the CPU time of scanning VIDEO.mp4 without
start-up. VIDEO.mp4 is H.264, with the moov box at its end.
"""

import math
import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import crash_tf
from crash_tf.telemetry.analysis import find_impacts
from crash_tf.telemetry.reader import read_telemetry
from tests.telemetry.cameras import STEM, WRITERS, create_trip
from tests.videos import generate_driving_frames, write_video

REPEAT_COUNT = 3


def measure_scan(path):
    start = sum(os.times()[:4])
    scan = crash_tf.detect(path)
    return sum(os.times()[:4]) - start, scan.videos[0].duration


def measure_reading(path):
    find_impacts(read_telemetry(path))  # Imports are start-up.
    start = time.process_time()
    for _ in range(REPEAT_COUNT):
        find_impacts(read_telemetry(path))
    return (time.process_time() - start) / REPEAT_COUNT


def main(source):
    with TemporaryDirectory() as directory:
        measure_scan(write_video(Path(directory) / "warm-up.mp4", generate_driving_frames(1)))
    scan_seconds, duration = measure_scan(source)
    print(f"scan: {scan_seconds:.2f} CPU s for {duration:.0f} s of video")
    writers = {"none": (None, lambda path, video, _: path.write_bytes(video))} | WRITERS
    for camera, (_, write) in writers.items():
        with TemporaryDirectory() as directory:
            path = Path(directory) / f"{STEM}.mp4"
            write(path, source.read_bytes(), create_trip(math.ceil(duration) + 1, impact_time=math.inf))
            seconds = measure_reading(path)
        print(f"{camera:20}{1000 * seconds:7.1f} ms{seconds / scan_seconds:8.2%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
