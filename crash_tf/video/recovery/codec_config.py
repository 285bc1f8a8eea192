"""The codec header of an MP4 video track: the avcC or hvcC box in its sample entry."""

import re
import struct
from contextlib import suppress

from crash_tf.video.mp4 import build_box, iterate_boxes
from crash_tf.video.recovery.bitstream import H264, Codec, ParameterSets

_ENTRY_FIELDS_END = 86
"""The offset of the first child box in a video sample entry."""
_MAX_CONFIG_SIZE = 8192


def get_config(entry: bytes, codec: Codec) -> bytes:
    """Returns the body of the codec header in a sample entry, or b"" if there is none."""
    boxes = (box for box in iterate_boxes(entry, _ENTRY_FIELDS_END) if box.kind == codec.config_box)
    return next((entry[box.body : box.end] for box in boxes), b"")


def extract_parameter_sets(config: bytes, codec: Codec) -> ParameterSets | None:
    """Finds the units by their lengths and types alone, because the fields around them may be wrong."""
    units, end = [], 6 if codec is H264 else 23
    for match in re.finditer(rb"(?=[\0-\3]..)(?!\x01\0)", config[:_MAX_CONFIG_SIZE], re.DOTALL):
        start = match.start() + 2
        unit = config[start : start + (size := int.from_bytes(config[start - 2 : start]))]
        is_candidate = match.start() >= end and len(unit) == size > 2 and b"\0\0\0" not in unit.rstrip(b"\0")
        if is_candidate and codec.get_unit_type(unit[0]) in codec.parameter_set_types:
            units.append(unit)
            end = start + size
    with suppress(ValueError):
        return ParameterSets(codec, tuple(units))
    return None


def is_config_valid(config: bytes, parameters: ParameterSets) -> bool:
    """Whether the fields that announce the parameter sets are set, with NAL unit lengths of 4 bytes."""
    if parameters.codec is H264:
        return config[0] == 1 and config[1] > 0 and config[4] & 3 == 3 and config[5] & 31 > 0
    return config[1] > 0 and config[21] & 3 == 3 and config[22] >= 3


def build_config(parameters: ParameterSets) -> bytes:
    def join_units(unit_type: int, count_size: int, flags: int = 0) -> bytes:
        units = parameters.get_units(unit_type)[:31]
        count = (len(units) | flags).to_bytes(count_size)
        return count + b"".join(len(unit).to_bytes(2) + unit for unit in units)

    pixel_format = bytes(
        [0xFC | parameters.chroma_format, *(0xF8 | depth - 8 for depth in parameters.bit_depths)]
    )
    if parameters.codec is H264:
        extension = pixel_format + b"\0" if parameters.profile[0] >= 100 else b""
        return b"\1" + parameters.profile + b"\xff" + join_units(7, 1, 0xE0) + join_units(8, 1) + extension
    arrays = (bytes([0x80 | kind]) + join_units(kind, 2) for kind in parameters.codec.parameter_set_types)
    return b"\1" + parameters.profile + b"\xf0\0\xfc" + pixel_format + b"\0\0\x0f\3" + b"".join(arrays)


def build_sample_entry(parameters: ParameterSets, size: tuple[int, int], template: bytes = b"") -> bytes:
    """Keeps the pixel aspect ratio and the colour description of the sample entry `template`."""
    codec = parameters.codec
    boxes = (box for box in iterate_boxes(template, _ENTRY_FIELDS_END) if box.kind in (b"pasp", b"colr"))
    return build_box(
        codec.sample_formats[0],
        struct.pack(">6xH16xHHII4xH32xHh", 1, size[1], size[0], 72 << 16, 72 << 16, 1, 24, -1),
        build_box(codec.config_box, build_config(parameters)),
        *(build_box(box.kind, template[box.body : box.end]) for box in boxes),
    )
