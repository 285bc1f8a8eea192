"""Plots ROC, precision against recall, recall against false alarms, and calibration."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from crash_tf.core.files import write_atomically
from crash_tf.evaluation.matching import THRESHOLD_GRID, ScoredClip, match_events
from crash_tf.evaluation.metrics import compute_false_alarms, compute_recalls
from crash_tf.evaluation.statistics import collect_step_scores

CALIBRATION_BINS = 10
UNIT_LIMITS = (-0.02, 1.02)


def write_plots(
    clips: Sequence[ScoredClip], paths: Sequence[Path], subtitle: str, metadata: dict[str, str]
) -> None:
    """Writes the four plots to the PNG files `paths`, in the order of the module's docstring."""
    plotters = _plot_roc, _plot_precision_recall, _plot_recall_false_alarms, _plot_calibration
    for path, plot in zip(paths, plotters, strict=True):
        figure = Figure(figsize=(5.6, 4.4), dpi=130, layout="constrained")
        axes = figure.subplots()
        axes.set_title(f"{plot(axes, clips)}\n{subtitle}".strip(), fontsize=11)
        axes.set_ylim(UNIT_LIMITS)
        axes.grid(alpha=0.25)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize=9)
        else:
            axes.text(0.5, 0.5, "Undefined on these clips", ha="center", transform=axes.transAxes)
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, metadata=metadata)


def _plot_roc(axes: Axes, clips: Sequence[ScoredClip]) -> str:
    true, false = collect_step_scores(clips).count_positives()
    if true[-1] and false[-1]:
        axes.plot(false / false[-1], true / true[-1], label="model")
        axes.plot([0, 1], [0, 1], ":", color="0.6", label="chance")
    axes.set(xlabel="False positive rate", ylabel="True positive rate", xlim=UNIT_LIMITS)
    return "ROC, by step"


def _plot_precision_recall(axes: Axes, clips: Sequence[ScoredClip]) -> str:
    true, false = collect_step_scores(clips).count_positives()
    if true[-1]:
        precision = true[1:] / (true + false)[1:]
        axes.step(true / true[-1], np.append(precision[0], precision), label="model")
        axes.plot([0, 1], [precision[-1]] * 2, ":", color="0.6", label="chance")
    axes.set(xlabel="Recall", ylabel="Precision", xlim=UNIT_LIMITS)
    return "Precision against recall, by step"


def _plot_recall_false_alarms(axes: Axes, clips: Sequence[ScoredClip]) -> str:
    """Each curve is the highest recall of any threshold with at most that many false alarms."""
    selected = [match_events(clip, clip.threshold) for clip in clips]
    sweep = [[match_events(clip, threshold) for clip in clips] for threshold in THRESHOLD_GRID[::-1]]
    false_alarms = compute_false_alarms(selected)
    counts = np.maximum.accumulate([sum(len(result.false_alarms) for result in results) for results in sweep])
    x_max = max(counts[-1], false_alarms.count, 5) * 1.1
    sweep_recalls = list(map(compute_recalls, sweep))
    for kind, recall in compute_recalls(selected).items():
        if kind != "all" and recall.crashes:
            best = np.maximum.accumulate([recalls[kind].found / recall.crashes for recalls in sweep_recalls])
            label = f"{kind} ({recall.crashes} crashes)"
            (line,) = axes.step(
                np.append(counts, x_max), np.append(best, best[-1]), where="post", label=label
            )
            axes.plot(false_alarms.count, recall.found / recall.crashes, "o", color=line.get_color())
    axes.set_xscale("symlog", linthresh=5, linscale=1.2)
    ticks = [tick for tick in (0, 1, 2, 3, 5, 10, 20, 50, 100, 1000, 10000) if tick <= x_max]
    axes.set_xticks(ticks, map(str, ticks))
    x_label = f"False alarms in {false_alarms.quiet_minutes:.1f} negative minutes"
    axes.set(xlabel=x_label, ylabel="Recall", xlim=(-0.15, x_max))
    return "Recall against false alarms; dots mark the threshold in use"


def _plot_calibration(axes: Axes, clips: Sequence[ScoredClip]) -> str:
    steps = collect_step_scores(clips)
    bins = np.clip(steps.scores * CALIBRATION_BINS, 0, CALIBRATION_BINS - 1).astype(int)
    counts = np.bincount(bins)
    nonempty = counts > 0
    scores, fractions = (
        np.bincount(bins, x)[nonempty] / counts[nonempty] for x in (steps.scores, steps.labels)
    )
    axes.plot(scores, fractions, "o-", label="model, with the number of steps")
    axes.plot([0, 1], [0, 1], ":", color="0.6", label="calibrated")
    for score, fraction, count in zip(scores, fractions, counts[nonempty], strict=True):
        offset = (0, 7 if fraction < 0.9 else -13)
        axes.annotate(str(count), (score, fraction), offset, textcoords="offset points", size=7, ha="center")
    axes.set(xlabel="Mean score", ylabel="Fraction of steps in a crash", xlim=(-0.05, 1.05))
    return "Calibration"
