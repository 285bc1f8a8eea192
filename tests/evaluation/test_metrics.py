import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from crash_tf.core.errors import CrashTfError
from crash_tf.core.problems import Gap, Problem, ProblemKind
from crash_tf.datasets.clip import Crash
from crash_tf.evaluation.matching import (
    FALSE_ALARMS_PER_HOUR,
    FALSE_ALARMS_PER_HOUR_WITH_CANDIDATES,
    choose_thresholds,
    match_events,
    sum_negative_seconds,
)
from crash_tf.evaluation.metrics import compute_false_alarms, compute_metrics
from crash_tf.evaluation.output_directory import PLOT_FILES
from crash_tf.evaluation.plots import write_plots
from crash_tf.evaluation.statistics import (
    Estimate,
    LabelledScores,
    compute_bootstrap_intervals,
    compute_poisson_interval,
    compute_wilson_interval,
)
from crash_tf.scoring.events import find_tiers
from tests.evaluation.scored_clips import create_clip


@pytest.mark.parametrize(
    ("delay", "counts"), [(-16, (0, 1, 0)), (-15, (1, 0, 0)), (20, (1, 0, 0)), (21, (0, 0, 1))]
)
def test_matching_tolerances_are_inclusive_at_any_start(delay, counts):
    starts = range(20, 120)
    result = compute_metrics(
        [create_clip(str(k), [(k + delay) / 10], [Crash(k / 10, k / 10 + 1)], group="g") for k in starts]
    )
    found = (result.recall["all"].found, result.false_alarms.count, result.aftermath_events)
    assert found == tuple(len(starts) * count for count in counts)


def test_metrics_of_a_known_example():
    result = compute_metrics(
        [
            create_clip("hit", [2.0, 10.2], [Crash(10, 11, "ego")], source="A"),
            create_clip("rough", [6.5], [Crash(5.5, 6, "ego", exact=False)], source="A"),
            create_clip("early", [0.6], [Crash(1, 2, "other")], source="A"),
            create_clip("missed", {4.0: 0.4}, [Crash(4, 5, "other")], source="B"),
            create_clip("slow", [3.0, 4.0, 9.0], duration=45, source="B", frame_rate=5.0),
        ]
    )
    assert {kind: (it.found, it.crashes) for kind, it in result.recall.items()} == {
        "all": (3, 4),
        "ego": (2, 2),
        "other": (1, 2),
    }
    assert [result.recall_by_source[source]["other"].found for source in "AB"] == [1, 0]
    alarms, filtered = result.false_alarms, result.false_alarms_without_low_frame_rate
    assert (alarms.count, alarms.quiet_minutes, alarms.per_hour) == pytest.approx((3, 1, 180))
    assert (filtered.count, filtered.quiet_minutes) == pytest.approx((1, 0.25))
    assert result.false_alarms_by_source["B"].count == 2
    assert (result.onset_error.value, result.onset_count) == pytest.approx((0.3, 2))
    assert [(miss.clip, miss.highest_score) for miss in result.misses] == [("missed", 0.4)]
    assert [(it.clip, it.start) for it in result.false_alarm_events] == [("hit", 2), ("slow", 3), ("slow", 9)]
    assert (result.steps.count, result.steps.positives) == (1250, 35)
    assert result.steps.always_no_crash_accuracy == pytest.approx(1215 / 1250)


def test_the_time_between_two_crashes_is_negative():
    result = compute_metrics(
        [create_clip("two", [3.0, 6.0, 12.0, 20.5, 28.0], [Crash(3, 7), Crash(20, 21)], duration=30)]
    )
    assert (result.recall["unknown"].found, result.aftermath_events) == (2, 2)
    assert [it.start for it in result.false_alarm_events] == [12]
    assert result.false_alarms.quiet_minutes * 60 == pytest.approx(1.5 + 11.5)


def test_unscored_time_is_not_negative_time():
    complete = create_clip("damaged", duration=60)
    series = complete.series[(complete.series.times <= 10) | (complete.series.times >= 40)]
    assert sum_negative_seconds(replace(complete, series=series)) == pytest.approx(30)
    gaps = [
        Gap(start, end, Problem(ProblemKind.INVALID_SCORE)) for start, end in ((5, 20), (50, 55), (52, 53))
    ]
    assert sum_negative_seconds(replace(complete, series=series.add_gaps(gaps))) == pytest.approx(20)


def test_each_clip_is_evaluated_at_its_own_threshold():
    result = compute_metrics(
        [create_clip("a", [5.0], threshold=0.95), create_clip("b", [5.0], threshold=0.85)]
    )
    assert [it.clip for it in result.false_alarm_events] == ["b"] and result.thresholds == [0.85, 0.95]


def test_step_metrics_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels = np.tile((np.arange(200) >= 50) & (np.arange(200) < 80), 6)
    scores = np.round(0.7 * rng.random(1200) + 0.3 * labels, 2)
    parts = enumerate(scores.reshape(6, -1))
    result = compute_metrics(
        [create_clip(str(i), crashes=[Crash(5, 8)], scores=item, threshold=0.6) for i, item in parts]
    )
    for name, expected in {
        "accuracy": metrics.accuracy_score(labels, scores >= 0.6),
        "precision": metrics.precision_score(labels, scores >= 0.6),
        "recall": metrics.recall_score(labels, scores >= 0.6),
        "f1": metrics.f1_score(labels, scores >= 0.6),
        "roc_auc": metrics.roc_auc_score(labels, scores),
        "average_precision": metrics.average_precision_score(labels, scores),
    }.items():
        estimate = getattr(result.steps, name)
        assert estimate.value == pytest.approx(expected) and estimate.low < expected < estimate.high
    assert result.frame_auc == result.steps.roc_auc
    assert result.balanced.accuracy == pytest.approx(metrics.balanced_accuracy_score(labels, scores >= 0.5))
    weights = rng.integers(0, 3, 1200)
    assert LabelledScores(labels, scores, 0 * weights).compute_areas(weights) == pytest.approx(
        [
            f(labels, scores, sample_weight=weights)
            for f in (metrics.roc_auc_score, metrics.average_precision_score)
        ]
    )


def test_the_grid_holds_the_latest_score_and_never_a_later_one():
    # The step at 1.0 s stands for 1.0 to 1.4 s: 2 of the 7 grid points in the crash have no high score.
    result = compute_metrics([create_clip("slow", [1.0], [Crash(0.8, 1.5)], duration=4, rate=2)])
    assert result.steps.roc_auc.value == 1
    assert result.frame_auc.value == pytest.approx((5 + 2 / 2) / 7)


@pytest.mark.parametrize("crashes", [[], [Crash(0, 20)]])
def test_one_class_gives_undefined_metrics(crashes, tmp_path):
    result = compute_metrics([create_clip("only", crashes=crashes)])
    assert result.frame_auc == result.steps.precision == result.onset_error == Estimate()
    assert result.balanced.accuracy is None and json.dumps(asdict(result), allow_nan=False)
    paths = [tmp_path / name for name in PLOT_FILES]
    write_plots([create_clip("only", crashes=crashes)], paths, "", {})
    assert all(path.read_bytes()[1:4] == b"PNG" for path in paths)


def test_nan_scores_are_an_error():
    with pytest.raises(CrashTfError, match="not numbers"):
        compute_metrics([create_clip("broken", {1.0: np.nan})])


def test_intervals():
    for hits in (0, 24, 78):
        interval, estimate = (
            stats.binomtest(hits, 78).proportion_ci(method="wilson"),
            compute_wilson_interval(hits, 78),
        )
        assert (estimate.low, estimate.high) == pytest.approx(tuple(interval))
    assert asdict(compute_poisson_interval(0, 0.5)) == pytest.approx(
        {"value": 0, "low": 0, "high": 7.378}, abs=1e-3
    )
    assert asdict(compute_poisson_interval(3, 1)) == pytest.approx(
        {"value": 3, "low": 0.619, "high": 8.767}, abs=1e-3
    )


def test_more_clips_of_the_same_groups_do_not_narrow_an_interval():
    def estimate_mean(copies):
        values = np.arange(12).repeat(copies)
        return asdict(
            compute_bootstrap_intervals(lambda draws: [np.average(values, weights=draws)], values)[0]
        )

    assert estimate_mean(50) == pytest.approx(estimate_mean(1))
    assert estimate_mean(1)["high"] - estimate_mean(1)["low"] == pytest.approx(
        2 * 1.96 * np.std(range(12)) / 12**0.5, rel=0.15
    )


def test_each_setting_maximizes_recall_within_its_budget():
    peaks = dict(zip(range(10, 1800, 50), np.linspace(0.2, 0.9, 36), strict=True))
    clips = [create_clip("half an hour", peaks, duration=1800, rate=1)]
    clips += [create_clip(str(s), {1.0: s}, [Crash(1, 2)], duration=3) for s in np.linspace(0.105, 0.985, 89)]
    thresholds, candidate_thresholds = choose_thresholds(clips)
    assert thresholds["sensitive"] < thresholds["default"] < thresholds["strict"]
    for setting, budget in FALSE_ALARMS_PER_HOUR.items():
        alarms = compute_false_alarms([match_events(clip, thresholds[setting]) for clip in clips])
        assert budget / 2 - 1 <= alarms.count <= budget / 2
        tiers = thresholds[setting], candidate_thresholds[setting]
        alarms = compute_false_alarms([match_events(clip, *tiers) for clip in clips])
        budget = FALSE_ALARMS_PER_HOUR_WITH_CANDIDATES[setting]
        assert budget / 2 - 2 <= alarms.count <= budget / 2


def test_a_threshold_keeps_a_margin_on_both_sides():
    thresholds, _ = choose_thresholds(
        [create_clip("negative", {5.0: 0.1}), create_clip("crash", {5.0: 0.9}, [Crash(5, 6)])]
    )
    assert list(thresholds.values()) == pytest.approx([0.5] * 3, abs=0.05)


def test_a_model_that_finds_nothing_gets_a_threshold_just_above_its_false_alarms():
    thresholds, _ = choose_thresholds(
        [create_clip("negative", {5.0: 0.4}), create_clip("crash", {5.0: 0.1}, [Crash(5, 6)])]
    )
    assert all(0.4 < threshold < 0.44 for threshold in thresholds.values())


def test_candidates_count_only_in_the_second_tier():
    clips = [
        create_clip("strong", {4.9: 0.3, 5.0: 0.9}, [Crash(5, 6, "ego")]),
        create_clip("weak", {5.0: 0.3}, [Crash(5, 6, "other")]),
        create_clip("negative", {2.0: 0.3, 9.0: 0.9, 9.1: 0.3, 15.0: 0.1}),
    ]
    assert compute_metrics(clips).with_candidates is None
    crashes = compute_metrics([replace(clip, candidate_threshold=0.2) for clip in clips])
    both = crashes.with_candidates
    assert (crashes.recall["all"].found, crashes.false_alarms.count, crashes.thresholds) == (1, 1, [0.5])
    assert (both.recall["all"].found, both.false_alarms.count, both.thresholds) == (2, 2, [0.2])


def test_matched_events_equal_those_of_detection_on_random_scores():
    rng = np.random.default_rng(0)
    for _ in range(50):
        clip = create_clip("random", scores=rng.random(200) ** 30, ages=rng.random(200))
        crashes, candidates = find_tiers(clip.series, 0.8, 0.4)
        assert match_events(clip, 0.8, 0.4).false_alarms == (*crashes, *candidates)
