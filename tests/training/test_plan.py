"""The checks that train makes before it imports TensorFlow."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import crash_tf
from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.scoring.model_directory import read_model_info
from crash_tf.training import progress
from crash_tf.training.plan import Plan, TrainingOptions, resolve_options
from crash_tf.training.run_directory import require_replaceable

RELEASED_MODEL = Path(__file__).parents[1] / "released/v0.1.0/model"


def test_default_options_match_the_paper(get_records):
    options = resolve_options({}, get_records("rgb"), None)
    assert (options.learning_rate, options.patience, options.epochs, options.window) == (1e-4, 2, 15, 4)
    assert (options.architecture, options.balance) == ("lstm", True)


@pytest.mark.parametrize(
    ("signal_streams", "arguments"), [("motion", {}), ("rgb", {"architecture": "motion"})]
)
def test_flags_override_the_motion_defaults(get_records, signal_streams, arguments):
    options = resolve_options({**arguments, "epochs": 15}, get_records(signal_streams), None)
    assert options.architecture == "motion"
    assert (options.window, options.learning_rate, options.epochs) == (42, 3e-3, 15)


@pytest.mark.parametrize("split", ["train", "validation"])
def test_split_with_one_class_is_rejected(get_records, split):
    records = get_records("motion")
    clips = tuple(replace(clip, positives=0) if clip.split == split else clip for clip in records.clips)
    with pytest.raises(CrashTfError, match=f"the {split} .* has only one class"):
        Plan(replace(records, clips=clips), TrainingOptions("motion"))


@pytest.mark.parametrize(
    "entry", ["notes.txt", "depth/code.py", "logs/mine.log", "unfinished/novel.txt", "model.json"]
)
def test_directory_with_foreign_files_is_never_replaced(tmp_path, entry):
    (tmp_path / entry).parent.mkdir(exist_ok=True)
    (tmp_path / entry).touch()
    with pytest.raises(CrashTfError, match="which train did not write"):
        require_replaceable(tmp_path, overwrite=True)


@pytest.mark.parametrize(
    "name",
    [
        *("resnet50_frames", "efficientnet_b0_frames", "efficientnet_b4_frames", "resnet50_lstm"),
        *("four_channel", "two_stream", "auxiliary_depth", "motion", "cascade"),
    ],
)
def test_each_flagfile_parses(name, tmp_path, cli):
    flagfiles = f"--flagfile=flags/{name}.cfg", "--flagfile=flags/paper_protocol.cfg"
    result = cli("train", *flagfiles, f"--records={tmp_path}", f"--model={tmp_path}")
    assert (result.returncode, "Run crash-tf prepare" in result.stderr) == (1, True)


def test_image_size_is_ignored_for_a_model_without_images(get_records):
    options = resolve_options(
        {"members": read_model_info(RELEASED_MODEL).training["members"]},
        get_records("motion"),
        RELEASED_MODEL,
    )
    assert not Plan(
        get_records("motion"), options, image_size=(64, 64), init_from=RELEASED_MODEL
    ).trains_ensemble


@pytest.mark.parametrize("entry", ["logs/train/notes.txt", "saved_model/1/saved_model.pb", "depth/map.png"])
def test_overwrite_does_not_delete_files_added_to_a_model(tmp_path, entry):
    directory = shutil.copytree(RELEASED_MODEL, tmp_path / "model")
    require_replaceable(directory, overwrite=True)
    (directory / entry).parent.mkdir(parents=True)
    (directory / entry).touch()
    with pytest.raises(CrashTfError, match="which crash-tf did not write"):
        require_replaceable(directory, overwrite=True)
    if entry.startswith("saved_model"):
        with pytest.raises(CrashTfError, match="which crash-tf did not write"):
            crash_tf.export(directory)


def test_resuming_does_not_replace_a_file_added_under_a_model_files_name(tmp_path):
    (tmp_path / "unfinished").mkdir()
    (tmp_path / "unfinished/run.json").write_text("{}")
    (tmp_path / "notes.txt").touch()
    require_replaceable(tmp_path, overwrite=False)
    (tmp_path / "flags.cfg").touch()
    with pytest.raises(CrashTfError, match=r"flags\.cfg, which train did not write"):
        require_replaceable(tmp_path, overwrite=False)


@pytest.mark.parametrize(
    "options",
    [{"epochs": 0}, {"window": 61}, {"l2": float("nan")}, {"freeze": "half"}, {"epoch": 1}, {"fold": 5}],
)
def test_invalid_options_are_named(get_records, tmp_path, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        crash_tf.train(get_records("motion").folder, tmp_path, **options)


def test_identity_of_an_initial_model_equals_that_of_the_first_release(get_records):
    plan = Plan(get_records("motion"), TrainingOptions("motion"), init_from=RELEASED_MODEL)
    assert (
        plan.get_identity()["init_from"] == "751ff79c9158380468efbe6a721c337c7f88bc6398a78f9536399d4eb4933900"
    )


def test_redirected_progress_is_printed_as_lines(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 1e-9)
    with progress.create_progress_bar(3, "Epoch 1/2", "batch") as progress_bar:
        for _ in range(3):
            progress_bar.update()
    lines = capsys.readouterr().err.split("\n")
    assert [line.partition(",")[0] for line in lines] == [
        *(f"Epoch 1/2: batch {n} of 3" for n in (1, 2, 3)),
        "",
    ]
