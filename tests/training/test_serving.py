"""Exports for TensorFlow Serving, loaded as the server loads them: into a session, by tag."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import keras
import numpy as np
import pytest
import tensorflow as tf

import crash_tf
from crash_tf.core.errors import UsageError
from crash_tf.models.heads import build_averaging_head
from crash_tf.models.windowed import windowed
from crash_tf.training.export import export_model
from crash_tf.training.serving import write_batched_saved_model, write_next_version
from tests.training.manual import read_python_example
from tests.videos import generate_driving_frames, write_video

pytestmark = pytest.mark.tensorflow


def run_in_session(directory, inputs):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        graph = tf.compat.v1.saved_model.load(session, ["serve"], str(directory))
        signature = graph.signature_def["serving_default"]
        feeds = {signature.inputs[name].name: values for name, values in inputs.items()}
        return session.run({name: output.name for name, output in signature.outputs.items()}, feeds)


@contextmanager
def serve_predictions(directory):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            outputs = {name: x.tolist() for name, x in run_in_session(directory, request["inputs"]).items()}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"outputs": outputs}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1/models/crash:predict"


def test_documented_batched_call_gives_the_scores_of_detect(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    clips = generate_driving_frames(2, 10, crash_at=1.2), generate_driving_frames(1.1, 10, seed=1)
    videos = [write_video(tmp_path / f"{index}.mp4", frames, 10) for index, frames in enumerate(clips)]
    exported = crash_tf.export("bundled", output_dir=tmp_path / "serving")
    exec(read_python_example("models.md", "TensorFlow Serving"), variables := {})
    with serve_predictions(exported.saved_model) as url:
        scores = variables["score_videos"](videos, url=url)
    for video, served in zip(videos, scores, strict=True):
        np.testing.assert_allclose(served, crash_tf.detect(video).videos[0].scores, atol=1e-3)
    assert np.ptp(scores[0]) > 0.05


def test_grouped_convolutions_run_without_xla_and_other_versions_are_kept(tmp_path):
    keras.utils.set_random_seed(0)
    rgb = keras.Input((8, 8, 3), name="rgb")
    x = keras.layers.Conv2D(6, 3, 2, "same", groups=3)(rgb / 255)
    x = keras.layers.GlobalAveragePooling2D()(keras.layers.Conv2D(4, 3, groups=2)(x))
    model = windowed(keras.Model({"rgb": rgb}, {"features": x}), build_averaging_head(4))
    (tmp_path / "9").write_text("not written by export")

    directory = write_next_version(tmp_path, lambda staging: write_batched_saved_model(model, 2, staging))
    export_model(model, 2, tmp_path)
    assert directory.name == "10" and (tmp_path / "9").read_text() == "not written by export"
    for saved_model in (directory, tmp_path / "saved_model"):
        assert b"XlaMustCompile" not in (saved_model / "saved_model.pb").read_bytes()
    clips = np.random.default_rng(0).uniform(0, 255, (3, 5, 8, 8, 3))
    scores = run_in_session(directory, {"rgb": clips})["score"]
    np.testing.assert_allclose(scores[:, -1], model({"rgb": clips[:, -2:]})["score"], atol=1e-5)


def test_bundled_model_is_never_modified():
    with pytest.raises(UsageError, match="add --output_dir"):
        crash_tf.export("bundled")
