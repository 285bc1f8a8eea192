"""Real replicas and real worker processes. TensorFlow sets up its devices once, so each has a process."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest

from crash_tf.models.architectures import load_model
from tests.training.synthetic_tasks import read_logged_scalars

pytestmark = pytest.mark.tensorflow

REPLICAS = """
import functools, keras, numpy as np, tensorflow as tf
from crash_tf.models.heads import build_classifier
from crash_tf.models.losses import compute_crash_loss
from crash_tf.models.windowed import windowed
from crash_tf.streams.registry import StreamSpec
from crash_tf.training.trainer import Trainer

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
spec, rng = StreamSpec(("motion",)), np.random.default_rng(0)
motion = rng.normal(size=(8, 3, *spec.get_shape("motion"))).astype("float32")
targets = {"label": np.float32([0, 0, 0, 1, 1, 1, 0, 1]), "age": np.zeros(8, "float32")}

get_strategy = functools.cache(tf.distribute.MirroredStrategy)

def compute_update(devices, motion, scale_loss=False):
    strategy = get_strategy(devices)
    keras.utils.set_random_seed(0)
    with strategy.scope():
        frame, window = keras.Input(motion.shape[2:]), keras.Input((3, 4))
        flat = keras.layers.Flatten
        encoder = keras.Model({"motion": frame}, {"features": keras.layers.Dense(4)(flat()(frame))})
        logit = keras.layers.Dense(1)(keras.layers.LSTM(2, unroll=True)(window))
        model = windowed(encoder, build_classifier(window, logit))
        optimizer = keras.optimizers.SGD(1.0)  # Adam would hide a gradient of the wrong size.
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer) if scale_loss else optimizer
        trainer = Trainer(model, optimizer, compute_crash_loss, {})
    batches = tf.data.Dataset.from_tensor_slices(({"motion": motion}, targets)).batch(8 // len(devices))
    get_weights = lambda: [
        np.concatenate([np.ravel(strategy.experimental_local_results(w.value)[i]) for w in model.weights])
        for i in range(len(devices))
    ]
    before = get_weights()[0]
    iterator = iter(strategy.distribute_datasets_from_function(lambda _: batches))
    assert len(trainer.train_batches(iterator, 1)) == 8
    return np.array(get_weights()) - before

one, both = compute_update(("CPU:0",), motion), ("CPU:0", "CPU:1")
assert abs(one).max() > 1e-3
np.testing.assert_allclose(compute_update(both, motion), [*one, *one], atol=1e-6)
np.testing.assert_allclose(compute_update(both, motion, scale_loss=True), [*one, *one], atol=1e-6)
motion[-1] = np.nan  # The second replica alone overflows, and both must skip the step.
assert not compute_update(both, motion, scale_loss=True).any()

strategy = get_strategy(both)
with strategy.scope():
    inputs = {"motion": keras.Input((40,))}
    dropped = keras.layers.Dense(1)(keras.layers.Dropout(0.5)(inputs["motion"]))[:, 0]
    model = keras.Model(inputs, {"score": dropped, "logit": dropped})
    trainer = Trainer(model, keras.optimizers.SGD(0.0), compute_crash_loss, {})
batches = tf.data.Dataset.from_tensors(({"motion": tf.ones((1, 40))}, {"label": [1.0]})).repeat()
rows = trainer.train_batches(iter(strategy.distribute_datasets_from_function(lambda _: batches)), 3)
assert len(set(trainer.label_columns(rows)["score"])) == 6, "each replica and step needs its own dropout mask"
seed_states = strategy.experimental_local_results(model.layers[1].variables[0].value)
np.testing.assert_equal(*(state.numpy() for state in seed_states))
"""

WORKER = """
import itertools, os, sys
from crash_tf.training.tensorflow_loader import import_tensorflow
import_tensorflow()
import numpy as np
from crash_tf.cli.main import main
from crash_tf.records import windows
from crash_tf.training import fit, train

report, last_epoch = sys.argv.pop(1), int(sys.argv.pop(1))
original_index, original_fit, original_epoch = windows.StepIndex, train.fit_model, fit._train_epoch
indexed = []
windows.StepIndex = lambda *args: indexed.append([clip.name for clip in args[1]]) or original_index(*args)

epoch_counter = itertools.count()

def train_epoch(trainer, batches, *arguments):
    if report.endswith("1.npz") and next(epoch_counter) == last_epoch:
        trainer.train_batches(batches, 1)
        os._exit(9)
    return original_epoch(trainer, batches, *arguments)

def fit_and_report(model, *others):
    progress = original_fit(model, *others)
    np.savez(report, clips=indexed[0], weights=np.concatenate([w.ravel() for w in model.get_weights()]))
    return progress

fit._train_epoch, train.fit_model = train_epoch, fit_and_report
sys.addaudithook(
    lambda event, args: event == "os.rename" and "model" in str(args[1]) and print("wrote", args[1])
)
sys.exit(main())
"""


def test_two_replicas_give_the_update_of_one_and_draw_different_dropout_masks():
    result = subprocess.run([sys.executable, "-c", REPLICAS], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


def read_report(path):
    with np.load(path) as report:
        return dict(report)


def run_workers(directory, last_epoch, *arguments):
    """Runs train on two workers, the second of which dies in the epoch after `last_epoch`."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    with ExitStack() as stack:
        workers = []
        for index in range(2):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            command = [
                sys.executable,
                "-c",
                WORKER,
                directory / f"{index}.npz",
                last_epoch,
                "train",
                *arguments,
            ]
            worker = subprocess.Popen(
                list(map(str, command)),
                env={**os.environ, "TF_CONFIG": config, "no_grpc_proxy": "127.0.0.1"},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            stack.callback(worker.kill)
            workers.append(worker)
        return [(worker.communicate(timeout=600)[0], worker.returncode) for worker in workers]


def test_two_workers_share_the_records_agree_and_resume(get_records, get_trained_model, tmp_path):
    records, initial, model = get_records("rgb"), get_trained_model("frames", "rgb"), tmp_path / "model"
    arguments = [f"--records={records.folder}", f"--model={model}", f"--init_from={initial}"]
    arguments += ["--epochs=2", "--steps_per_epoch=4", "--learning_rate=3e-3"]

    killed = run_workers(tmp_path, 1, *arguments)
    assert "Epoch 1/2" in killed[0][0], killed
    assert "a worker or device was lost" in killed[0][0], killed
    assert not (model / "model.json").exists()

    (chief_output, chief_status), (other_output, other_status) = run_workers(tmp_path, 2, *arguments)
    assert (chief_status, other_status) == (0, 0), chief_output + other_output
    assert "Resuming after epoch 1" in chief_output
    assert "Epoch 1/2" not in chief_output
    assert "wrote" in chief_output
    assert other_output == ""
    assert len(read_logged_scalars(model, "validation")["loss"]) == 2

    chief, other = (read_report(tmp_path / f"{index}.npz") for index in range(2))
    assert sorted([*chief["clips"], *other["clips"]]) == [clip.name for clip in records.select("train")]
    assert len(chief["clips"]) == len(other["clips"])
    np.testing.assert_array_equal(chief["weights"], other["weights"])
    saved = np.concatenate([weight.ravel() for weight in load_model(model).get_weights()])
    np.testing.assert_array_equal(np.sort(saved), np.sort(other["weights"]))
