"""Imports TensorFlow without its start-up messages."""

import logging
import os

from crash_tf.core.litert import suppress_stderr


def import_tensorflow() -> None:
    """Call it before importing a module that needs TensorFlow or Keras."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with suppress_stderr():
        import tensorflow as tf

        tf.config.list_physical_devices()
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
