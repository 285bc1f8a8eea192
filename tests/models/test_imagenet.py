"""The real backbones, with their ImageNet weights."""

import functools
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from crash_tf.models import encoders
from crash_tf.models.architectures import build_model, load_model
from crash_tf.models.backbones import load_backbone
from crash_tf.models.options import BACKBONES, ModelOptions
from crash_tf.models.windowed import build_feature_extractor
from crash_tf.streams.registry import StreamSpec
from crash_tf.training.export import export_model

pytestmark = pytest.mark.tensorflow

SPEC = StreamSpec(("rgb",))


def download_backbone(name):
    """The directory of a backbone's files."""
    repository = BACKBONES[name].removeprefix("hf://")
    try:
        files = [huggingface_hub.hf_hub_download(repository, f) for f in ("config.json", "model.safetensors")]
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        pytest.skip(f"needs to download {repository}: {error}")
    return Path(files[0]).parent


@functools.cache
def load_cached_backbone(name, pyramid=False):
    download_backbone(name)
    return load_backbone(name, pyramid)


@pytest.fixture
def cached_backbones(monkeypatch):
    monkeypatch.setattr(encoders, "load_backbone", load_cached_backbone)


def assert_matches_timm(name, backbone, reference):
    stored = np.load(reference / "backbones" / "backbone_features.npz")
    extractor = build_feature_extractor(build_model(SPEC, ModelOptions("frames", backbone)))
    expected = stored[BACKBONES[name].removeprefix("hf://timm/")].ravel()
    np.testing.assert_allclose(extractor({"rgb": stored["image"][None]})[0], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", BACKBONES)
def test_features_match_timms(name, reference, cached_backbones, capsys):
    assert_matches_timm(name, name, reference)
    assert not capsys.readouterr().out


def test_a_local_directory_gives_the_same_features(reference):
    assert_matches_timm("resnet18", str(download_backbone("resnet18")), reference)


@pytest.mark.parametrize(
    ("architecture", "backbone", "parameters"),
    [
        ("frames", "resnet50", 23_563_201),
        ("frames", "efficientnet_b0", 4_050_845),
        ("frames", "efficientnet_b4", 17_675_609),
        ("lstm", "resnet50", 25_962_689),
        ("four_channel", "resnet50", 25_965_825),
        ("two_stream", "resnet50", 26_618_641),
        ("auxiliary_depth", "resnet50", 30_158_050),
    ],
)
def test_parameter_counts(architecture, backbone, parameters, cached_backbones):
    assert build_model(SPEC, ModelOptions(architecture, backbone)).count_params() == parameters


def test_efficientnets_own_layers_are_saved_loaded_and_exported(cached_backbones, tmp_path):
    model = build_model(StreamSpec(("rgb",), image_size=(64, 64)), ModelOptions("frames", "efficientnet_b0"))
    model.save(tmp_path / "model.keras")
    loaded, rgb = load_model(tmp_path), np.random.default_rng(0).uniform(0, 255, (1, 1, 64, 64, 3))
    np.testing.assert_array_equal(*(each({"rgb": rgb})["logit"] for each in (model, loaded)))
    export_model(loaded, 5, tmp_path)
    for file in (tmp_path / "model.tflite", *tmp_path.glob("saved_model/variables/*.data-*")):
        assert file.stat().st_size == pytest.approx(4 * model.count_params(), rel=0.1)
