import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import crash_tf
from crash_tf.datasets.registry import read_datasets
from crash_tf.datasets.splits import assign_splits
from crash_tf.evaluation.output_directory import UNMARKED_PLOT_SIZE
from crash_tf.scoring.model_directory import read_model_info, write_model_info
from crash_tf.video.fingerprint import compute_fingerprint
from tests.tiny_models import write_brightness_model
from tests.videos import generate_panning_frames, write_video

pytestmark = pytest.mark.tensorflow

# Each video pans over a dark texture, except for a bright half second, which the model scores as a crash.
CLIPS = {
    "hit": (3.0, "3.0,3.5,ego"),
    "late": (3.4, "3.0,3.5,ego"),
    "missed": (None, "2.5,3.0,other"),
    "alarm": (1.0, ",,"),
    "negative": (None, ",,"),
    "negative2": (None, ",,"),
}


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    directory = tmp_path_factory.mktemp("labelled")
    for index, (name, (flash, _)) in enumerate(CLIPS.items()):
        levels = np.full(40, 20, np.uint8)
        if flash:
            levels[round(flash * 10) :][:5] = 170
        write_video(directory / f"{name}.mp4", generate_panning_frames(levels, index), 10)
    rows = "".join(f"{name}.mp4,{label},{name}\n" for name, (_, label) in CLIPS.items())
    (directory / "clips.csv").write_text("path,start,end,involves,group\n" + rows)
    return directory / "clips.csv"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Makes a copy of the model, with these changes to its model.json."""
    original = write_brightness_model(tmp_path_factory.mktemp("model"))

    def copy_model(**changes):
        directory = shutil.copytree(original, tmp_path_factory.mktemp("model"), dirs_exist_ok=True)
        write_model_info(directory, replace(read_model_info(original), **changes))
        return directory

    return copy_model


@pytest.fixture
def evaluate(cli, labels):
    def run(*arguments, labels=labels, **environment):
        env = {**os.environ, "CRASH_TF_THREADS": "1", **environment}
        return cli("evaluate", f"--dataset=csv={labels}", *arguments, env=env)

    return run


def parse_report(result, status=0):
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def test_videos_are_measured_without_tensorflow(evaluate, model, tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise ModuleNotFoundError(name='tensorflow')")
    result = evaluate("--model", model(), "--output_dir", tmp_path / "out", PYTHONPATH=str(tmp_path))
    assert result.returncode == 0, result.stderr
    for expected in (
        "2 of 2, 100%",
        "0 of 1, 0%",
        'always answering "no crash": 93.8%',
        "missed.mp4 at 2.5 s",
    ):
        assert expected in result.stdout
    report = json.loads((tmp_path / "out/evaluation.json").read_text())
    assert report["onset_error"]["value"] == pytest.approx(0.2) and not report["seen"]
    assert [(it["clip"], it["start"]) for it in report["false_alarm_events"]] == [("alarm.mp4", 1.0)]
    assert report["false_alarms"]["quiet_minutes"] == pytest.approx(16 / 60)
    assert len(list((tmp_path / "out").glob("*.png"))) == 4


def test_control_characters_in_labels_are_escaped(evaluate, model, labels, tmp_path):
    rows = f"{labels.parent}/hit.mp4,3,3.5,\x1b[2Jfleet\n{labels.parent}/negative2.mp4,,,mine\n"
    (tmp_path / "clips.csv").write_text("path,start,end,dataset\n" + rows)
    output = evaluate("--model", model(), labels=tmp_path / "clips.csv").stdout
    assert r"\x1b[2Jfleet" in output and "\x1b" not in output


def test_fold_models_pool_their_held_out_clips_at_their_own_thresholds(evaluate, model, labels):
    high_thresholds = {"sensitive": 0.5, "default": 0.5, "strict": 1.0}
    first = model(seen_groups=("hit", "negative", "negative2"), thresholds=high_thresholds)
    second = model(
        seen_groups=("late", "missed", "alarm"),
        seen_videos=(compute_fingerprint(labels.parent / "negative2.mp4"),),
    )
    report = parse_report(evaluate("--model", first, "--model", second, "--setting=strict", "--format=json"))
    assert report["models"] == {str(first): 3, str(second): 2}
    assert [it["clip"] for it in report["seen_left_out"]] == ["negative2.mp4"]
    assert [it["clip"] for it in report["misses"]] == ["late.mp4", "missed.mp4"]
    assert (report["thresholds"], report["false_alarms"]["count"]) == ([0.7, 1.0], 0)


def test_training_footage_is_never_a_test(evaluate, model):
    directory = model(seen_groups=tuple(CLIPS))
    refused = evaluate("--model", directory)
    assert (refused.returncode, refused.stdout) == (1, "") and "nothing is left to test on" in refused.stderr
    requested = evaluate("--model", directory, "--split=train", "--threshold=0.25")
    assert requested.returncode == 0 and "NOT A TEST" in requested.stdout and "0.25" in requested.stdout


def test_unread_clips_are_named_and_the_rest_are_measured(evaluate, model, labels, tmp_path):
    (tmp_path / "empty.mp4").touch()
    rows = f"empty.mp4,,\n{labels.parent}/hit.mp4,3,3.5\n{labels.parent}/late.mp4,3,9\n"
    (tmp_path / "clips.csv").write_text("path,start,end\n" + rows)
    result = evaluate("--model", model(), "--format=json", labels=tmp_path / "clips.csv")
    report = parse_report(result, status=1)
    late, empty = (it["reason"] for it in report["unread"])
    assert "row 4: the crash ends at 9.00 s" in late and "row 2" in empty and "empty.mp4" in result.stderr
    assert (report["clips"], report["recall"]["all"]["found"]) == (1, 1)


def test_records_and_videos_give_the_same_test_split(cli, evaluate, model, labels, tmp_path):
    flags = ["--records", tmp_path / "records"]
    prepared = cli("prepare", f"--dataset=csv={labels}", *flags, "--streams=rgb", "--image_size=32x32")
    assert prepared.returncode == 0, prepared.stderr
    splits = assign_splits(read_datasets([f"csv={labels}"])[0], 0)
    directory = model(
        seen_groups=tuple(name.removesuffix(".mp4") for name in splits if splits[name] != "test")
    )
    result = cli("evaluate", *flags, "--model", directory, "--format=json")
    stored, direct = (
        parse_report(result),
        parse_report(evaluate("--model", directory, "--split=test", "--format=json")),
    )
    assert (stored["clips"], stored["seen_left_out"], result.stderr) == (2, [], "")
    for key in ("recall", "false_alarms", "onset_error", "balanced"):
        assert stored[key] == direct[key]


@pytest.mark.parametrize(
    "arguments", [[], ["--dataset=csv=x", "--records=y"], ["--records=y", "--threshold=2"]]
)
def test_invalid_arguments_exit_with_status_2(cli, arguments):
    assert cli("evaluate", *arguments).returncode == 2


def test_the_bundled_models_own_footage_is_not_a_test(cli, footage):
    result = cli("evaluate", f"--dataset=csv={footage / 'clips.csv'}")
    assert (result.returncode, result.stdout) == (1, "") and "nothing is left to test on" in result.stderr


@pytest.mark.parametrize("name", ["evaluation.json", "roc.png", "steps.csv"])
def test_output_directory_files_are_replaced_only_if_evaluate_wrote_them(model, labels, tmp_path, name):
    arguments = {"model": model(), "datasets": f"csv={labels}", "output_dir": tmp_path}
    for threshold in (0.25, 0.75):
        crash_tf.evaluate(**arguments, threshold=threshold)
        assert json.loads((tmp_path / "evaluation.json").read_text())["thresholds"] == [threshold]
    if name == "roc.png":
        Image.new("RGB", UNMARKED_PLOT_SIZE).save(tmp_path / name)
    else:
        (tmp_path / name).write_text('{"accuracy": 1}')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(crash_tf.CrashTfError, match=f"{name}, which evaluate did not write"):
        crash_tf.evaluate(**arguments)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_output_directory_of_the_first_release_is_replaced(model, labels, tmp_path):
    (tmp_path / "evaluation.json").write_text(
        '{"frame_auc": {}, "seen_left_out": [], "false_alarm_events": []}'
    )
    Image.new("RGB", UNMARKED_PLOT_SIZE).save(tmp_path / "roc.png")
    crash_tf.evaluate(model(), datasets=f"csv={labels}", output_dir=tmp_path)
    assert json.loads((tmp_path / "evaluation.json").read_text())["clips"] == len(CLIPS)


def test_compare_takes_the_models_of_several_folds(evaluate, model):
    baseline = model(seen_groups=("negative",), thresholds={"sensitive": 0.5, "default": 1.0, "strict": 1.0})
    folds = model(seen_groups=("hit",)), model(seen_groups=("late",))
    report = parse_report(evaluate("--model", baseline, "--compare", "{},{}".format(*folds), "--format=json"))
    (comparison,) = report["comparisons"]
    assert comparison["models"] == {str(folds[0]): 4, str(folds[1]): 1}
    assert [clip["clip"] for clip in report["seen_left_out"]] == ["negative.mp4"]
    assert comparison["differences"]["recall_ego"]["difference"]["value"] == 1
