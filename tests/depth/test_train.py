import json
import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from crash_tf.datasets.clip import Clip, Crash
from crash_tf.streams.depth import DepthModel
from depth.training.batches import FrameSequences, sample_crops, sample_triplets
from depth.training.frames import load_sequences
from tests.conftest import ROOT
from tests.corridor import SIZE, render_corridor
from tests.videos import write_video

TWO_DEVICES = """
import runpy, tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_visible_devices([], "GPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
runpy.run_module("depth.train", run_name="__main__")
"""


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    """10 fps: six frames in motion, one second at rest, and five more in motion."""
    positions = [*range(6), *[5] * 10, *range(6, 11)]
    frames = [render_corridor((0, 0, 0.5 * z), Rotation.from_rotvec((0, 0.02 * z, 0)))[0] for z in positions]
    return write_video(
        tmp_path_factory.mktemp("drive") / "drive.mp4", np.uint8(255 * np.array(frames)), fps=10
    )


def test_frames_at_rest_and_after_a_crash_are_skipped(drive, tmp_path):
    clips = [
        Clip("whole", drive, "a"),
        Clip("missing", tmp_path / "missing.mp4", "b"),
        Clip("crash", drive, "c", (Crash(0.85, 2),)),
    ]
    sequences, cameras, excluded = load_sequences(clips, (32, 64), max_frames_per_clip=100)
    assert np.bincount(sequences.sequence_indices).tolist() == [0, 6, 6, 4]
    assert sequences.camera_indices.tolist() == [0] * 12 + [1] * 4
    assert (cameras, [clip.name for clip in excluded]) == ([("a", SIZE), ("c", SIZE)], ["missing"])
    assert len(load_sequences(clips[:1], (32, 64), max_frames_per_clip=4)[0].frames) == 4


def test_triplets_stay_in_one_sequence_and_crops_stay_in_the_frame():
    sequence_indices = np.repeat([0, 1, 2], [5, 2, 3])
    sequences = FrameSequences(np.arange(10), sequence_indices, sequence_indices // 2, [16 / 9, 4])
    rng = np.random.default_rng(0)
    triplets = next(sample_triplets(sequences, 500, rng))
    assert {*map(tuple, triplets)} == {(0, 1, 2), (1, 2, 3), (2, 3, 4), (0, 2, 4), (7, 8, 9)}
    crops = sample_crops(np.repeat(sequences.aspect_ratios, 250), rng)
    assert (np.abs(crops[:, :2]) + np.abs(crops[:, 2:]) <= 1 + 1e-6).all()


@pytest.mark.parametrize(
    ("flag", "exit_status", "message"),
    [("--image_size=100x352", 2, "multiple of 16"), ("--epochs=1", 1, "that depth.train did not write")],
)
def test_invalid_arguments_change_nothing(run_depth_command, drive, tmp_path, flag, exit_status, message):
    (tmp_path / "clips.csv").write_text(f"path\n{drive}\n")
    result = run_depth_command("train", f"--dataset=csv={tmp_path / 'clips.csv'}", "--output", tmp_path, flag)
    assert result.returncode == exit_status and message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["clips.csv"]


@pytest.mark.tensorflow
def test_a_killed_run_on_two_devices_resumes_and_writes_a_depth_model(run_depth_command, drive, tmp_path):
    import keras_hub
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    backbone = keras_hub.models.ResNetBackbone([4], [3], [64, 4, 4], [1] * 3, [1, 2, 2], "basic_block_vd")
    backbone.save_to_preset(str(tmp_path / "backbone"))
    (tmp_path / "clips.csv").write_text(f"path,group\n{drive},corridor\n")
    output = tmp_path / "run"
    arguments = [f"--dataset=csv={tmp_path / 'clips.csv'}", f"--output={output}", "--image_size=32x64"]
    arguments += [f"--backbone={tmp_path / 'backbone'}", "--batch_size=2", "--steps_per_epoch=2"]

    command = [sys.executable, "-c", TWO_DEVICES, *arguments, "--epochs=10000"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline() for _ in range(2)]
        process.kill()
    assert "Devices: 2. Completed epochs: 0." in lines[0] and lines[1].startswith("Epoch 1 of")
    assert not (output / "depth.json").exists()

    assert "different --batch_size" in run_depth_command("train", *arguments, "--batch_size=4").stderr
    result = run_depth_command("train", *arguments, "--epochs=3")
    assert result.returncode == 0, result.stderr
    assert "Completed epochs: 1." in result.stdout and "Epoch 1 of" not in result.stdout

    inverse_depth = DepthModel(output).estimate_inverse_depth(np.uint8(255 * render_corridor()[0]), SIZE)
    assert inverse_depth[-1].mean() > inverse_depth[SIZE[0] // 2].mean() > 0
    (camera,) = json.loads((output / "intrinsics.json").read_text())
    assert (camera["group"], camera["height"], camera["width"]) == ("corridor", *SIZE)
    assert 0 < abs(camera["focal_length"] - 1.4 * SIZE[1] / 2) - 1e-3 < 5
    events = EventAccumulator(str(output / "logs/train")).Reload()
    assert {1, 2} <= {event.step for event in events.Tensors("epoch_loss")}
