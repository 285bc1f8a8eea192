"""An evaluation's result, formatted as text, as JSON and as CSV."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from crash_tf.core.formatting import escape_unprintable, format_csv_text, truncate_list
from crash_tf.core.version import __version__
from crash_tf.datasets.clip import is_in_crash
from crash_tf.datasets.registry import describe_excluded_clips
from crash_tf.evaluation.comparison import Comparison
from crash_tf.evaluation.metrics import LOW_FRAME_RATE, Evaluation, EventMetrics, FalseAlarms, Recall
from crash_tf.evaluation.runner import EvaluationRun
from crash_tf.evaluation.statistics import Estimate
from crash_tf.scoring.model_directory import BUNDLED_DIRECTORY

KIND_LABELS = {
    "all": "all crashes",
    "ego": "camera car's",
    "other": "other vehicles'",
    "unknown": "not specified",
}
PERCENT = "{:.1%}"
MAX_LIST_LENGTH = 30
CSV_COLUMNS = ("model", "clip", "group", "source", "time", "label", "score", "threshold")
EVENT_ROWS = {
    **{f"recall_{kind}": (f"Found, {KIND_LABELS[kind]}", ".1%") for kind in ("all", "ego", "other")},
    "false_alarms_per_hour": ("False alarms an hour", ".1f"),
}
COMPARISON_ROWS = {
    **{
        name + suffix: (title, number_format) if not suffix else ("  with candidates", number_format)
        for name, (title, number_format) in EVENT_ROWS.items()
        for suffix in ("", "_with_candidates")
    },
    "frame_auc": ("Frame AUC", ".3f"),
    "frame_average_precision": ("Frame average precision", ".3f"),
    "balanced_accuracy": ("Balanced accuracy at 0.5", ".1%"),
}
"""The title and number format of each compared metric."""


@dataclass(frozen=True)
class EvaluationResult:
    run: EvaluationRun
    metrics: Evaluation
    comparisons: tuple[Comparison, ...] = ()
    """One for each compared model. `run` and `metrics` are then the baseline's, on the common clips."""

    def __str__(self) -> str:
        return format_text_report(self)


def format_json_report(result: EvaluationResult) -> str:
    run = result.run
    excluded = {key: getattr(run, key) for key in ("seen_scored", "seen_left_out", "left_out", "unread")}
    report = {
        "version": __version__,
        "split": run.split,
        "seen": bool(run.seen_scored),
        "models": run.clips_by_model,
        **asdict(result.metrics),
        "sharing_compilations": run.assignment.sharing_compilations,
        **{key: [{"clip": c.name, "reason": c.reason} for c in clips] for key, clips in excluded.items()},
        "comparisons": [
            {
                "models": other.run.clips_by_model,
                **asdict(other.metrics),
                "differences": {name: asdict(difference) for name, difference in other.differences.items()},
            }
            for other in result.comparisons
        ],
    }
    return json.dumps(report, indent=1, allow_nan=False)


def format_step_csv(result: EvaluationResult) -> str:
    """One row for each step of each clip and model."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(CSV_COLUMNS)
    for run in (result.run, *(comparison.run for comparison in result.comparisons)):
        for clip in sorted(run.scored, key=lambda clip: clip.name):
            names = _name_model(run.assignment.models[clip.name]), clip.name, clip.group, clip.source
            prefix, series = list(map(format_csv_text, names)), clip.series
            labels = is_in_crash(clip.crashes, series.times, clip.duration)
            for time, label, score in zip(series.times, labels, series.scores, strict=True):
                writer.writerow([*prefix, f"{time:.3f}", int(label), f"{score:.9g}", clip.threshold])
    return output.getvalue().removesuffix("\n")


def format_text_report(result: EvaluationResult) -> str:
    run = result.run
    sections = [
        _format_heading(run, result.metrics),
        _format_list("NOT SCORED, and missing from the figures", describe_excluded_clips(run.unread)),
        _format_list(
            "Excluded as used in training (--format json names every clip)",
            describe_excluded_clips(run.seen_left_out),
        ),
        _format_list("Excluded from the datasets", _truncate_list(describe_excluded_clips(run.left_out))),
        *(_format_comparison(result) if result.comparisons else _format_metrics(result.metrics)),
    ]
    return "\n\n".join("\n".join(map(escape_unprintable, lines)) for lines in sections if lines)


FORMATTERS = {"text": format_text_report, "json": format_json_report, "csv": format_step_csv}


def _name_model(directory: Path | str) -> str:
    return "bundled" if Path(directory) == BUNDLED_DIRECTORY else str(directory)


def _format_comparison(result: EvaluationResult) -> list[list[str]]:
    models: list[EvaluationResult | Comparison] = [result, *result.comparisons]
    legend = [
        f"{index}: {', '.join(map(_name_model, model.run.clips_by_model))}; "
        f"threshold {_format_thresholds(model.metrics)}"
        for index, model in enumerate(models, 1)
    ]
    rows = [
        ["", "1", *(cell for index in range(2, len(models) + 1) for cell in (str(index), f"{index} minus 1"))]
    ]
    for name, (title, number_format) in COMPARISON_ROWS.items():
        differences = [comparison.differences[name] for comparison in result.comparisons]
        is_applicable = not name.endswith("candidates") or any(m.metrics.with_candidates for m in models)
        if differences[0].baseline is not None and is_applicable:
            rows.append([title, format(differences[0].baseline, number_format)])
            for item in differences:
                rows[-1].append("undefined" if item.model is None else format(item.model, number_format))
                rows[-1].append(format_estimate(item.difference, f"{{:+{number_format}}}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    title = "Comparison on the same clips; an interval that includes 0 does not show a difference"
    return [_format_list("Models", legend), _format_list(title, table)]


def _format_metrics(metrics: Evaluation) -> list[list[str]]:
    misses = [
        f"{miss.clip} at {miss.start:.1f} s ({miss.involves}), highest score {miss.highest_score:.2f}"
        for miss in metrics.misses
    ]
    false_alarms = [f"{e.clip} at {e.start:.1f} s, score {e.score:.2f}" for e in metrics.false_alarm_events]
    both = metrics.with_candidates
    return [
        _format_events("Events", metrics),
        _format_events(f"Events and candidates (threshold {_format_thresholds(both)})", both) if both else [],
        _format_steps(metrics),
        _format_sources(metrics),
        _format_list("Missed", _truncate_list(misses)),
        _format_list("False alarms", _truncate_list(false_alarms)),
    ]


def _format_thresholds(metrics: EventMetrics) -> str:
    return ", ".join(f"{threshold:.4g}" for threshold in metrics.thresholds)


def _format_heading(run: EvaluationRun, metrics: Evaluation) -> list[str]:
    split = "" if run.split == "all" else f" of the {run.split} split"
    thresholds = _format_thresholds(metrics)
    lines = [f"Clips{split}: {metrics.clips}. Groups: {metrics.groups}. Threshold: {thresholds}."]
    if len(run.clips_by_model) > 1:
        lines += [f"  {count} scored by {directory}" for directory, count in run.clips_by_model.items()]
    if run.seen_scored:
        lines.append(f"NOT A TEST: {len(run.seen_scored)} of them were used in the model's training.")
    else:
        lines.append("Each was scored by a model that was not trained on its group.")
    if count := run.assignment.sharing_compilations:
        lines.append(
            f"The official split takes {count} of them from the same compilations as training clips."
        )
    return [*lines, "Brackets give 95% intervals."]


def _format_events(title: str, metrics: EventMetrics) -> list[str]:
    rows = [
        (f"Found, {KIND_LABELS[kind]}", _format_recall(recall)) for kind, recall in metrics.recall.items()
    ]
    rows.append(("False alarms", _format_false_alarms(metrics.false_alarms)))
    if (filtered := metrics.false_alarms_without_low_frame_rate) != metrics.false_alarms:
        rows.append((f"  without clips under {LOW_FRAME_RATE:g} fps", _format_false_alarms(filtered)))
    if metrics.aftermath_events:
        rows.append(("Later events after a crash", f"{metrics.aftermath_events}, counted as neither"))
    sample_size = f", median of {metrics.onset_count}" if metrics.onset_count else ""
    rows.append(("Onset error", format_estimate(metrics.onset_error, "{:.2f} s") + sample_size))
    return _format_table(title, rows)


def _format_steps(metrics: Evaluation) -> list[str]:
    steps = metrics.steps
    baseline = f'always answering "no crash": {steps.always_no_crash_accuracy:.1%}'
    rows = [
        ("Accuracy", f"{format_estimate(steps.accuracy, PERCENT)}; {baseline}"),
        ("Precision", format_estimate(steps.precision, PERCENT)),
        ("Recall", format_estimate(steps.recall, PERCENT)),
        ("F1", format_estimate(steps.f1)),
        ("ROC AUC", format_estimate(steps.roc_auc)),
        ("Average precision", format_estimate(steps.average_precision)),
        ("Frame AUC, 0.1 s grid", format_estimate(metrics.frame_auc)),
        ("Balanced accuracy at 0.5", format_estimate(Estimate(metrics.balanced.accuracy), PERCENT)),
    ]
    return _format_table(f"Steps ({steps.count:,}, of which {steps.positives:,} in a crash)", rows)


def _format_sources(metrics: Evaluation) -> list[str]:
    rows = []
    for source, recalls in metrics.recall_by_source.items():
        parts = [
            f"{kind} {r.found} of {r.crashes}" for kind, r in recalls.items() if r.crashes and kind != "all"
        ]
        false_alarms = metrics.false_alarms_by_source[source]
        parts.append(f"false alarms {false_alarms.count} in {false_alarms.quiet_minutes:.1f} min")
        rows.append((source, ", ".join(parts)))
    return _format_table("By source", rows) if len(rows) > 1 else []


def _format_recall(recall: Recall) -> str:
    fraction = format_estimate(Estimate(recall.value, recall.low, recall.high), "{:.0%}")
    return f"{recall.found} of {recall.crashes}, {fraction}" if recall.crashes else "none labelled"


def _format_false_alarms(alarms: FalseAlarms) -> str:
    if alarms.per_hour is None:
        return f"{alarms.count}, with no negative footage"
    rate = f"{alarms.per_hour:.1f} an hour [{alarms.low:.1f}, {alarms.high:.1f}]"
    return f"{alarms.count} in {alarms.quiet_minutes:.1f} negative minutes, {rate}"


def format_estimate(estimate: Estimate, template: str = "{:.3f}") -> str:
    if estimate.value is None:
        return "undefined on these clips"
    layout = template if estimate.low is None else f"{template} [{template}, {template}]"
    return layout.format(estimate.value, estimate.low, estimate.high)


def _format_table(title: str, rows: Sequence[tuple[str, str]]) -> list[str]:
    return _format_list(title, [f"{name:28}  {value}" for name, value in rows])


def _format_list(title: str, lines: list[str]) -> list[str]:
    return [title, *(f"  {line}" for line in lines)] if lines else []


def _truncate_list(lines: list[str]) -> list[str]:
    return truncate_list(lines, MAX_LIST_LENGTH, ": --format json lists all")
