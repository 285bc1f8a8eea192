import tracemalloc
from collections import Counter

import numpy as np
import pytest

from crash_tf.core.errors import CrashTfError
from crash_tf.datasets.clip import Crash
from crash_tf.records.shards import read_step_batches
from crash_tf.records.vectors import store_vectors
from crash_tf.records.windows import windows
from crash_tf.streams.registry import StreamSpec
from tests.synthetic_records import SyntheticClip, write_records
from tests.videos import generate_driving_frames, generate_numbered_frames, read_number

pytestmark = pytest.mark.tensorflow

SPEC = StreamSpec(("rgb", "depth", "motion"), image_size=(24, 32))
LENGTHS = (30, 1, 70, 12, 40, 25)
CRASHES = {0: (Crash(1.0, 1.5),), 2: (Crash(0.0, 0.3), Crash(6.5, 7.0)), 4: (Crash(2.0, 2.7),)}
POSITIVE = {*range(10, 15), *range(200, 203), *range(265, 270), *range(420, 427)}
STEPS = [100 * clip + step for clip, length in enumerate(LENGTHS) for step in range(length)]
"""Every stream of a step shows its number: a hundred times its clip's, plus its index in the clip."""


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    def step(number):
        return {
            "rgb": generate_numbered_frames(1, SPEC.image_size, number)[0],
            "depth": np.full(SPEC.get_shape("depth"), number / 1000),
            "motion": np.full(SPEC.get_shape("motion"), number),
        }

    clips = [
        SyntheticClip(
            f"clip{clip}", [step(100 * clip + index) for index in range(length)], CRASHES.get(clip, ())
        )
        for clip, length in enumerate(LENGTHS)
    ]
    return write_records(tmp_path_factory.mktemp("records"), SPEC, clips)


def read_batches(records, streams=("motion",), window=1, batch_size=16, count=-1, **options):
    dataset = windows(records.folder, records.clips, streams, window, batch_size, **options)
    return list(dataset.take(count).as_numpy_iterator())


def get_last_steps(results):
    return [int(window[-1].flat[0]) for inputs, _ in results for window in inputs["motion"]]


def get_expected_window(step, length):
    return [max(number, step - step % 100) for number in range(step - length + 1, step + 1)]


@pytest.mark.parametrize("length", [1, 4, 60])
def test_one_pass_ends_a_window_at_every_step_and_never_crosses_clips(records, length):
    results = read_batches(records, SPEC.streams, length)
    rgb, depth, motion = (np.concatenate([inputs[name] for inputs, _ in results]) for name in SPEC.streams)
    expected = [get_expected_window(step, length) for step in STEPS]
    assert motion.reshape(len(STEPS), length, -1)[..., 0].tolist() == expected
    assert np.rint(1000 * depth[:, :, 0, 0, 0]).tolist() == expected
    assert [[read_number(frame) for frame in window] for window in rgb] == expected


def test_targets_are_the_last_steps(records):
    results = read_batches(records, window=4)
    labels, ages = (
        dict(zip(STEPS, np.concatenate([t[name] for _, t in results]), strict=True))
        for name in ("label", "age")
    )
    assert {step for step, label in labels.items() if label} == POSITIVE
    known = {9: -1, 10: 0, 29: 1.9, 200: 0, 264: 6.4, 266: 0.1, 311: -1}
    assert {step: ages[step] for step in known} == pytest.approx(known)


@pytest.mark.parametrize("streams", [["rgb"], ["motion"]])
def test_the_number_of_batches_is_known(records, streams):
    assert len(windows(records.folder, records.clips, streams, 2, 50)) == 4


@pytest.mark.parametrize(("batch_size", "fraction"), [(16, 0.5), (1, 0.5), (7, 0.25), (20, 0.1)])
def test_training_batches_have_the_requested_positive_fraction(records, batch_size, fraction):
    results = read_batches(records, batch_size=batch_size, count=40, training=True, balance=fraction)
    assert all(abs(targets["label"].sum() - fraction * batch_size) <= 1 for _, targets in results)
    labels = np.concatenate([targets["label"] for _, targets in results])
    assert labels.mean() == pytest.approx(fraction)
    assert labels.tolist() == [step in POSITIVE for step in get_last_steps(results)]


def test_alarm_seconds_balances_the_steps_just_after_an_impact_whatever_their_label(records):
    alarm_steps = {*range(10, 16), *range(200, 206), *range(265, 270), *range(420, 426)}
    for batch in (
        results := read_batches(records, batch_size=256, count=8, training=True, alarm_seconds=0.55)
    ):
        assert sum(step in alarm_steps for step in get_last_steps([batch])) == 128
    assert alarm_steps <= set(get_last_steps(results))
    labels = np.concatenate([targets["label"] for _, targets in results])
    assert labels.tolist() == [step in POSITIVE for step in get_last_steps(results)]

    with pytest.raises(CrashTfError, match="needs steps within 7 s of an impact, and others"):
        windows(records.folder, [records.clips[2]], ["motion"], 1, 4, training=True, alarm_seconds=7)


def test_unbalanced_training_samples_steps_uniformly_and_mixes_clips(records):
    sampled = get_last_steps(read_batches(records, batch_size=356, count=100, training=True, balance=None))
    counts = Counter(sampled)
    assert sorted(counts) == STEPS
    assert min(counts.values()) > 140 and max(counts.values()) < 260
    expected_fraction = sum((length / len(STEPS)) ** 2 for length in LENGTHS)
    assert np.mean(np.diff(np.array(sampled) // 100) == 0) == pytest.approx(expected_fraction, abs=0.02)


def test_both_halves_of_a_batch_get_both_classes(records):
    first_halves = [t["label"][:8] for _, t in read_batches(records, count=100, training=True)]
    assert np.mean(first_halves) == pytest.approx(0.5, abs=0.08)


def test_training_repeats_with_the_seed_and_resumes(records):
    def run(**options):
        return np.stack(
            [
                x["rgb"]
                for x, _ in read_batches(records, ["rgb"], 2, 4, training=True, augment=True, **options)
            ]
        )

    uninterrupted = run(seed=1, count=6)
    assert np.array_equal(run(seed=1, count=2, start=4), uninterrupted[4:])
    assert not np.array_equal(run(seed=2, count=6), uninterrupted)


@pytest.mark.parametrize("training", [False, True])
def test_workers_read_different_clips_and_together_all(records, training):
    options = {"training": training, "count": 12, "batch_size": 256}
    partitions = [
        set(get_last_steps(read_batches(records, shard=(worker, 3), **options))) for worker in range(3)
    ]
    assert sorted(step for partition in partitions for step in partition) == STEPS
    assert sorted(clip for partition in partitions for clip in {step // 100 for step in partition}) == list(
        range(6)
    )
    assert all(partition & POSITIVE for partition in partitions)


def test_training_without_both_classes_is_refused(records):
    with pytest.raises(CrashTfError, match=r"train split .* only one class: no step is in a crash"):
        windows(records.folder, [records.clips[3]], ["motion"], 1, 4, training=True)
    with pytest.raises(CrashTfError, match="too few clips to give 4 workers both classes"):
        windows(records.folder, records.clips, ["motion"], 1, 4, training=True, shard=(0, 4))


def test_images_are_resized_on_request(records):
    ((inputs, _),) = read_batches(records, ["rgb", "depth"], 2, 20, count=1, image_size=(48, 40))
    assert inputs["depth"].shape == (20, 2, 48, 40, 1)
    assert [read_number(window[-1]) for window in inputs["rgb"]] == list(range(20))


def test_derived_vectors_are_windowed_beside_stored_streams(records, tmp_path):
    def compute(clip):
        for batch in read_step_batches(records.folder, clip, ["rgb"], 8):
            yield np.array([[read_number(frame), -1] for frame in batch["rgb"]])

    derived = {"features": store_vectors(tmp_path / "numbers", records.clips, compute)}
    some = [records.clips[4], records.clips[0]]
    dataset = windows(records.folder, some, ["features", "motion"], 5, 64, training=True, derived=derived)
    inputs, _ = next(dataset.as_numpy_iterator())
    assert inputs["features"].shape == (64, 5, 2)
    assert inputs["features"][..., 0].tolist() == [
        get_expected_window(s, 5) for s in get_last_steps([(inputs, _)])
    ]


def test_augmentation_is_one_change_for_all_frames_and_streams_of_a_window(tmp_path):
    spec = StreamSpec(SPEC.streams, image_size=(64, 64))
    square = np.zeros((64, 64, 1))
    square[14:30, 8:24] = 1
    step = {
        "rgb": (80 + 90 * square).repeat(3, axis=2).astype(np.uint8),
        "depth": 0.2 + 0.6 * square,
        "motion": np.ones(spec.get_shape("motion")),
    }
    records = write_records(tmp_path, spec, [SyntheticClip("still", [step] * 40)])
    ((inputs, _),) = read_batches(records, spec.streams, 3, 40, augment=True)
    assert all((inputs[name] == inputs[name][:, :1]).all() for name in spec.streams)
    assert (inputs["motion"] == 1).all()

    rgb, depth = inputs["rgb"][:, 0, ..., 0].astype(float), inputs["depth"][:, 0, ..., 0]
    assert np.allclose(depth.min((1, 2)), 0.2, atol=1e-3) and np.allclose(depth.max((1, 2)), 0.8, atol=1e-3)
    assert all(np.corrcoef(a.flat, b.flat)[0, 1] > 0.99 for a, b in zip(rgb, depth, strict=True))
    rows, columns = np.array([np.argwhere(image > 0.5).mean(axis=0) for image in depth]).T
    assert 10 < (columns > 32).sum() < 30
    assert rows.std() > 1
    background = np.median(rgb, (1, 2))
    assert background.std() > 10 and (rgb.max((1, 2)) - background).std() > 5


def test_memory_does_not_grow_with_the_length_of_a_clip(tmp_path):
    spec = StreamSpec(("rgb", "motion"), image_size=(32, 32))
    step = {
        "rgb": generate_driving_frames(0.1, 10, spec.image_size)[0],
        "motion": np.ones(spec.get_shape("motion")),
    }

    def measure_peak_memory(length):
        records = write_records(
            tmp_path / str(length), spec, [SyntheticClip("c", [step] * length, (Crash(1, 2),))]
        )
        tracemalloc.start()
        read_batches(records, spec.streams, 4, 4, count=2, training=True)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    measure_peak_memory(40)
    assert measure_peak_memory(8000) < measure_peak_memory(50) + 1_000_000
