"""Figure 1 (LiDAR points on an image) and Figure 4 (frames beside their depth)."""

from pathlib import Path

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from crash_tf.core.files import write_atomically
from depth.lidar import ImagePoints

DOTS_PER_INCH = 130


def _create_grid(rows: int, titles: list[str], image: np.ndarray, inches: float) -> tuple[Figure, np.ndarray]:
    """Panels without axes, each `inches` wide, with space for the titles and a colour bar."""
    height = inches * image.shape[0] / image.shape[1]
    figure = Figure((inches * len(titles) + 1, height * rows + 0.4), layout="compressed")
    panels = figure.subplots(rows, len(titles), squeeze=False)
    for panel in panels.flat:
        panel.set_axis_off()
    for panel, title in zip(panels[0], titles, strict=True):
        panel.set_title(title, parse_math=False)
    return figure, panels


def _save_figure(figure: Figure, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=DOTS_PER_INCH)


def draw_points(path: Path, image: np.ndarray, points: ImagePoints) -> None:
    figure, ((plain, marked),) = _create_grid(1, ["Front camera", "With the top LiDAR's points"], image, 6)
    plain.imshow(image)
    marked.imshow(image)
    dots = marked.scatter(points.columns, points.rows, 3, points.depths, cmap="turbo_r", norm=LogNorm(), lw=0)
    bar = figure.colorbar(dots, ax=marked, label="depth (m)", format="%g")
    bar.set_ticks(
        [tick for tick in (1, 2, 5, 10, 20, 50, 100) if points.depths.min() <= tick <= points.depths.max()]
    )
    bar.minorticks_off()
    _save_figure(figure, path)


def draw_depths(path: Path, frames: list[np.ndarray], depths: dict[str, list[np.ndarray]]) -> None:
    """A row for each frame and a column for each model, whose maps are in 0..1 as in the depth stream."""
    figure, panels = _create_grid(len(frames), ["Frame", *depths], frames[0], 3.5)
    for row, frame, *maps in zip(panels, frames, *depths.values(), strict=True):
        row[0].imshow(frame)
        for panel, depth in zip(row[1:], maps, strict=True):
            mappable = panel.imshow(depth, cmap="magma", vmin=0, vmax=1)
    figure.colorbar(mappable, ax=panels, ticks=[0, 1], aspect=15 * len(frames)).set_ticklabels(
        ["far", "near"]
    )
    _save_figure(figure, path)
