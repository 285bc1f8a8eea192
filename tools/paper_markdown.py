"""Tables II, III and IV as Markdown, each beside the figures of Radu et al."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from crash_tf.evaluation.comparison import compare_clips
from crash_tf.evaluation.matching import ScoredClip
from crash_tf.evaluation.metrics import Recall, compute_metrics
from crash_tf.evaluation.report import format_estimate
from crash_tf.evaluation.statistics import Estimate
from tools.paper_metrics import WARM_UP_SECONDS, compute_source_check, estimate_balanced_accuracy

AVERAGED_WINDOWS = (5, 7, 10)
TABLE_II = {
    "resnet50_frames": (78.58, 78.56, 78.48),
    "efficientnet_b0_frames": (76.07, 76.05, 76.04),
    "efficientnet_b4_frames": (76.76, 76.02, 75.75),
}
"""Accuracy in per cent, by flagfile, at each of AVERAGED_WINDOWS."""
TABLE_III = {"resnet50_lstm": 74.46, "four_channel": 72.31, "two_stream": 76.32, "auxiliary_depth": 74.58}

SEQUENCE_LENGTHS = (4, 8, 16, 32, 60)
TABLE_IV = {
    "lstm": (12.877, 19.537, 30.904, 56.537, 103.427),
    "four_channel": (11.153, 18.465, 30.780, 56.292, 103.967),
    "two_stream": (20.970, 30.154, 46.772, 80.288, 144.081),
    "auxiliary_depth": (28.353, 48.772, 72.821, 137.723, 259.198),
}
"""Milliseconds on a Tesla P100, by architecture, at each of SEQUENCE_LENGTHS."""

DIFFERENCE_COLUMNS = {
    "balanced_accuracy": ("Accuracy", "{:+.1%}"),
    "frame_auc": ("Frame AUC", "{:+.3f}"),
    "recall_all": ("Crashes found", "{:+.0%}"),
    "false_alarms_per_hour": ("False alarms an hour", "{:+.0f}"),
}


@dataclass(frozen=True)
class Result:
    scored: list[ScoredClip]
    averaged: dict[int, list[ScoredClip]] = field(default_factory=dict)
    """For a frames model, the scores at each of AVERAGED_WINDOWS."""


def _format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _format_cell(estimate: Estimate | Recall, template: str = "{:.3f}") -> str:
    if estimate.value is None:
        return "-"
    return format_estimate(Estimate(estimate.value, estimate.low, estimate.high), template)


def _format_accuracies(clips: Sequence[ScoredClip] | None, paper: float | None) -> list[str]:
    measured = _format_cell(estimate_balanced_accuracy(clips), "{:.1%}") if clips else "not run"
    return [measured, "-" if paper is None else f"{paper:.2f}%"]


def _format_event_metrics(clips: Sequence[ScoredClip]) -> list[str]:
    metrics = compute_metrics(clips)
    alarms, recalls = metrics.false_alarms, [metrics.recall[kind] for kind in ("all", "ego", "other")]
    rate = _format_cell(Estimate(alarms.per_hour, alarms.low, alarms.high), "{:.0f}")
    return [
        str(metrics.clips),
        _format_cell(metrics.frame_auc),
        *(f"{r.found} of {r.crashes}, {_format_cell(r, '{:.0%}')}" if r.crashes else "-" for r in recalls),
        f"{alarms.count} in {alarms.quiet_minutes:.1f} min, {rate} an hour",
        _format_cell(metrics.onset_error, "{:.2f}"),
    ]


def _format_differences(results: Mapping[str, Result], name: str, baseline: str | None) -> list[str]:
    if baseline is None or baseline not in results:
        return [name, "not run", *["-"] * len(DIFFERENCE_COLUMNS)]
    differences = compare_clips(results[baseline].scored, results[name].scored)
    cells = (_format_cell(differences[key].difference, t) for key, (_, t) in DIFFERENCE_COLUMNS.items())
    return [name, baseline, *cells]


def format_accuracy_tables(results: Mapping[str, Result], baselines: Mapping[str, str | None]) -> str:
    """The paper's rows come first, run or not. `baselines` names each depth model's RGB baseline."""
    averaged = {name: result.averaged for name, result in results.items() if result.averaged}
    scored = {name: result.scored for name, result in results.items()}
    table_ii_rows = [
        [name, str(window), *_format_accuracies(averaged.get(name, {}).get(window), paper)]
        for name in dict.fromkeys([*TABLE_II, *averaged])
        for window, paper in zip(AVERAGED_WINDOWS, TABLE_II.get(name, (None,) * 3), strict=True)
    ]
    table_iii_rows = [
        [name, *_format_accuracies(scored.get(name), TABLE_III.get(name))]
        for name in dict.fromkeys([*TABLE_III, *results])
        if name not in averaged
    ]
    depth_rows = [_format_differences(results, *pair) for pair in baselines.items() if pair[0] in results]
    depth_header = ["Model", "Baseline", *(title for title, _ in DIFFERENCE_COLUMNS.values())]
    recall_titles = ["Crashes found", "Camera car's", "Other vehicles'"]
    sections = {
        "Table II: averaged single-frame classifiers": _format_table(
            ["Model", "Window", "Accuracy here", "In the paper"], table_ii_rows
        ),
        "Table III: sequence models, without depth and with it": _format_table(
            ["Model", "Accuracy here", "In the paper"], table_iii_rows
        ),
        "Depth models minus the RGB LSTM with the same training, paired by group": (
            _format_table(depth_header, depth_rows) if depth_rows else ""
        ),
        "As detectors, each at its default threshold": _format_table(
            ["Model", "Clips", "Frame AUC", *recall_titles, "False alarms", "Onset error, s"],
            ([name, *_format_event_metrics(clips)] for name, clips in scored.items()),
        ),
        f"Source check: AUC of the steps after the first {WARM_UP_SECONDS:g} s": _format_table(
            ["Model", "Crash vs. lead-in", "Crash vs. negative clips", "Lead-in vs. negative clips"],
            (
                [name, *map(_format_cell, vars(compute_source_check(c)).values())]
                for name, c in scored.items()
            ),
        ),
    }
    return "\n\n".join(f"## {title}\n\n{table}" for title, table in sections.items() if table)


def format_time_table(milliseconds: Mapping[str, Mapping[int, float]]) -> str:
    """Each cell is a time here and, where the paper has one, the paper's in brackets."""

    def format_cell(name: str, length: int) -> str:
        paper = dict(zip(SEQUENCE_LENGTHS, TABLE_IV.get(name, ()), strict=False)).get(length)
        return f"{milliseconds[name][length]:,.1f}" + (f" ({paper:.1f})" if paper else "")

    lengths = list(next(iter(milliseconds.values())))
    rows = ([name, *(format_cell(name, length) for length in lengths)] for name in milliseconds)
    return _format_table(["Architecture", *(f"{length} frames" for length in lengths)], rows)
