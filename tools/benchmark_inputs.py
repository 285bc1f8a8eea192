"""The benchmark's videos: real footage, upscaled and encoded as a dashcam would, cached between runs."""

import hashlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import av

from crash_tf.core.errors import CrashTfError
from crash_tf.core.files import write_atomically, write_directory_atomically, write_text
from tools.benchmark_timing import run_process

FPS = 30
GOP_FRAMES = 36
GOP_SECONDS = GOP_FRAMES / FPS
"""From one key frame to the next. 500 GOPs are ten minutes."""
SKIPPED_SECONDS = 2.0
"""Skipped at the start of a clip, which may fade in."""
SEGMENT_COUNT = 4


@dataclass(frozen=True)
class VideoFormat:
    height: int
    codec: str
    megabits: int

    @property
    def stem(self) -> str:
        return f"{self.height}_{self.codec}_{self.megabits}"

    def __str__(self) -> str:
        return f"{'4K' if self.height == 2160 else f'{self.height}p'} {self.codec}"


FULL_HD = VideoFormat(1080, "H.264", 12)
FULL_HD_HEVC = VideoFormat(1080, "HEVC", 8)
HD = VideoFormat(720, "H.264", 6)
UHD = VideoFormat(2160, "H.264", 40)
UHD_LOW_BITRATE = VideoFormat(2160, "H.264", 3)
"""Fast to decode, for the one-hour memory measurement. Frame memory does not depend on the bit rate."""
OTHER_FORMATS = (
    VideoFormat(720, "HEVC", 4),
    FULL_HD_HEVC,
    UHD,
    VideoFormat(2160, "HEVC", 25),
)

# Like a camera's encoder: CABAC, the loop filter, one reference, no B-frames, a fixed bit rate and GOP.
ENCODERS = {
    "H.264": ["libx264", "-preset", "superfast", "-x264-params", "bframes=0:ref=1:scenecut=0"],
    "HEVC": ["libx265", "-preset", "ultrafast", "-x265-params", "bframes=0:open-gop=0:log-level=error"],
}
# A decoder keeps the last tags that it saw, so with mixed segments the colours would depend on seeks.
_COLOR_OPTIONS = (
    "-colorspace",
    "bt709",
    "-color_primaries",
    "bt709",
    "-color_trc",
    "bt709",
    "-color_range",
    "tv",
)


def run_ffmpeg(*arguments: object) -> float:
    return run_process("ffmpeg", "-nostdin", "-v", "error", *arguments).seconds


def _find_usable_clips(footage: Path) -> Iterator[Path]:
    for path in sorted(footage.rglob("*.[mM][pP]4")):
        with av.open(f"file:{path}") as container:
            video, seconds = container.streams.video[0], (container.duration or 0) / av.time_base
            is_landscape = video.codec_context.width > video.codec_context.height
            if is_landscape and (video.average_rate or 0) > 29 and seconds > SKIPPED_SECONDS + 5:
                yield path


class Inputs:
    """With `smoke`, every video has a sixth of its height and lasts a few seconds."""

    def __init__(self, footage: Path, work_directory: Path, smoke: bool) -> None:
        clips = list(_find_usable_clips(footage))
        if not clips:
            raise CrashTfError(f"{footage} has no MP4 in landscape, at 30 fps or more, and longer than 7 s")
        self._clips = clips[len(clips) // (2 * SEGMENT_COUNT) :: max(len(clips) // SEGMENT_COUNT, 1)][
            :SEGMENT_COUNT
        ]
        identity = repr([(clip.name, clip.stat().st_size) for clip in self._clips] + [smoke, _COLOR_OPTIONS])
        self.directory = work_directory.resolve() / hashlib.sha256(identity.encode()).hexdigest()[:8]
        self.smoke = smoke

    def limit_seconds(self, requested_seconds: float) -> float:
        return min(requested_seconds, 4 * GOP_SECONDS) if self.smoke else requested_seconds

    def get_video(self, seconds: float, video_format: VideoFormat = FULL_HD) -> Path:
        """Segments of 4.8 s, repeated without re-encoding. 4K has one segment, as it encodes slowly."""
        frame_count = round(self.limit_seconds(seconds) * FPS)
        path = self.directory / f"{video_format.stem}_{frame_count}_frames.mp4"
        if not path.exists():
            clips = self._clips if video_format.height <= FULL_HD.height else self._clips[:1]
            selected_clips = itertools.islice(itertools.cycle(clips), frame_count // (4 * GOP_FRAMES) + 1)
            playlist = self.directory / "playlist.txt"
            write_text(
                playlist,
                "".join(f"file {self._encode_segment(clip, video_format).name}\n" for clip in selected_clips),
            )
            with write_atomically(path) as temporary_path:
                run_ffmpeg(
                    "-f", "concat", "-i", playlist, "-c", "copy", "-frames:v", frame_count, temporary_path
                )
        return path

    def get_clips(self, seconds: float, clip_seconds: float, video_format: VideoFormat = FULL_HD) -> Path:
        """A directory with the footage of `get_video`, cut into clips."""
        clip_seconds = GOP_SECONDS if self.smoke else clip_seconds
        directory = self.directory / f"{video_format.stem}_{seconds:g}_s_in_clips_of_{clip_seconds:g}_s"
        if not directory.exists():
            with write_directory_atomically(directory) as temporary_path:
                segment_options = "-f", "segment", "-segment_time", clip_seconds, "-segment_time_delta", 0.01
                run_ffmpeg(
                    "-i",
                    self.get_video(seconds, video_format),
                    "-c",
                    "copy",
                    *segment_options,
                    "-reset_timestamps",
                    1,
                    temporary_path / "%03d.mp4",
                )
                for clip in temporary_path.iterdir():
                    # The footage repeats. A unique `free` box prevents deduplication.
                    with clip.open("ab") as file:
                        file.write(b"\0\0\0\x0bfree" + clip.stem.encode())
        return directory

    def write_labels(self, seconds: float, clip_seconds: float) -> Path:
        """A CSV of such clips. The labels are synthetic and serve only for timing."""
        clips = sorted(self.get_clips(seconds, clip_seconds).glob("*.mp4"))
        rows = [
            f"{clip.parent.name}/{clip.name},{'0.5,1' if index % 2 else ','}"
            for index, clip in enumerate(clips)
        ]
        write_text(path := self.directory / "labels.csv", "\n".join(["path,start,end", *rows]))
        return path

    def _encode_segment(self, clip: Path, video_format: VideoFormat) -> Path:
        path = self.directory / f"segment_{self._clips.index(clip)}_{video_format.stem}.mp4"
        if not path.exists():
            scale_divisor = 6 if self.smoke else 1
            height, bit_rate = (
                video_format.height // scale_divisor,
                video_format.megabits * 10**6 // scale_divisor**2,
            )
            with write_atomically(path) as temporary_path:
                run_ffmpeg(
                    *("-ss", SKIPPED_SECONDS, "-i", clip.resolve(), "-an", "-frames:v", 4 * GOP_FRAMES),
                    *("-vf", f"fps={FPS},scale={height * 8 // 9 * 2}:{height},setsar=1,format=yuv420p"),
                    *("-c:v", *ENCODERS[video_format.codec], "-g", GOP_FRAMES, "-keyint_min", GOP_FRAMES),
                    *_COLOR_OPTIONS,
                    *("-b:v", bit_rate, "-maxrate", bit_rate, "-bufsize", bit_rate, temporary_path),
                )
        return path
