from datetime import datetime, timedelta

import av
import cv2
import numpy as np
import pytest

from crash_tf.core.problems import Gap, Problem
from crash_tf.media.encoder import encode_segments
from crash_tf.media.images import STRIP_OFFSETS, read_frames_at, write_side_by_side
from crash_tf.media.remuxer import plan_remux_jobs
from crash_tf.recordings.timeline import RecordingIndex, Segment
from crash_tf.telemetry.reader import read_telemetry
from crash_tf.video.clock import Clock, read_clock
from crash_tf.video.reader import open_video
from tests.scans import (
    FPS,
    create_result,
    find_impulse_time,
    find_single_file,
    read_numbers,
    read_timed_numbers,
    write_numbered_video,
)
from tests.telemetry.cameras import STEM, WRITERS, create_trip
from tests.videos import generate_numbered_frames, read_number, write_video

B_FRAMES = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}


def write_media(tmp_path, *videos):
    """Writes the clips, preview and stills of the only event of `videos`, with 5 s of padding."""
    ((video, event),) = ((video, event) for video in videos for event in video.events)
    segments = RecordingIndex(videos).get_segments(video, event.start - 5, event.end + 5)
    clips, previews = tmp_path / "out" / "clips", tmp_path / "out" / "previews"
    clips.mkdir(parents=True)
    previews.mkdir()
    for index, job in enumerate(plan_remux_jobs(segments)):
        job.write(clips / f"{index}{job.suffix}")
    encode_segments(previews / "preview.mp4", segments, 1280)
    frames = read_frames_at(segments, [event.start + offset for offset in STRIP_OFFSETS])
    write_side_by_side(previews / "strip.jpg", frames, 320)
    return tmp_path / "out"


def decode_pixels(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24").tobytes() for frame in container.decode(video=0)]


def assert_frames_are_consecutive(path, first, last):
    """Frames `first` to `last` occur once each, at their times. Returns the first frame number."""
    times, numbers = zip(*read_timed_numbers(path), strict=True)
    assert first - 10 <= numbers[0] <= first
    assert list(numbers[: last + 1 - numbers[0]]) == list(range(numbers[0], last + 1))
    assert numbers[-1] <= last + 5
    assert times == pytest.approx([(number - numbers[0]) / FPS for number in numbers], abs=0.01)
    return numbers[0]


@pytest.mark.parametrize(
    ("name", "codec", "audio_codec", "suffix"),
    [
        ("a.mp4", "libx264", "aac", ".mp4"),
        ("a.mp4", "libx265", "aac", ".mp4"),
        ("a.mov", "libx264", "pcm_s16le", ".mov"),
        ("a.ts", "libx264", "aac", ".mp4"),
        ("a.ts", "libx265", "mp2", ".mkv"),
        ("a.mkv", "libx264", "libopus", ".mkv"),
        ("a.avi", "mjpeg", "pcm_s16le", ".mov"),
        ("a.avi", "libx264", "pcm_mulaw", ".mov"),
        ("a.avi", "mpeg4", "adpcm_ima_wav", ".mov"),
        ("a.wmv", "wmv2", None, ".wmv"),
        ("a.h264", "libx264", None, ".mp4"),
        ("a.hevc", "libx265", None, ".mp4"),
    ],
)
def test_clip_has_the_source_frames_and_synchronized_audio(tmp_path, name, codec, audio_codec, suffix):
    source = write_numbered_video(
        tmp_path / name, codec=codec, sound=audio_codec, options=B_FRAMES if codec == "libx264" else {}
    )
    output_directory = write_media(tmp_path, create_result(source, crashes={10.25: 0.9}))
    clip = find_single_file(output_directory, "clips/*")
    assert clip.suffix == suffix
    assert set(decode_pixels(clip)) <= set(decode_pixels(source))
    for path in (clip, *output_directory.glob("previews/*.mp4")):
        first = assert_frames_are_consecutive(path, 52, 162)
        if audio_codec:
            # The audio delay of the source is the reference.
            delay = 0 if name == "a.avi" else find_impulse_time(source) - read_timed_numbers(source)[100][0]
            assert find_impulse_time(path) == pytest.approx((100 - first) / FPS + delay, abs=0.07)


@pytest.mark.parametrize("start", [0.0, 19.9])
def test_clip_includes_an_event_at_the_start_or_end_of_a_file(tmp_path, start):
    output_directory = write_media(
        tmp_path, create_result(write_numbered_video(tmp_path / "a.mp4"), crashes={start: 0.9})
    )
    assert round(start * FPS) in read_numbers(find_single_file(output_directory, "clips/*"))


def test_second_camera_has_its_own_video_stream_and_the_shared_audio(tmp_path):
    source = write_numbered_video(tmp_path / "a.mp4", cameras=2, sound="aac")
    output_directory = write_media(
        tmp_path, create_result(source, crashes={10: 0.9}, camera=1, camera_name="rear")
    )
    clip = find_single_file(output_directory, "clips/*.mp4")
    assert_frames_are_consecutive(clip, 1050, 1159)
    assert find_impulse_time(clip) is not None


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_rotated_video_stays_upright(tmp_path, codec):
    stored = [np.rot90(frame, -1) for frame in generate_numbered_frames(30, (96, 128))]
    source = write_video(tmp_path / "a.mp4", stored, FPS, rotation=90, codec=codec)
    output_directory = write_media(tmp_path, create_result(source, 3.0, {1: 0.9}))
    for path in output_directory.glob("*/*.mp4"):
        with open_video(path) as video:
            assert [read_number(frame.rgb((48, 64))) for frame in video.frames()] == list(range(30))
    assert read_number(np.hsplit(cv2.imread(str(output_directory / "previews/strip.jpg")), 6)[3]) == 13


def test_frame_directory_is_encoded_as_a_video(tmp_path):
    (tmp_path / "frames").mkdir()
    for number, frame in enumerate(generate_numbered_frames(100, (47, 63))):
        cv2.imwrite(str(tmp_path / "frames" / f"{number}.png"), frame)
    video = create_result(tmp_path / "frames", 10.0, fps=FPS)
    encode_segments(tmp_path / "clip.mp4", [Segment(video, 2.0, 10.0)], 1280)
    assert_frames_are_consecutive(tmp_path / "clip.mp4", 20, 99)


def test_timestamp_restart_keeps_video_and_audio_synchronized(tmp_path):
    halves = [
        write_numbered_video(tmp_path / f"{n}.ts", 12, 120 * n, "aac", bang_at=(6, 8)[n]) for n in (0, 1)
    ]
    source = tmp_path / "both.ts"
    source.write_bytes(b"".join(half.read_bytes() for half in halves))
    clip = find_single_file(write_media(tmp_path, create_result(source, 24.0, {20: 0.9})), "clips/*")
    first = assert_frames_are_consecutive(clip, 150, 239)
    assert find_impulse_time(clip) == pytest.approx((200 - first) / FPS, abs=0.1)


@pytest.mark.parametrize("suffix", [".mp4", ".ts"])
@pytest.mark.parametrize("overlap", [0, 1])
@pytest.mark.parametrize("in_later_file", [False, True])
def test_event_at_a_file_boundary_has_frames_from_both_files(tmp_path, suffix, overlap, in_later_file):
    boundary = 10 - overlap
    earlier = write_numbered_video(tmp_path / f"1{suffix}", 10, sound="aac", bang_at=-1, options=B_FRAMES)
    later = write_numbered_video(
        tmp_path / f"2{suffix}", 10, boundary * FPS, "aac", bang_at=3, options=B_FRAMES
    )
    start = 11.5 if in_later_file else 9.5
    output_directory = write_media(
        tmp_path,
        create_result(earlier, 10.0, {} if in_later_file else {start: 0.9}),
        create_result(
            later, 10.0, {start - boundary: 0.9} if in_later_file else {}, follows=earlier, overlap=overlap
        ),
    )
    clip = find_single_file(output_directory, "clips/*")
    first = assert_frames_are_consecutive(clip, round(start * FPS) - 50, round(start * FPS) + 59)
    assert find_impulse_time(clip) == pytest.approx(boundary + 3 - first / FPS, abs=0.1)
    strip = np.hsplit(cv2.imread(str(find_single_file(output_directory, "previews/*strip.jpg"))), 6)
    assert [read_number(frame) - start * FPS for frame in strip] == [-20, -10, 0, 3, 10, 20]


def test_clip_that_ends_within_one_frame_of_a_boundary_uses_one_file(tmp_path):
    earlier, later = (
        write_numbered_video(tmp_path / "1.mp4", 10),
        write_numbered_video(tmp_path / "2.mp4", 1, 100),
    )
    output_directory = write_media(
        tmp_path, create_result(earlier, 10.0, {4.0005: 0.9}), create_result(later, 1.0, follows=earlier)
    )
    assert read_numbers(find_single_file(output_directory, "clips/*")) == list(range(100))


def test_file_boundary_inside_a_gop_drops_no_frame(tmp_path):
    earlier = write_numbered_video(tmp_path / "1.mp4", 10, options=B_FRAMES)
    later = write_numbered_video(tmp_path / "2.mp4", 10, 86, options=B_FRAMES)
    output_directory = write_media(
        tmp_path,
        create_result(earlier, 10.0, {9: 0.9}),
        create_result(later, 10.0, follows=earlier, overlap=1.4),
    )
    numbers = read_numbers(find_single_file(output_directory, "clips/*"))
    assert set(numbers) >= set(range(40, 150))
    assert len(numbers) - len(set(numbers)) <= 4


def test_different_codec_parameters_give_one_clip_each_and_one_preview(tmp_path):
    earlier, later = (
        write_numbered_video(tmp_path / "1.mp4", 10),
        write_numbered_video(tmp_path / "2.mp4", 10, 100, size=(96, 128)),
    )
    output_directory = write_media(
        tmp_path, create_result(earlier, 10.0, {9.5: 0.9}), create_result(later, 10.0, follows=earlier)
    )
    assert [read_numbers(clip)[0] for clip in sorted(output_directory.glob("clips/*"))] == [40, 100]
    assert_frames_are_consecutive(find_single_file(output_directory, "previews/*.mp4"), 45, 154)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_clip_keeps_the_frames_before_and_after_corrupt_packets(tmp_path, name):
    source = write_numbered_video(tmp_path / name, sound="aac", bang_at=13)
    with av.open(str(source)) as container:
        byte_positions = [packet.pos for packet in container.demux(video=0) if packet.size]
    data = bytearray(source.read_bytes())
    data[byte_positions[82] : byte_positions[88]] = np.random.default_rng(0).bytes(
        byte_positions[88] - byte_positions[82]
    )
    source.write_bytes(data)
    corrupt_result = create_result(
        source, crashes={10: 0.9}, status="partial", gaps=(Gap(8.2, 9, Problem.parse("damaged")),)
    )
    output_directory = write_media(tmp_path, corrupt_result)
    for path in (
        find_single_file(output_directory, "clips/*"),
        find_single_file(output_directory, "previews/*.mp4"),
    ):
        with open_video(path) as video:
            numbers = {read_number(frame.rgb((48, 64))) for frame in video.frames()}
        assert numbers >= {*range(50, 78), *range(90, 160)}
    assert find_impulse_time(find_single_file(output_directory, "previews/*.mp4")) == pytest.approx(
        8, abs=0.1
    )


@pytest.mark.parametrize(
    ("utc_offset", "creation_time"), [(None, ""), (timedelta(hours=2), "2026-05-01T10:01:04")]
)
def test_clip_states_its_start_as_utc_only_if_the_time_zone_is_known(tmp_path, utc_offset, creation_time):
    """The clip starts in the file before that of the event."""
    clock = Clock(datetime(2026, 5, 1, 12, 0, 58), "filename", utc_offset=utc_offset)
    earlier = create_result(write_numbered_video(tmp_path / "1.mp4", 10), 10.0, clock=clock)
    later = create_result(
        write_numbered_video(tmp_path / "2.mp4", 2, 100), 2.0, {1: 0.9}, follows=earlier.path
    )
    path = find_single_file(write_media(tmp_path, earlier, later), "clips/*")
    with av.open(str(path)) as clip:
        assert clip.metadata.get("creation_time", "")[:19] == creation_time
        assert read_clock(path, clip.metadata).start == datetime(2026, 5, 1, 12, 1, 4)


@pytest.mark.parametrize("name", ["a.ts", "a.hevc", "a.mp4", "a.mkv"])
def test_hevc_clip_has_the_tag_that_apple_players_accept(tmp_path, name):
    source = write_numbered_video(tmp_path / name, 3, codec="libx265")
    (job,) = plan_remux_jobs([Segment(create_result(source, 3.0), 1.0, 3.0)])
    job.write(tmp_path / "clip.mp4")
    with av.open(str(tmp_path / "clip.mp4")) as clip:
        assert clip.streams.video[0].codec_context.codec_tag == "hvc1"
    assert read_numbers(tmp_path / "clip.mp4") == list(range(read_numbers(tmp_path / "clip.mp4")[0], 30))


@pytest.mark.parametrize("camera", ["tesla", "gopro", "viofo_a119_v3", "blackvue", "thinkware"])
def test_clip_has_no_position(tmp_path, camera):
    source = write_numbered_video(tmp_path / f"{STEM}.mp4", 3, options=B_FRAMES)
    WRITERS[camera][1](source, source.read_bytes(), create_trip(3))
    (job,) = plan_remux_jobs([Segment(create_result(source, 3.0), 0.0, 3.0)])
    job.write(tmp_path / "clip.mp4")
    assert (bool(read_telemetry(source)), bool(read_telemetry(tmp_path / "clip.mp4"))) == (True, False)
    assert decode_pixels(tmp_path / "clip.mp4") == decode_pixels(source)
