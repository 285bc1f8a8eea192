"""The fields of H.264 and HEVC headers that identify a frame and give its display order.

Every parser raises ValueError on data that is not such a header.
"""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Codec:
    """A codec's NAL unit types and MP4 box names."""

    name: str
    sample_formats: tuple[bytes, ...]
    config_box: bytes
    header_size: int
    slice_types: tuple[int, ...]
    parameter_set_types: tuple[int, ...]
    """Ends with the sequence parameter set (SPS) and the picture parameter set (PPS)."""
    prefix_types: tuple[int, ...]
    """The other units that precede a frame's slices."""
    suffix_types: tuple[int, ...]

    def get_unit_type(self, first_byte: int) -> int:
        """Returns -1 for a byte that cannot start a NAL unit."""
        if self.name == "h264":
            return first_byte & 31 if first_byte < 128 else -1
        return -1 if first_byte & 0x81 else first_byte >> 1


H264 = Codec("h264", (b"avc1", b"avc3"), b"avcC", 1, (1, 5), (7, 8), (6, 9), (10, 11, 12))
HEVC = Codec(
    "hevc",
    (b"hvc1", b"hev1"),
    b"hvcC",
    2,
    (*range(10), *range(16, 22)),
    (32, 33, 34),
    (35, 39),
    (36, 37, 38, 40),
)
CODECS = (H264, HEVC)

_H264_HIGH_PROFILES = frozenset({44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244})
_MAX_HEVC_ORDER_STEP = 32


class BitReader:
    def __init__(self, payload: bytes) -> None:
        payload = payload.replace(b"\0\0\3", b"\0\0")
        self._value, self._remaining = int.from_bytes(payload), 8 * len(payload)

    def read_bits(self, count: int) -> int:
        self._remaining -= count
        if self._remaining < 0:
            raise ValueError("the header is truncated")
        bits = self._value >> self._remaining
        self._value ^= bits << self._remaining
        return bits

    def read_golomb(self, maximum: int = 1 << 16) -> int:
        """Reads an unsigned exponential Golomb code."""
        value = self.read_bits(2 * (self._remaining - self._value.bit_length()) + 1) - 1
        if value > maximum:
            raise ValueError(f"a header field is {value}, above its maximum {maximum}")
        return value


class SliceHeader(NamedTuple):
    signature: tuple[int, int]
    """The NAL header byte and the slice type. An encoder uses only a few combinations."""
    is_key: bool
    is_idr: bool
    is_reference: bool
    frame_number: int
    order_count: int
    """The low bits of the picture order count."""


class ParameterSets:
    """The NAL units that configure a decoder."""

    def __init__(self, codec: Codec, units: tuple[bytes, ...]) -> None:
        self.codec, self.units = codec, units
        if not all(self.get_units(unit_type) for unit_type in codec.parameter_set_types):
            raise ValueError("a parameter set is missing")
        sps_units, pps_units = map(self.get_units, codec.parameter_set_types[-2:])
        self.sps = sps_units[0].rstrip(b"\0")
        self.frame_number_bits = self.order_count_bits = 0
        self.chroma_format, self.bit_depths, self.profile = 1, (8, 8), b""
        self._has_colour_planes = self._has_fields = False
        parse_sps = self._parse_h264_sps if codec is H264 else self._parse_hevc_sps
        parse_sps(BitReader(sps_units[0][codec.header_size :]))
        self._pps_fields = dict(map(self._parse_pps, pps_units))

    def get_units(self, unit_type: int) -> list[bytes]:
        return [unit for unit in self.units if self.codec.get_unit_type(unit[0]) == unit_type]

    def parse_slice_header(self, unit: bytes) -> SliceHeader:
        """Parses the start of a frame's first slice."""
        bits = BitReader(unit[self.codec.header_size :])
        bits.read_bits(1)
        return (self._parse_h264_slice if self.codec is H264 else self._parse_hevc_slice)(unit[0], bits)

    def get_order_step(self, previous: SliceHeader, current: SliceHeader) -> int:
        """Returns the signed difference in display order, or 1 if frames are displayed as they are stored."""
        if not self.order_count_bits:
            return 1
        half = 1 << (self.order_count_bits - 1)
        return (current.order_count - previous.order_count + half) % (2 * half) - half

    def is_successor(self, previous: SliceHeader, current: SliceHeader) -> bool:
        """Whether an encoder can emit `current` directly after `previous`."""
        if current.is_idr:
            return True
        if self.codec is HEVC:
            return 0 < abs(self.get_order_step(previous, current)) <= _MAX_HEVC_ORDER_STEP
        step = (current.frame_number - previous.frame_number) % (1 << self.frame_number_bits)
        return step == previous.is_reference or (self._has_fields and step == 0)

    def _parse_h264_sps(self, bits: BitReader) -> None:
        self.profile = bits.read_bits(24).to_bytes(3)
        bits.read_golomb(31)
        if self.profile[0] in _H264_HIGH_PROFILES:
            self._parse_chroma_format(bits)
            self.bit_depths = 8 + bits.read_golomb(6), 8 + bits.read_golomb(6)
            if bits.read_bits(2) & 1:
                for index in range(12 if self.chroma_format == 3 else 8):
                    if bits.read_bits(1):
                        _skip_scaling_list(bits, 16 if index < 6 else 64)
        self.frame_number_bits = 4 + bits.read_golomb(12)
        order_type = bits.read_golomb(2)
        if order_type == 0:
            self.order_count_bits = 4 + bits.read_golomb(12)
        elif order_type == 1:
            bits.read_bits(1)
            bits.read_golomb(), bits.read_golomb()
            for _ in range(bits.read_golomb(255)):
                bits.read_golomb()
        bits.read_golomb(16), bits.read_bits(1)  # Reference frames; gaps in frame numbers.
        bits.read_golomb(), bits.read_golomb()  # Width and height.
        self._has_fields = not bits.read_bits(1)

    def _parse_hevc_sps(self, bits: BitReader) -> None:
        sublayer_count = bits.read_bits(8) >> 1 & 7
        self.profile = bits.read_bits(96).to_bytes(12)
        if sublayer_count:
            flags = [bits.read_bits(2) for _ in range(8)][:sublayer_count]
            bits.read_bits(sum(88 * (flag >> 1) + 8 * (flag & 1) for flag in flags))
        bits.read_golomb(15)
        self._parse_chroma_format(bits)
        bits.read_golomb(), bits.read_golomb()  # Width and height.
        for _ in range(4 * bits.read_bits(1)):  # Cropping.
            bits.read_golomb()
        self.bit_depths = 8 + bits.read_golomb(7), 8 + bits.read_golomb(7)
        self.order_count_bits = 4 + bits.read_golomb(12)

    def _parse_chroma_format(self, bits: BitReader) -> None:
        self.chroma_format = bits.read_golomb(3)
        self._has_colour_planes = self.chroma_format == 3 and bool(bits.read_bits(1))

    def _parse_pps(self, unit: bytes) -> tuple[int, int]:
        """Returns its id and the next 5 bits, which in HEVC announce optional fields of the slice header."""
        bits = BitReader(unit[self.codec.header_size :])
        pps_id, _ = bits.read_golomb(255), bits.read_golomb(31)
        return pps_id, bits.read_bits(5)

    def _read_pps_fields(self, bits: BitReader) -> int:
        if (pps_id := bits.read_golomb(255)) not in self._pps_fields:
            raise ValueError(f"there is no picture parameter set {pps_id}")
        return self._pps_fields[pps_id]

    def _parse_h264_slice(self, first_byte: int, bits: BitReader) -> SliceHeader:
        slice_type, is_idr, is_reference = bits.read_golomb(9), first_byte & 31 == 5, first_byte > 31
        self._read_pps_fields(bits)
        bits.read_bits(2 * self._has_colour_planes)
        frame_number = bits.read_bits(self.frame_number_bits)
        is_key = slice_type % 5 == 2 and is_reference
        if slice_type % 5 > 2 or (is_idr and (frame_number or not is_key)):
            raise ValueError(f"slice type {slice_type} is invalid here")
        if self._has_fields and bits.read_bits(1):
            bits.read_bits(1)
        if is_idr:
            bits.read_golomb()
        order_count = bits.read_bits(self.order_count_bits)
        return SliceHeader((first_byte, slice_type), is_key, is_idr, is_reference, frame_number, order_count)

    def _parse_hevc_slice(self, first_byte: int, bits: BitReader) -> SliceHeader:
        is_key, is_idr = first_byte >> 1 >= 16, first_byte >> 1 in (19, 20)
        bits.read_bits(is_key)
        pps_fields = self._read_pps_fields(bits)
        bits.read_bits(pps_fields & 7)
        slice_type = bits.read_golomb(2)
        if is_key and slice_type != 2:
            raise ValueError(f"slice type {slice_type} is invalid in a key frame")
        bits.read_bits((pps_fields >> 3 & 1) + 2 * self._has_colour_planes)
        order_count = 0 if is_idr else bits.read_bits(self.order_count_bits)
        return SliceHeader((first_byte, slice_type), is_key, is_idr, True, 0, order_count)


def have_same_h264_picture(*slices: bytes) -> bool:
    """Compares the PPS id and the first bits of the frame number, which need no parameter sets to parse."""
    fields = set()
    try:
        for bits in (BitReader(unit[1:]) for unit in slices):
            bits.read_golomb(1 << 18), bits.read_golomb(9)  # First macroblock and slice type.
            fields.add((bits.read_golomb(255), bits.read_bits(4)))
    except ValueError:
        return False
    return len(fields) == 1


def _skip_scaling_list(bits: BitReader, size: int) -> None:
    scale = 8
    for _ in range(size):
        code = bits.read_golomb(256)
        scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
        if not scale:
            return
