import json
import re

import numpy as np
import pytest

from crash_tf.core.errors import CrashTfError
from crash_tf.datasets.clip import Crash
from crash_tf.records.manifest import MANIFEST_FILE, read_manifest
from crash_tf.records.shards import read_steps
from crash_tf.records.tfrecord import read_example
from crash_tf.records.vectors import store_vectors
from crash_tf.streams.registry import STREAMS, StreamSpec
from tests.synthetic_records import SyntheticClip, write_records

SPEC = StreamSpec(("rgb", "motion"), image_size=(16, 16))
ORANGE = np.full((16, 16, 3), (250, 120, 10), np.uint8)


def create_records(directory, offset=0.0):
    steps = [{"rgb": ORANGE, "motion": np.full(SPEC.get_shape("motion"), step + offset)} for step in range(3)]
    return write_records(
        directory, SPEC, [SyntheticClip(name, steps, (Crash(0.1, 0.2),)) for name in ("a.mp4", "b.mp4")]
    )


@pytest.fixture
def records(tmp_path):
    return create_records(tmp_path / "records")


@pytest.mark.tensorflow
def test_tensorflow_reads_the_records(records):
    import tensorflow as tf

    features = {name: tf.io.FixedLenFeature([], tf.float32) for name in ("step", "label", "age")}
    features |= {name: tf.io.FixedLenFeature([], tf.string) for name in SPEC.streams}
    stored = tf.data.TFRecordDataset(str(records.folder / records.clips[0].file))
    examples = tf.io.parse_example(list(stored), features)
    assert examples["step"].numpy().tolist() == [0, 1, 2]
    assert examples["label"].numpy().tolist() == [0, 1, 0]
    assert examples["age"].numpy() == pytest.approx([-1, 0, 0.1])
    assert (tf.io.decode_raw(examples["motion"][2], tf.float32).numpy() == 2).all()
    assert np.allclose(tf.io.decode_jpeg(examples["rgb"][0]), ORANGE, atol=4)


@pytest.mark.tensorflow
def test_what_tensorflow_writes_is_read(tmp_path):
    import tensorflow as tf

    example = tf.train.Example()
    example.features.feature["age"].float_list.value.append(1.5)
    example.features.feature["rgb"].bytes_list.value.append(b"\0" * 300)
    with tf.io.TFRecordWriter(str(tmp_path / "file")) as writer:
        writer.write(example.SerializeToString())
    with (tmp_path / "file").open("rb") as file:
        assert read_example(file) == {"age": 1.5, "rgb": b"\0" * 300}


def test_steps_round_trip(records):
    steps = list(read_steps(records.folder, records.clips[1], SPEC.streams))
    assert [(step.time, step.label) for step in steps] == [(0.0, False), (0.1, True), (0.2, False)]
    assert np.array_equal(steps[2].inputs["motion"], np.full(SPEC.get_shape("motion"), 2))
    assert np.allclose(steps[0].inputs["rgb"], ORANGE, atol=3)


def test_depth_is_compact_and_does_not_band():
    rows, columns = np.mgrid[0:1:224j, 0:1:224j]
    far_road = (0.02 + 0.08 * rows + 0.01 * np.sin(9 * columns))[..., None].astype(np.float32)
    data = STREAMS["depth"].encode(far_road)
    decoded = STREAMS["depth"].decode(data, (224, 224, 1))
    assert decoded.dtype == np.float32 and np.abs(decoded - far_road).max() < 1 / 8000
    assert (np.diff(decoded, axis=0) > 0).all()
    assert len(data) < far_road.nbytes / 10


def test_any_changed_byte_is_named_with_its_file_clip_and_record(records):
    clip = records.clips[1]
    path = records.folder / clip.file
    intact = path.read_bytes()
    record_size = len(intact) // 3
    for offset_in_file in [*range(14), *range(14, len(intact), 37), len(intact) - 1]:
        damaged = bytearray(intact)
        damaged[offset_in_file] ^= 0x40
        path.write_bytes(damaged)
        expected = (
            f"{path}, the records of b.mp4, is damaged at record {offset_in_file // record_size + 1} of 3"
        )
        with pytest.raises(CrashTfError, match=re.escape(expected)):
            list(read_steps(records.folder, clip, ["motion"]))


@pytest.mark.tensorflow
@pytest.mark.parametrize("kept", [None, 0, 2 / 3, 0.9])
def test_a_missing_or_truncated_file_is_named_before_any_window_is_read(records, kept):
    from crash_tf.records.windows import windows

    path = records.folder / records.clips[1].file
    if kept is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[: round(kept * records.clips[1].size)])
    with pytest.raises(CrashTfError, match=rf"{path.name}, the records of b\.mp4, is (missing|damaged)"):
        windows(records.folder, records.clips, ["rgb"], 2, 2, training=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored.update(format_version=99), "format version 99"),
        (lambda stored: stored["shapes"].update(motion=[12345]), "another version"),
        (lambda stored: stored.pop("clips"), "is damaged"),
        (lambda stored: stored["clips"][0].update(steps="many"), "is damaged"),
        (lambda stored: stored["clips"][0].update(split="tset"), "is damaged"),
        (lambda stored: stored["clips"][0].update(file="../other"), "outside the records directory"),
    ],
)
def test_an_invalid_manifest_is_named(records, change, message):
    path = records.folder / MANIFEST_FILE
    stored = json.loads(path.read_text())
    change(stored)
    path.write_text(json.dumps(stored))
    with pytest.raises(CrashTfError, match=f"{MANIFEST_FILE}.*{message}"):
        read_manifest(records.folder)


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff\xfe", b'{"format_version": 1, "sp'])
def test_an_unparsable_manifest_is_named(tmp_path, content):
    (tmp_path / MANIFEST_FILE).write_bytes(content)
    with pytest.raises(CrashTfError, match=f"{MANIFEST_FILE} is damaged"):
        read_manifest(tmp_path)


def test_a_missing_stream_says_what_to_run(records):
    with pytest.raises(CrashTfError, match=r"no depth stream.*crash-tf prepare .* --depth_model DIR"):
        records.require_streams(["rgb", "depth"])


def test_vectors_are_computed_once_and_again_when_the_records_or_the_file_change(records, tmp_path):
    computed = []

    def store_cached(records):
        def compute(clip):
            computed.append(clip.name)
            return (
                step.inputs["motion"].reshape(1, -1) for step in read_steps(records.folder, clip, ["motion"])
            )

        computed.clear()
        vectors = store_vectors(tmp_path / "cache", records.clips, compute)
        return vectors.table[vectors.first_rows[records.clips[1].file] :, 0].tolist(), len(computed)

    assert store_cached(records) == ([0, 1, 2], 2)
    assert store_cached(records) == ([0, 1, 2], 0)
    others = create_records(tmp_path / "others", offset=0.5)
    assert store_cached(others) == ([0.5, 1.5, 2.5], 2)
    (tmp_path / "cache").write_bytes((tmp_path / "cache").read_bytes()[:-4])
    assert store_cached(others) == ([0.5, 1.5, 2.5], 2)


def test_vectors_never_replace_another_file(records, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(CrashTfError, match="not a cache"):
        store_vectors(tmp_path / "notes", records.clips, lambda clip: [np.ones((3, 2))])
    assert (tmp_path / "notes").read_text() == "mine"
