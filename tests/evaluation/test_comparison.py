import csv
import json
from dataclasses import astuple, replace
from pathlib import Path

import pytest

from crash_tf.core.errors import CrashTfError
from crash_tf.datasets.clip import Crash, ExcludedClip
from crash_tf.evaluation.comparison import compare_runs, select_common_clips
from crash_tf.evaluation.leakage import ModelAssignment
from crash_tf.evaluation.metrics import compute_metrics
from crash_tf.evaluation.report import EvaluationResult, format_json_report, format_step_csv
from crash_tf.evaluation.runner import EvaluationRun
from tests.evaluation.scored_clips import create_clip


def create_run(model, clips, seen=()):
    assignment = ModelAssignment(
        {clip.name: Path(model) for clip in clips}, [ExcludedClip(n, "seen") for n in seen]
    )
    return EvaluationRun("all", list(clips), assignment, [], [])


def create_crash_clips(found_count, count=40):
    return [create_clip(f"{n:02}", [3.0] * (n < found_count), [Crash(3, 4, "ego")], 5) for n in range(count)]


def test_paired_interval_shows_a_difference_that_separate_intervals_do_not():
    baseline, better = create_run("a", create_crash_clips(20)), create_run("b", create_crash_clips(26)[::-1])
    comparison, metrics = compare_runs(baseline, better), compute_metrics(baseline.scored)
    recall = comparison.differences["recall_ego"]
    assert (recall.baseline, recall.model, recall.difference.value) == pytest.approx((0.5, 0.65, 0.15))
    # The difference is binomial with n = 40 and p = 0.15, whose 95 % range is 2 to 11.
    assert (recall.difference.low, recall.difference.high) == pytest.approx((2 / 40, 11 / 40), abs=0.03)
    assert comparison.metrics.recall["ego"].low < metrics.recall["ego"].high
    assert comparison.differences["frame_auc"].baseline == pytest.approx(metrics.frame_auc.value)
    assert comparison.differences["balanced_accuracy"].baseline == pytest.approx(metrics.balanced.accuracy)

    result = EvaluationResult(baseline, metrics, (comparison,))
    (row,) = (line.split() for line in str(result).splitlines() if "camera car's" in line)
    assert row[3:6] == ["50.0%", "65.0%", "+15.0%"] and "other vehicles" not in str(result)
    (stored,) = json.loads(format_json_report(result))["comparisons"]
    assert stored["differences"]["recall_other"]["model"] is None and stored["models"] == {"b": 40}


def test_a_model_does_not_differ_from_itself():
    run = create_run("a", [*create_crash_clips(2, 4), create_clip("negative", [1.0])])
    intervals = {astuple(item.difference) for item in compare_runs(run, run).differences.values()}
    assert intervals == {(0, 0, 0), (None, None, None)}


def test_only_clips_that_all_models_scored_are_compared_and_the_others_are_named():
    clips = create_crash_clips(0, 4)
    first, second = select_common_clips([create_run("a", clips), create_run("b", clips[2:], seen=["00"])])
    assert [clip.name for clip in first.scored] == [clip.name for clip in second.scored] == ["02", "03"]
    assert [clip.name for clip in first.seen_left_out + first.left_out] == ["00", "01"]
    with pytest.raises(CrashTfError, match="no test clip in common"):
        select_common_clips([create_run("a", clips[:2]), create_run("b", clips[2:])])


def test_csv_has_each_steps_label_and_score_and_no_formula():
    clip = create_clip("=1+1", {0.2: 0.75}, [Crash(0.2, 0.4)], 0.5, group="a,b")
    baseline, other = create_run("a", [clip]), create_run("b", [replace(clip, threshold=0.9)])
    result = EvaluationResult(baseline, compute_metrics([clip]), (compare_runs(baseline, other),))
    rows = list(csv.DictReader(format_step_csv(result).splitlines()))
    assert [(row["model"], row["label"]) for row in rows] == [(m, label) for m in "ab" for label in "00110"]
    assert list(rows[7].values()) == ["b", "'=1+1", "a,b", "", "0.200", "1", "0.75", "0.9"]
