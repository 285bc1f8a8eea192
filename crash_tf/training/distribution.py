"""The devices and machines that a training runs on."""

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.litert import suppress_stderr


class Cluster:
    """Every worker runs the same program. The first is the chief, and only it writes."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.strategy = strategy
        self.worker_count = strategy.num_replicas_in_sync // len(strategy.extended.worker_devices)
        self.worker_index = 0
        if self.worker_count > 1:
            resolver = strategy.cluster_resolver
            follows_chief = resolver.task_type == "worker" and "chief" in resolver.cluster_spec().jobs
            self.worker_index = resolver.task_id + follows_chief
        self.is_chief = self.worker_index == 0

    def gather_rows(self, rows: np.ndarray) -> np.ndarray:
        """Concatenates all workers' rows in order. Blocks until every worker has called it."""
        if self.worker_count == 1:
            return rows
        device_count = len(self.strategy.extended.worker_devices)
        values = self.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(rows[:0] if context.replica_id_in_sync_group % device_count else rows)
        )
        return self.strategy.gather(values, axis=0).numpy()

    def wait_for_workers(self) -> None:
        self.gather_rows(np.zeros(1))

    def log_message(self, message: str) -> None:
        if self.is_chief:
            print(message, file=sys.stderr, flush=True)

    def log_devices(self) -> None:
        devices = [device.rpartition("device:")[2] for device in self.strategy.extended.worker_devices]
        workers = f", on each of {self.worker_count} workers" if self.worker_count > 1 else ""
        self.log_message(f"Devices: {', '.join(devices)}{workers}")
        if not tf.config.list_physical_devices("GPU") and _has_nvidia_gpu():
            remedy = (
                "On Windows it supports GPUs only in WSL2: there, install"
                if sys.platform == "win32"
                else "Update the NVIDIA driver and install"
            )
            self.log_message(
                "This machine has an NVIDIA GPU that TensorFlow cannot use, so training runs on the CPU. "
                f'{remedy} the gpu extra: pip install ".[gpu]" in the crash-tf directory'
            )


def _has_nvidia_gpu() -> bool:
    """Whether the driver lists a GPU that CUDA_VISIBLE_DEVICES does not hide."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (program := shutil.which("nvidia-smi")):
        return False
    return subprocess.run([program, "-L"], capture_output=True).returncode == 0


@functools.cache
def join_cluster() -> Cluster:
    """Uses TF_CONFIG's workers, else every visible GPU, else the CPU. Call it before any TensorFlow op."""
    with suppress_stderr():
        if os.environ.get("TF_CONFIG"):
            try:
                return Cluster(tf.distribute.MultiWorkerMirroredStrategy())
            except (AttributeError, TypeError, ValueError, tf.errors.OpError) as error:
                raise UsageError(f"cannot join the workers that TF_CONFIG describes: {error}") from error
        return Cluster(tf.distribute.MirroredStrategy())


@contextmanager
def translate_cluster_errors() -> Iterator[None]:
    """Raises CrashTfError for the failures of devices and of other workers."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise CrashTfError(
            f"out of memory or disk space ({_get_cause(error)}). Lower --batch_size, --window or "
            "--image_size, or free some space"
        ) from error
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        raise CrashTfError(
            f"a worker or device was lost ({_get_cause(error)}). Repeat the command on every worker to resume"
        ) from error


def _get_cause(error: tf.errors.OpError) -> str:
    """Skips the indented Python stack of the failed node, with which a graph's error message begins."""
    lines = error.message.splitlines()
    return next((line for line in lines if line and not line.startswith((" ", "Graph", "Detected"))), "")
