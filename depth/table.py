"""Table I: the measured errors beside the paper's."""

from depth.metrics import METRIC_TITLES
from depth.study import Study

PAPER_RESULTS = {
    "mono_640x192": ("Monodepth2 (M)", (0.42225, 0.05622, 0.12139, 0.47523)),
    "stereo_640x192": ("Monodepth2 (S)", (0.45228, 0.06419, 0.12250, 0.47827)),
    "mono+stereo_640x192": ("Monodepth2 (MS)", (0.45113, 0.06360, 0.12584, 0.48332)),
    "PackNet01_MR_selfsup_K": ("PackNet (K)", (0.42703, 0.05761, 0.12582, 0.47101)),
    "PackNet01_MR_selfsup_D": ("PackNet (D)", (0.98865, 0.25018, 0.26557, 0.95633)),
}
"""Abs Rel, Sq Rel, RMSE and RMSE log. The paper names no files: these are the likely ones."""

UNITS_NOTE = """\
Measured Sq Rel and RMSE are in metres. The paper's (*) cannot be: an Abs Rel of 0.42 beside an RMSE
of 0.12 suggests depth scaled to about 0..1, in a way that it does not give. Only Abs Rel and RMSE log
are free of the unit. The paper measured on 218 scenes of Lyft Level 5."""


def _format_measured_row(name: str, errors: dict[str, float]) -> list[str]:
    return [name, "measured", *(f"{errors[key]:.3f}" for key in METRIC_TITLES)]


def _format_paper_row(checkpoint: str) -> list[str]:
    name, (abs_rel, sq_rel, rmse, rmse_log) = PAPER_RESULTS[checkpoint]
    return [name, "paper", f"{abs_rel:.3f}", f"{sq_rel:.3f}*", f"{rmse:.3f}*", f"{rmse_log:.3f}", "", "", ""]


def format_table(study: Study) -> str:
    """Markdown that also reads well in a terminal. A paper's row follows the model of its checkpoint."""
    rows = [["Model", "Source", *METRIC_TITLES.values()]]
    for result in study.models:
        rows.append(_format_measured_row(result.model, result.errors))
        if result.checkpoint in PAPER_RESULTS:
            rows.append(_format_paper_row(result.checkpoint))
    rows.append(_format_measured_row("Row-median baseline", study.baseline))
    rows += [row for row in map(_format_paper_row, PAPER_RESULTS) if row not in rows]
    rows = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    crop = " inside Garg's crop" if study.has_garg_crop else ""
    source = "the other samples" if study.samples > 1 else "the only sample itself, which favours it"
    return "\n".join(
        [
            f"Table I. Depth against LiDAR nearer than {study.max_depth:g} m{crop}, with median scaling,"
            f" on {study.samples} of {study.samples + len(study.unread)} samples.",
            "",
            *(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows),
            "",
            f"The baseline is each image row's median LiDAR depth, from {source}.",
            UNITS_NOTE,
            *(["", "Not read:"] if study.unread else []),
            *(f"- {name}: {cause}" for name, cause in study.unread.items()),
            "",
        ]
    )
