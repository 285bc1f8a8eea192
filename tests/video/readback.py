"""Reads and modifies test videos."""

from fractions import Fraction

import av
import numpy as np

from crash_tf.video.reader import open_video
from tests.videos import read_number


def read_back(path, start=0.0, end=None, **options):
    """Returns the number that each frame shows, the frames' times, and the video."""
    with open_video(path, **options) as video:
        displayed = [(read_number(frame.grey((24, 32))), frame.time) for frame in video.frames(start, end)]
    return [number for number, _ in displayed], np.array([time for _, time in displayed]), video


def rewrite_timestamps(source, target, change):
    """Copies a video's packets with `change(seconds)` as their timestamps."""
    with av.open(str(source)) as source_container, av.open(str(target), "w") as target_container:
        stream = target_container.add_stream_from_template(source_container.streams.video[0])
        for packet in source_container.demux(video=0):
            if packet.size:
                timestamps = [
                    round(change(float(s * packet.time_base)) * 90000) for s in (packet.pts, packet.dts)
                ]
                packet.stream, packet.time_base, packet.duration = stream, Fraction(1, 90000), 3000
                packet.pts, packet.dts = timestamps
                target_container.mux(packet)
    return target


def get_packet_spans(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def overwrite_bytes(path, start, end, noise=False):
    data = bytearray(path.read_bytes())
    data[start:end] = np.random.default_rng(0).bytes(end - start) if noise else bytes(end - start)
    path.write_bytes(data)
    return path
