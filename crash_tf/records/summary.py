"""The text output of prepare."""

from collections.abc import Sequence

from crash_tf.core.formatting import escape_unprintable, format_count, format_duration, format_timestamp
from crash_tf.datasets.clip import REVIEW_SOURCE
from crash_tf.datasets.registry import describe_excluded_clips
from crash_tf.datasets.splits import SPLITS
from crash_tf.records.manifest import FOLDS, MANIFEST_FILE, Manifest, StoredClip, describe_missing_class

_ROW = "{:<12}{:>8}{:>8}{:>14}{:>11}{:>12}"


def _format_row(name: str, clips: Sequence[StoredClip]) -> str:
    steps = sum(clip.steps for clip in clips)
    positive_percentage = f"{100 * sum(clip.positives for clip in clips) / steps:.1f} %" if steps else "-"
    numbers = (
        len({clip.group for clip in clips}),
        len(clips),
        sum(bool(clip.crashes) for clip in clips),
        steps,
    )
    return _ROW.format(name, *(f"{number:,}" for number in numbers), positive_percentage)


def format_manifest_summary(manifest: Manifest) -> list[str]:
    """What was kept, the class balance of each split, and the excluded clips."""
    spec = manifest.spec
    originals = [clip for clip in manifest.clips if not clip.copy]
    variants = [clip for clip in manifest.clips if clip.copy]
    splits = {split: [clip for clip in originals if clip.split == split] for split in SPLITS}
    sources = {clip.source for clip in originals}
    folds = {f"fold {fold}": manifest.select("test", fold) for fold in range(FOLDS)}
    rates = " or ".join(f"{rate:g}" for rate in sorted({clip.step_rate for clip in originals}))
    size = " at {}x{}".format(*spec.image_size) if spec.has_images else ""
    lines = [
        f"Kept {format_count(len(originals), 'clip')} "
        f"({format_duration(sum(clip.duration for clip in originals))}) in "
        f"{manifest.folder}: {', '.join(spec.streams)}{size}, {rates} steps per second, "
        f"{sum(clip.size for clip in manifest.clips) / 1e6:,.1f} MB.",
        "",
        _ROW.format("", "groups", "clips", "with a crash", "steps", "in a crash"),
        *(_format_row(name, clips) for name, clips in {"all": originals, **splits, **folds}.items()),
        *([_format_row("copies", variants)] if variants else []),
    ]
    if class_warnings := [
        f"The {split} split has {missing}."
        for split, split_clips in splits.items()
        if (missing := describe_missing_class(split_clips))
    ]:
        lines += ["", *class_warnings, "Training and evaluation need more groups, with crashes and without."]
        if REVIEW_SOURCE in sources:
            lines[-1] += " Fine-tuning the bundled model on verdicts does not."
    if untrained := sorted(sources - {clip.source for clip in splits["train"]}):
        lines += ["", f"The train split has no clip from {', '.join(untrained)}."]
    if excluded := [clip for clip in manifest.dropped if not clip.unreadable]:
        lines += ["", f"Dropped {format_count(len(excluded), 'clip')}, all listed in {MANIFEST_FILE}:"]
        lines += [f"  {line}" for line in describe_excluded_clips(excluded)]
    return [escape_unprintable(line) for line in lines]


def format_manifest_problems(manifest: Manifest) -> list[str]:
    """The footage that exists and could not be read."""
    lines = [f"dropped {clip.name}: {clip.reason}" for clip in manifest.dropped if clip.unreadable]
    lines += [
        f"kept {name} without {format_timestamp(gap.start)} to {format_timestamp(gap.end)}: {gap.reason}"
        for name, gaps in manifest.damage.items()
        for gap in gaps
    ]
    return [escape_unprintable(line) for line in lines]
