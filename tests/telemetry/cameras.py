"""Writes one known trip in the telemetry format of each camera."""

import json
import struct
from datetime import UTC, datetime, timedelta
from functools import reduce
from operator import xor
from typing import NamedTuple

import av
import numpy as np

from crash_tf.video.mp4 import build_box

START = datetime(2026, 5, 14, 10, 0, 0, tzinfo=UTC)
LOCAL_START_MS = round((START + timedelta(hours=2)).timestamp() * 1000)
STEM = "20260514_120000_NF"
SECONDS, IMPACT_TIME, IMPACT_G = 12, 6.0, 3.0


class Point(NamedTuple):
    time: float
    clock: datetime
    latitude: float
    longitude: float
    speed_kmh: float
    is_valid: bool = True

    @property
    def knots(self):
        return self.speed_kmh / 1.852

    @property
    def letters(self):
        return ("A" if self.is_valid else "V") + "NS"[self.latitude < 0] + "EW"[self.longitude < 0]


def create_trip(seconds=SECONDS, impact_time=IMPACT_TIME, first_second=0):
    """One point per second: 50 km/h until `impact_time`, then 0. Second 1 has no fix."""
    return [
        Point(
            time - first_second,
            START + timedelta(seconds=time),
            -33.86 - min(time, impact_time) * 1e-4,
            -70.65 + min(time, impact_time) * 1e-4,
            50.0 if time < impact_time else 0.0,
            time != 1,
        )
        for time in range(first_second, first_second + seconds)
    ]


def get_acceleration(time, impact_time=IMPACT_TIME):
    """x, y and z in g, with gravity on z."""
    return (-IMPACT_G if abs(time - impact_time) < 0.04 else 0.0), 0.0, 1.0


def get_counts(time, counts_per_g):
    return [round(value * counts_per_g) for value in get_acceleration(time)]


def to_ddmm(degrees):
    whole, fraction = divmod(abs(degrees), 1)
    return whole * 100 + fraction * 60


def format_rmc(point):
    status, north_south, east_west = point.letters
    body = (
        f"GPRMC,{point.clock:%H%M%S}.00,{status},{to_ddmm(point.latitude):010.5f},{north_south},"
        f"{to_ddmm(point.longitude):011.5f},{east_west},{point.knots:.3f},90.00,{point.clock:%d%m%y},,,A"
    ).encode()
    return b"$%s*%02X" % (body, reduce(xor, body))


def format_nmea_log(trip, impact_time=IMPACT_TIME):
    lines = []
    for point in trip:
        lines.append(format_rmc(point))
        samples = (get_acceleration(point.time + step / 10, impact_time) for step in range(10))
        lines += [b"$GSENSORD,%.3f,%.3f,%.3f*00" % sample for sample in samples]
    return b"\r\n".join(lines) + b"\r\n"


# MP4 editing. `video` is the content of a file whose last two boxes are mdat and moov.


def append_samples(video, samples, create_moov_child):
    mdat, moov = video.index(b"mdat") - 4, video.rindex(b"moov") - 4
    offsets = (moov + np.cumsum([0, *map(len, samples)])[:-1]).tolist()
    new_mdat = build_box(b"mdat", video[mdat + 8 : moov], *samples)
    udta = video.rindex(b"udta") - 4  # ExifTool ignores a Novatek index that follows udta.
    new_moov = build_box(b"moov", video[moov + 8 : udta], create_moov_child(offsets), video[udta:])
    return video[:mdat] + new_mdat + new_moov


def add_track(video, handler, sample_format, samples, milliseconds):
    count = len(samples)

    def create_track(offsets):
        table = build_box(
            b"stbl",
            build_box(b"stsd", struct.pack(">II", 0, 1), build_box(sample_format, struct.pack(">6xH52x", 1))),
            build_box(b"stts", struct.pack(">4I", 0, 1, count, milliseconds)),
            build_box(b"stsc", struct.pack(">5I", 0, 1, 1, 1, 1)),
            build_box(b"stsz", struct.pack(f">{3 + count}I", 0, 0, count, *map(len, samples))),
            build_box(b"stco", struct.pack(f">{2 + count}I", 0, count, *offsets)),
        )
        media = build_box(
            b"mdia",
            build_box(b"mdhd", struct.pack(">12x2I4x", 1000, count * milliseconds)),
            build_box(b"hdlr", struct.pack(">8x4s13x", handler)),
            build_box(b"minf", table),
        )
        return build_box(b"trak", build_box(b"tkhd", struct.pack(">I8xI68x", 1, 9)), media)

    return append_samples(video, samples, create_track)


def add_text_track(video, texts, milliseconds, handler=b"text", sample_format=b"text"):
    samples = [struct.pack(">H", len(text)) + text for text in texts]
    return add_track(video, handler, sample_format, samples, milliseconds)


# Each writer takes a path, the content of a video and a trip.


def create_novatek_block(point, layout):
    block = bytearray(build_box(b"free", b"GPS ", struct.pack("<I", 0x3F0), bytes(0x8000 - 16)))
    letters, clock = point.letters.encode(), point.clock
    time, date = (clock.hour, clock.minute, clock.second), (clock.year - 2000, clock.month, clock.day)
    latitude, longitude = to_ddmm(point.latitude), to_ddmm(point.longitude)
    if layout == "n4":
        fields = (letters[:1], latitude, letters[1:2], longitude, letters[2:], point.knots, 90)
        struct.pack_into(
            "<3Ic3xdc7xdc7xdd3I3i", block, 16, *time, *fields, *date, *get_counts(point.time, 1000)
        )
    elif layout == "s1":
        fields = (longitude, latitude, point.knots, 90, 500)
        struct.pack_into(
            "<4s6I5f3i", block, 64, letters, *date, *time, *fields, *get_counts(point.time, 1000)
        )
    elif layout == "iqs":
        fields = (round(point.latitude * 1e7), round(point.longitude * 1e7), round(point.speed_kmh / 0.036))
        struct.pack_into("<32s6I4s3i", block, 16, b"IQS_A7_20150417", *time, *date, letters, *fields)
    else:
        struct.pack_into(
            "<6I4s4f", block, layout, *time, *date, letters, latitude, longitude, point.knots, 90
        )
        if layout != 48:
            struct.pack_into("<3i", block, layout + 44, *get_counts(point.time, 256))
    return bytes(block)


def write_novatek(path, video, trip, layout=16, edit_offsets=lambda offsets: offsets):
    blocks = [create_novatek_block(point, layout) for point in trip]

    def create_index(offsets):
        entries = [struct.pack(">II", offset, len(blocks[0])) for offset in edit_offsets(offsets)]
        return build_box(b"gps ", struct.pack(">II", 0x101, len(entries)), *entries)

    path.write_bytes(append_samples(video, blocks, create_index))


def create_blackvue_payloads(trip):
    gps = b"".join(b"[%d]%s\r\n\n" % (LOCAL_START_MS + p.time * 1000, format_rmc(p)) for p in trip)
    samples = (
        struct.pack(">I3h", ms, *get_counts(ms / 1000, 128)[::-1]) for ms in range(0, 1000 * len(trip), 100)
    )
    return gps, b"".join(samples)


def write_blackvue(path, video, trip):
    gps, acceleration = create_blackvue_payloads(trip)
    children = (
        build_box(b"sttm", struct.pack(">Q", LOCAL_START_MS)),
        build_box(b"gps ", gps, bytes(100)),
        build_box(b"3gf ", acceleration, b"\xff" * 10, bytes(100)),
    )
    path.write_bytes(video + build_box(b"free", *children))


def write_blackvue_side_files(path, video, trip):
    path.write_bytes(video)
    for suffix, payload in zip((".gps", ".3gf"), create_blackvue_payloads(trip), strict=True):
        path.with_name(path.stem[:-1] + suffix).write_bytes(payload)


def write_mio(path, video, trip):
    path.write_bytes(video)
    path.with_suffix(".NMEA").write_bytes(format_nmea_log(trip))


def write_thinkware(path, video, trip, counts_per_g=128):
    texts = [
        b"gsensori,4,512,%d,%d,%d;" % tuple(get_counts(point.time + step / 10, counts_per_g))
        + (b"" if step else format_rmc(point)[1:] + b"\r\n")
        + b";CAR,0,0,0,0.0,0,0,0,0,0,0,0,0"
        for point in trip
        for step in range(10)
    ]
    path.write_bytes(add_text_track(video, texts, 100))


def write_nextbase(path, video, trip, length=288):
    record, offset, counts_per_g, rmc_offset = {288: ("<3i", 20, 1280, 32), 1046: ("<3h", 28, 2048, 790)}[
        length
    ]
    texts = []
    for point in trip:
        for step in range(10):
            text = bytearray(length)
            x, y, z = get_counts(point.time + step / 10, counts_per_g)
            struct.pack_into(record, text, offset, y, x, z)
            struct.pack_into("128s", text, rmc_offset, format_rmc(point)[:-2] + b"00\r\n")
            texts.append(bytes(text))
    path.write_bytes(add_text_track(video, texts, 100, b"sbtl", b"tx3g"))


def write_gsensor_track(path, video, trip):
    texts = [b"$GSENSOR,%d,%d,%d*00\r\n%s\r\n" % (*get_counts(p.time, 1024), format_rmc(p)) for p in trip]
    path.write_bytes(add_text_track(video, texts, 1000))


def create_gpmf_item(key, value_type, element_size, data):
    header = struct.pack(">4scBH", key, value_type, element_size, len(data) // element_size)
    return header + data + bytes(-len(data) % 4)


def write_gopro(path, video, trip):
    packets = []
    for point in trip:
        samples = [get_counts(point.time + step / 200, 418 * 9.80665) for step in range(200)]
        position = (point.latitude * 1e7, point.longitude * 1e7, 0, point.speed_kmh / 0.0036, 0)
        streams = (
            create_gpmf_item(b"SCAL", b"s", 2, struct.pack(">h", 418))
            + create_gpmf_item(b"ORIN", b"c", 1, b"ZxY")
            + create_gpmf_item(
                b"ACCL", b"s", 6, b"".join(struct.pack(">3h", z, -x, y) for x, y, z in samples)
            ),
            create_gpmf_item(b"GPSF", b"L", 4, struct.pack(">I", 3 * point.is_valid))
            + create_gpmf_item(b"GPSU", b"U", 16, f"{point.clock:%y%m%d%H%M%S}.000".encode())
            + create_gpmf_item(b"GPSP", b"S", 2, struct.pack(">H", 150))
            + create_gpmf_item(b"SCAL", b"l", 4, struct.pack(">5i", 10**7, 10**7, 1000, 1000, 100))
            + create_gpmf_item(b"GPS5", b"l", 20, struct.pack(">5i", *map(round, position))),
        )
        device = b"".join(create_gpmf_item(b"STRM", b"\0", 1, stream) for stream in streams)
        packets.append(create_gpmf_item(b"DEVC", b"\0", 1, device))
    path.write_bytes(add_track(video, b"meta", b"gpmd", packets, 1000))


def create_tesla_unit(point, time):
    """Protobuf omits fields that are zero."""
    position = (point.latitude, point.longitude) if point.is_valid else (0, 0)
    doubles = zip(
        (11, 12, 14, 15, 16), (*position, *np.multiply(get_acceleration(time), 9.80665)), strict=True
    )
    message = b"\x08\x01" + (b"\x25" + struct.pack("<f", point.speed_kmh / 3.6) if point.speed_kmh else b"")
    message += b"".join(
        (b"\x81\x01" if n == 16 else bytes([n << 3 | 1])) + struct.pack("<d", v) for n, v in doubles if v
    )
    message += b"\x69" + struct.pack("<d", 2.0)  # A heading whose zero bytes need escaping.
    escaped = bytearray()
    for byte in message:
        escaped += b"\3" * (escaped.endswith(b"\0\0") and byte <= 3) + bytes([byte])
    unit = bytes([6, 5, len(message) + 4]) + b"BBBi" + escaped + b"\x80"
    return struct.pack(">I", len(unit)) + unit


def write_tesla(path, video, trip, first_time=0.0):
    plain = path.with_suffix(".tmp")
    plain.write_bytes(video)
    with av.open(str(plain)) as source, av.open(str(path), "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in (packet for packet in source.demux(video=0) if packet.size):
            time = float(packet.pts * packet.time_base)
            unit = create_tesla_unit(trip[int(time)], time) if time >= first_time else b""
            copy = av.Packet(unit + bytes(packet))
            copy.pts, copy.dts, copy.duration, copy.time_base = (
                packet.pts,
                packet.dts,
                packet.duration,
                packet.time_base,
            )
            copy.is_keyframe, copy.stream = packet.is_keyframe, stream
            output.mux(copy)
    plain.unlink()


def write_tesla_event(directory, **fields):
    event = {"timestamp": "2026-05-14T12:00:06", "est_lat": "52.52", "est_lon": "13.405", "camera": "0"}
    (directory / "event.json").write_text(json.dumps(event | fields))


WRITERS = {
    "viofo_a119s": ("novatek", lambda *arguments: write_novatek(*arguments, layout=48)),
    "viofo_a119_v3": ("novatek", write_novatek),
    "kenwood": ("novatek", lambda *arguments: write_novatek(*arguments, layout=64)),
    "iqs": ("novatek", lambda *arguments: write_novatek(*arguments, layout="iqs")),
    "vantrue_n4": ("vantrue", lambda *arguments: write_novatek(*arguments, layout="n4")),
    "vantrue_s1": ("vantrue", lambda *arguments: write_novatek(*arguments, layout="s1")),
    "blackvue": ("blackvue", write_blackvue),
    "blackvue_side_files": ("blackvue", write_blackvue_side_files),
    "mio": ("nmea", write_mio),
    "gsensor_track": ("nmea", write_gsensor_track),
    "thinkware": ("thinkware", write_thinkware),
    "nextbase_322": ("nextbase", write_nextbase),
    "nextbase_622": ("nextbase", lambda *arguments: write_nextbase(*arguments, length=1046)),
    "gopro": ("gpmf", write_gopro),
    "tesla": ("tesla", write_tesla),
}
"""By camera: the expected `Telemetry.format`, and the writer."""
