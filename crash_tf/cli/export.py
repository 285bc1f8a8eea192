"""usage: crash-tf export --model DIR [--window N --records DIR]
       crash-tf export --model DIR|bundled --output_dir DIR

Writes DIR/saved_model and DIR/model.tflite, and checks that both give the Keras model's scores.
train ends by doing this. With --output_dir, it writes a SavedModel for TensorFlow Serving instead.
"""

from absl import flags

from crash_tf.api.export import export
from crash_tf.core.errors import UsageError

MODEL = flags.DEFINE_string("model", None, "A trained model's directory, or 'bundled'.")
OUTPUT_DIR = flags.DEFINE_string(
    "output_dir", None, "A base path for TensorFlow Serving, in which the next version number is written."
)
WINDOW = flags.DEFINE_integer("window", None, "For a frames model: the new number of frames to average.")
RECORDS = flags.DEFINE_string(
    "records", None, "Choose the thresholds again on these records' validation clips. A new window needs it."
)


def run(arguments: list[str]) -> None:
    if arguments:
        raise UsageError(f"export takes only flags, not {arguments[0]!r}")
    if not MODEL.value:
        raise UsageError("--model DIR is required")
    exported = export(MODEL.value, output_dir=OUTPUT_DIR.value, window=WINDOW.value, records=RECORDS.value)
    written = (
        exported.saved_model if OUTPUT_DIR.value else f"{exported.saved_model} and {exported.litert_file}"
    )
    print(f"Wrote {written}, and checked the scores against the Keras model's.")
