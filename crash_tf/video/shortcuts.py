"""Selects the decoder work that a scan skips."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, pairwise

from av.codec.hwaccel import HWAccel

from crash_tf.video import container as containers
from crash_tf.video.demuxer import Track

MIN_FAST_HEIGHT = 720
"""From this frame height, downscaling hides the block edges that the loop filter would smooth."""
MIN_FRAME_SKIPPING_RATE = 45.0

# Without the loop filter, the error grows with the quantiser, and accumulates until the next key frame.
# It raises the scores: by 0.3 in log odds at 0.1 bits per pixel and GOPs of 60 frames.
MIN_BITS_PER_PIXEL = {"h264": 0.15, "hevc": 0.11}
MAX_GOP_FRAMES = 40
PROBED_PACKET_COUNT = 4 * MAX_GOP_FRAMES


@dataclass(frozen=True)
class Shortcuts:
    skips_loop_filter: bool = False
    skips_non_reference_frames: bool = False
    hardware: HWAccel | None = None


NO_SHORTCUTS = Shortcuts()


def select_shortcuts(fast: bool | None, track: Track, reopen_track: Callable[[], Track]) -> Shortcuts:
    """`fast` is that of `open_video`. No packet is read from `track`."""
    codec = track.codec
    if fast is False or min(codec.height, codec.width) < MIN_FAST_HEIGHT:
        return NO_SHORTCUTS
    if fast is None:
        return Shortcuts(
            skips_loop_filter=codec.name in MIN_BITS_PER_PIXEL and _has_low_drift(reopen_track())
        )
    return Shortcuts(
        skips_loop_filter=True,
        skips_non_reference_frames=(
            codec.name == "h264" and track.rate > MIN_FRAME_SKIPPING_RATE and not track.is_in_decoding_order
        ),
        hardware=containers.find_hardware_decoder(codec.name),
    )


def _has_low_drift(track: Track) -> bool:
    """Whether the first packets have a camera's high bit rate and short GOPs. Closes the container."""
    min_frame_bits = MIN_BITS_PER_PIXEL[track.codec.name] * track.codec.height * track.codec.width
    with track.container:
        packets = (demuxed.packet for demuxed in islice(track.read_packets(retries=0), PROBED_PACKET_COUNT))
        headers = [(packet.size, packet.is_keyframe) for packet in packets]
    bounds = [0, *(index for index, (_, is_key) in enumerate(headers) if is_key), len(headers)]
    max_gop_frames = max(end - start for start, end in pairwise(bounds))
    bit_count = 8 * sum(size for size, _ in headers)
    return max_gop_frames <= MAX_GOP_FRAMES and bit_count > min_frame_bits * len(headers)
