import json
import struct

import numpy as np
import pytest

from crash_tf.core.problems import ProblemKind, UnreadableVideo
from crash_tf.video.recovery.repair import find_repair
from tests.video.broken_files import patch_box, read_images, remove_index, write_recording
from tests.video.readback import get_packet_spans
from tests.videos import generate_driving_frames, write_video

X265 = "log-level=none:pools=none:"
ENCODINGS = {
    "h264": {"options": {"bf": "0"}},
    "h264 with B-frames": {"options": {"x264-params": "open-gop=1:slices=3:aud=1"}},
    "h264 baseline": {"options": {"profile": "baseline"}},
    "hevc": {"codec": "libx265", "options": {"x265-params": X265 + "bframes=0"}},
    "hevc with B-frames": {"codec": "libx265"},
}
BROKEN_NAME, HEALTHY_NAME = "20260514_120100_F.MP4", "20260514_120000_F.MP4"


@pytest.fixture(scope="module")
def get_recording(tmp_path_factory, road):
    """Returns a function that gives the path of two seconds of driving, encoded once for each setting."""
    directory = tmp_path_factory.mktemp("recordings")

    def get(encoding="h264", audio="aac", faststart=False):
        path = directory / f"{encoding} {audio} {faststart}.{'mp4' if audio == 'aac' else 'mov'}"
        layout = {"movflags": "faststart"} if faststart else None
        if not path.exists():
            write_recording(path, road[:60], audio=audio, layout=layout, **ENCODINGS[encoding])
        return path

    return get


def write_file(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def assert_same_frames(path, intact_path, **options):
    """Returns the video at `path`."""
    (times, images, video), (intact_times, intact_images, _) = (
        read_images(p, **options) for p in (path, intact_path)
    )
    assert times == pytest.approx(intact_times, abs=1e-3)
    assert np.array_equal(images, intact_images)
    return video


def get_gap_kinds(video):
    return [gap.problem.kind for gap in video.gaps]


@pytest.mark.parametrize("audio", ["aac", "pcm_s16le"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_file_without_an_index_is_recovered_with_a_healthy_file(tmp_path, get_recording, encoding, audio):
    intact = get_recording(encoding, audio)
    write_file(tmp_path / HEALTHY_NAME, intact.read_bytes())
    path = write_file(tmp_path / BROKEN_NAME, data := remove_index(intact.read_bytes()))
    video = assert_same_frames(path, intact)
    assert "recovered" in video.recovery and "estimated at 30 frames" in video.recovery
    assert [(gap.start, gap.problem.kind) for gap in video.gaps] == [(2, ProblemKind.RECOVERED)]
    assert_same_frames(path, intact, start=1.2)
    assert path.read_bytes() == data and len(list(tmp_path.iterdir())) == 2
    assert find_repair(intact) is None


@pytest.mark.parametrize(
    "encoding",
    [
        {"options": {"x264-params": "repeat-headers=1"}},
        {"codec": "libx265", "options": {"x265-params": X265 + "repeat-headers=1"}},
    ],
)
def test_parameter_sets_in_the_stream_need_no_other_file(tmp_path, road, encoding):
    intact = write_recording(tmp_path / "intact/a.mp4", road[:30], fps=20, **encoding)
    path = write_file(tmp_path / "card/b.mp4", remove_index(intact.read_bytes()))
    assert "20 frames a second" in assert_same_frames(path, intact).recovery


@pytest.mark.parametrize("encoding", ["h264", "hevc"])
def test_a_file_with_other_settings_is_not_used(tmp_path, road, get_recording, encoding):
    intact = get_recording(encoding)
    path = write_file(tmp_path / BROKEN_NAME, remove_index(intact.read_bytes()))
    for index, (height, width) in enumerate([(48, 64), (72, 96), (144, 256), (128, 128)]):
        frames = [np.resize(frame, (height, width, 3)) for frame in road[:2]]
        write_recording(tmp_path / f"20260514_12005{index}_F.MP4", frames, **ENCODINGS[encoding])
    with pytest.raises(UnreadableVideo, match=r"no index.*healthy file.*untrunc"):
        read_images(path)
    write_file(tmp_path / HEALTHY_NAME, intact.read_bytes())
    assert_same_frames(path, intact)


@pytest.mark.parametrize(
    ("broken", "healthy"),
    [("Movie/RO", "Movie"), ("XYZ", "ABC"), ("evt_rec", "cont_rec"), ("Event/Front", "Normal/Front")],
)
def test_the_healthy_file_may_be_in_an_adjacent_directory(tmp_path, get_recording, broken, healthy):
    intact = get_recording()
    write_file(tmp_path / healthy / HEALTHY_NAME, intact.read_bytes())
    assert_same_frames(write_file(tmp_path / broken / BROKEN_NAME, remove_index(intact.read_bytes())), intact)


def test_no_file_outside_the_card_is_used(tmp_path, get_recording):
    data = get_recording().read_bytes()
    write_file(tmp_path / "other_card" / HEALTHY_NAME, data)
    with pytest.raises(UnreadableVideo, match="no index"):
        read_images(write_file(tmp_path / "card" / BROKEN_NAME, remove_index(data)))


def test_false_frames_in_audio_data_are_rejected(tmp_path, get_recording):
    """Each imitates a unit that is adjacent to a real frame: a parameter set, a message, a slice, a frame."""
    intact = get_recording()
    write_file(tmp_path / HEALTHY_NAME, intact.read_bytes())
    data, spans = remove_index(intact.read_bytes()), get_packet_spans(intact)
    heads = {45: b"\x41\x9b\xc0", 35: b"\x41\x00\xfc", 25: b"\x06\x00\xfe", 5: b"\x07\x00\x07"}
    for index, head in heads.items():
        offset = sum(spans[index]) if index == 35 else spans[index][0]
        data = data[:offset] + (200).to_bytes(4) + head.ljust(200, b"\x07") + data[offset:]
    path = write_file(tmp_path / BROKEN_NAME, data)
    assert get_gap_kinds(assert_same_frames(path, intact)) == [ProblemKind.RECOVERED]


def test_the_frame_rate_and_rotation_come_from_the_healthy_file(tmp_path, road):
    intact = write_video(tmp_path / HEALTHY_NAME, road[:20], fps=12.5, rotation=180)
    assert_same_frames(write_file(tmp_path / BROKEN_NAME, remove_index(intact.read_bytes())), intact)


def test_two_cameras_in_one_file_are_separated(tmp_path, road):
    intact = write_recording(tmp_path / HEALTHY_NAME, road[:40], road[200:240], **ENCODINGS["h264"])
    path = write_file(tmp_path / BROKEN_NAME, remove_index(intact.read_bytes()))
    for camera in (0, 1):
        assert get_gap_kinds(assert_same_frames(path, intact, camera=camera)) == [ProblemKind.RECOVERED]


def test_gps_blocks_thumbnails_and_reserved_space_are_skipped(tmp_path, get_recording):
    intact, rng = get_recording(), np.random.default_rng(0)
    write_file(tmp_path / HEALTHY_NAME, intact.read_bytes())
    data = remove_index(intact.read_bytes())
    for index, (offset, _) in reversed(list(enumerate(get_packet_spans(intact)))):
        if index % 10 == 0:
            block = b"\0\0\x40\0freeGPS $GPRMC,120000,A".ljust(0x4000, b"\0") if index else rng.bytes(300_000)
            data = data[:offset] + block + data[offset:]
    video = assert_same_frames(write_file(tmp_path / BROKEN_NAME, data + bytes(3 << 20)), intact)
    assert get_gap_kinds(video) == [ProblemKind.RECOVERED] and video.duration < 2.2


@pytest.mark.parametrize("encoding", ["h264", "hevc"])
def test_frames_lost_inside_a_recovered_file_are_a_gap(tmp_path, get_recording, encoding):
    intact = get_recording(encoding)
    write_file(tmp_path / HEALTHY_NAME, intact.read_bytes())
    spans, data = get_packet_spans(intact), bytearray(remove_index(intact.read_bytes()))
    data[spans[20][0] : spans[40][0]] = bytes(spans[40][0] - spans[20][0])
    _, images, video = read_images(write_file(tmp_path / BROKEN_NAME, data))
    assert get_gap_kinds(video) == [ProblemKind.DAMAGED, ProblemKind.RECOVERED]
    assert (video.gaps[0].start, video.gaps[0].end) == pytest.approx((20 / 30, 1.5), abs=0.2)
    assert np.array_equal(images[-15:], read_images(intact)[1][-15:])


def zero_audio_tables(data):
    for kind, header_size in ((b"stsz", 12), (b"stco", 8)):
        size = struct.unpack_from(">I", data, data.rindex(kind) - 4)[0]
        data = patch_box(data, kind, header_size, bytes(size - 8 - header_size), last=True)
    return data


def zero_config_head(data):
    return patch_box(data, *((b"hvcC", 1, bytes(22)) if b"hvcC" in data else (b"avcC", 0, bytes(6))))


def zero_config(data):
    kind = b"hvcC" if b"hvcC" in data else b"avcC"
    return patch_box(data, kind, 0, bytes(struct.unpack_from(">I", data, data.index(kind) - 4)[0] - 8))


@pytest.mark.parametrize("encoding", ["h264 with B-frames", "hevc"])
@pytest.mark.parametrize(
    ("corrupt", "fault"),
    [
        (lambda data: patch_box(data, b"stco", 8 + 4 * 7, 0x7000_0000), "index entry"),
        (lambda data: patch_box(data, b"stco", 8, bytes(40)), "index entry"),
        (lambda data: patch_box(data, b"stco", 8 + 4 * 9, 9000), "index entry"),
        (lambda data: patch_box(data, b"stsz", 12 + 4 * 30, 0x0100_0000), "index entry"),
        (lambda data: patch_box(data, b"elst", 8, 300), "edit list"),
        (zero_config_head, "codec header"),
        (zero_config, "codec header"),
        (zero_audio_tables, "audio or data track"),
    ],
)
def test_a_wrong_index_or_codec_header_is_corrected(tmp_path, get_recording, encoding, corrupt, fault):
    intact = get_recording(encoding, faststart=True)
    write_file(tmp_path / HEALTHY_NAME, intact.read_bytes())
    video = assert_same_frames(write_file(tmp_path / BROKEN_NAME, corrupt(intact.read_bytes())), intact)
    assert video.gaps == [] and f"recovered from a file with a wrong {fault};" in video.recovery


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: patch_box(data, b"stsz", 8, 20),
        lambda data: patch_box(data, b"stts", 12, 0),
        lambda data: data[: data.index(b"stsc")],
    ],
    ids=["outdated", "no durations", "truncated"],
)
def test_an_unusable_index_is_rebuilt_with_its_own_codec_header(tmp_path, get_recording, corrupt):
    intact = get_recording()
    video = assert_same_frames(write_file(tmp_path / "a.mp4", corrupt(intact.read_bytes())), intact)
    assert "unusable index" in video.recovery


def test_an_index_behind_an_unwritten_box_size_is_used(tmp_path, get_recording):
    data = (intact := get_recording()).read_bytes()
    path = write_file(tmp_path / "a.mp4", remove_index(data) + data[data.rindex(b"moov") - 4 :])
    assert assert_same_frames(path, intact).gaps == []


def test_a_camera_that_the_index_omits_is_reported(tmp_path, road):
    data = write_recording(tmp_path / "a.mp4", road[:30], road[200:230], audio=None).read_bytes()
    path = write_file(tmp_path / "a.mp4", b"free".join(data.rsplit(b"trak", 1)))
    assert ["does not list" in gap.reason for gap in read_images(path)[2].gaps] == [True]


@pytest.mark.parametrize("encoding", ["h264", "hevc"])
def test_any_truncation_without_an_index_gives_the_complete_frames(tmp_path, get_recording, encoding):
    intact = get_recording(encoding, "pcm_s16le")
    write_file(tmp_path / HEALTHY_NAME, intact.read_bytes())
    spans, intact_images = get_packet_spans(intact), read_images(intact)[1]
    for kept_share in np.random.default_rng(0).uniform(0.1, 1, 8):
        data = remove_index(intact.read_bytes(), kept_share)
        _, images, video = read_images(write_file(tmp_path / BROKEN_NAME, data))
        assert np.array_equal(
            images, intact_images[: sum(start + size <= len(data) for start, size in spans)]
        )
        assert get_gap_kinds(video) == [ProblemKind.RECOVERED]


def test_detect_finds_the_crash_in_a_file_without_an_index_and_cuts_a_clip(cli, tmp_path):
    intact = write_recording(tmp_path / "intact.mp4", generate_driving_frames(7, 15, crash_at=4), fps=15)
    write_recording(tmp_path / "card" / HEALTHY_NAME, generate_driving_frames(1, 15, seed=1), fps=15)
    write_file(tmp_path / "card" / BROKEN_NAME, remove_index(intact.read_bytes(), 0.98))
    result = cli("detect", tmp_path / "card", "--format=json", "--output_dir", tmp_path / "output")
    healthy, recovered = json.loads(result.stdout)["videos"]
    assert (result.returncode, healthy["status"], recovered["status"]) == (1, "ok", "partial")
    assert "recovered" in recovered["problem"] and "estimated" in recovered["problem"]
    assert [event["start"] for event in recovered["events"]] == [pytest.approx(4, abs=0.7)]
    times, _, clip = read_images(min((tmp_path / "output/clips").glob("*.mp4")))
    assert times[-1] > 4 and (clip.gaps, clip.recovery) == ([], None)
