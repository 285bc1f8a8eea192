"""A motion model of several members, each fitted with one partition of the groups held out."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import crash_tf
from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.models.architectures import load_model
from crash_tf.models.motion import get_ensemble_members
from crash_tf.scoring.model_directory import read_model_info
from crash_tf.training import ensemble, fit
from crash_tf.training.plan import Plan, resolve_options
from crash_tf.training.train import train_model
from tests.training.synthetic_tasks import compute_test_auc, read_logged_scalars

pytestmark = pytest.mark.tensorflow

OPTIONS = {"members": 2, "window": 2, "epochs": 2, "steps_per_epoch": 15, "batch_size": 16, "l2": 0.001}
FLAGS = [f"--{name}={value}" for name, value in OPTIONS.items()]


@pytest.fixture(scope="module")
def uninterrupted(cli, get_records, tmp_path_factory):
    directory = tmp_path_factory.mktemp("members")
    result = cli("train", "--records", get_records("motion").folder, "--model", directory, *FLAGS)
    assert result.returncode == 0, result.stderr
    return directory


def test_members_learn_the_task_and_write_separate_logs(uninterrupted, get_records):
    assert compute_test_auc(uninterrupted, get_records("motion")) > 0.97
    assert len(get_ensemble_members(load_model(uninterrupted))) == 2
    assert [len(read_logged_scalars(uninterrupted, f"member{n}/validation")["loss"]) for n in range(2)] == [
        2,
        2,
    ]
    assert set(read_model_info(uninterrupted).seen_groups) == {f"clip{index}" for index in range(10)}
    assert set(FLAGS) <= set((uninterrupted / "flags.cfg").read_text().splitlines())


@pytest.mark.usefixtures("without_export")
def test_resumed_ensemble_is_identical_and_scores_are_out_of_fold(
    uninterrupted, get_records, tmp_path, monkeypatch
):
    epochs, fitted, scored = [], [], []

    def train_epoch(*arguments, original=fit._train_epoch):
        epochs.append(arguments[-1].desc)
        if len(epochs) == 4:  # The second member's second epoch.
            raise KeyboardInterrupt
        return original(*arguments)

    def fit_member(member, data, *arguments):
        progress = fit.fit_model(member, data, *arguments)
        fitted.append((member.trainable_weights[0].numpy(), {clip.group for clip in data.train}))
        return progress

    def score_clips(member, *arguments, original=ensemble.score_clips):
        scored.append((member.trainable_weights[0].numpy(), [clip.group for clip in arguments[-1]]))
        return original(member, *arguments)

    monkeypatch.setattr(fit, "_train_epoch", train_epoch)
    monkeypatch.setattr(ensemble, "fit_model", fit_member)
    monkeypatch.setattr(ensemble, "score_clips", score_clips)
    plan = Plan(get_records("motion"), resolve_options(OPTIONS, get_records("motion"), None))
    with pytest.raises(KeyboardInterrupt):
        train_model(plan, tmp_path)
    info = train_model(plan, tmp_path)

    assert epochs[4:] == ["Epoch 2/2"]
    assert info.thresholds == read_model_info(uninterrupted).thresholds
    np.testing.assert_equal(load_model(tmp_path).get_weights(), load_model(uninterrupted).get_weights())
    for weights, groups in scored:
        (trained_on,) = (item for kernel, item in fitted[1:] if np.array_equal(kernel, weights))
        assert trained_on == set(info.seen_groups) - set(groups)
    assert sorted(group for _, groups in scored for group in groups) == list(info.seen_groups)


def test_variants_share_their_clips_partition_and_are_never_scored(get_records):
    records = get_records("motion")
    records = replace(records, clips=(*records.clips, *(replace(clip, copy=1) for clip in records.clips)))
    data = ensemble.TrainingData(records, records.spec, records.select("train"), records.select("validation"))
    for partition in ensemble.split_ensemble_data(data, resolve_options({"members": 3}, records, None)):
        held_out = {clip.group for clip in partition.validation}
        assert not any(clip.copy for clip in partition.validation)
        assert not any(clip.group in held_out or clip.split == "test" for clip in partition.train)
        assert len(partition.train) == 2 * (10 - len(held_out))


def test_members_that_cannot_be_trained_are_refused(cli, get_records, tmp_path):
    result = cli("train", "--records", get_records("motion").folder, "--model", tmp_path, "--members=11")
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "--members=11 needs as many groups with a crash" in result.stderr and "has 10" in result.stderr
    with pytest.raises(UsageError, match="--members is for the motion model"):
        Plan(get_records("rgb"), resolve_options({"members": 2}, get_records("rgb"), None))


def test_export_does_not_set_thresholds_on_clips_that_the_members_trained_on(
    uninterrupted, get_records, tmp_path
):
    with pytest.raises(CrashTfError, match="cannot set its thresholds"):
        crash_tf.export(
            shutil.copytree(uninterrupted, tmp_path / "model"), records=get_records("motion").folder
        )
