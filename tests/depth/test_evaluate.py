import json

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image

from tests.lidar_scenes import WALLS, get_wall_depth, write_scenes
from tests.tiny_depth import compute_expected_depth, make_depth_model
from tests.videos import write_video


def measure_colour_fraction(figure, colour, tolerance=2):
    pixels = np.asarray(Image.open(figure).convert("RGB"), int)
    return np.mean(np.abs(pixels - colour).max(axis=-1) <= tolerance)


def test_table_and_figures_for_several_models(run_depth_command, tmp_path):
    write_scenes(tmp_path / "lyft", "kaggle")
    first = make_depth_model(tmp_path / "a|$\\b$", unit=7)
    second = make_depth_model(tmp_path / "ms", checkpoint="mono+stereo_640x192")
    output = tmp_path / "study"
    models = ["--depth_model", first, "--depth_model", second]
    result = run_depth_command("evaluate", *models, "--dataset", tmp_path / "lyft", "--output_dir", output)

    assert result.returncode == 0
    assert result.stderr == f"Wrote table_1.md, figure_1.png and figure_4.png in {output}\n"
    assert result.stdout == (output / "table_1.md").read_text()
    assert "on 4 of 4 samples" in result.stdout
    assert "Only Abs Rel and RMSE log" in result.stdout
    rows = [[cell.strip() for cell in line[1:-1].split(" | ")] for line in result.stdout.splitlines()[4:12]]
    perfect = ["measured", *["0.000"] * 4, *["1.000"] * 3]
    assert rows[:3] == [
        ["a\\|$\\b$", *perfect],
        ["ms", *perfect],
        ["Monodepth2 (MS)", "paper", "0.451", "0.064*", "0.126*", "0.483", "", "", ""],
    ]
    assert [row[0] for row in rows[3:]] == [
        "Row-median baseline",
        "Monodepth2 (M)",
        "Monodepth2 (S)",
        "PackNet (K)",
        "PackNet (D)",
    ]
    for level in WALLS.values():
        depth_colour = colormaps["magma"](compute_expected_depth([level] * 3)[0], bytes=True)[:3]
        assert measure_colour_fraction(output / "figure_1.png", level) > 0.1
        assert measure_colour_fraction(output / "figure_4.png", level) > 0.05
        assert measure_colour_fraction(output / "figure_4.png", depth_colour, tolerance=4) > 0.1


def test_errors_are_averaged_by_image_and_an_unread_sample_is_named(run_depth_command, tmp_path):
    write_scenes(tmp_path / "nuscenes", "nuscenes")
    (tmp_path / "nuscenes/samples/LIDAR/12.bin").unlink()
    Image.new("L", (192, 128), 90).save(tmp_path / "nuscenes/samples/CAM/00.png")
    colours = [(250, 0, 0)] * 5 + [(0, 0, 250)] * 10 + [(250, 0, 0)] * 5
    video = write_video(
        tmp_path / "drive.mp4", [np.full((64, 96, 3), colour, np.uint8) for colour in colours]
    )
    models = [make_depth_model(tmp_path / name / "depth") for name in "ab"]
    result = run_depth_command(
        "evaluate",
        *(f"--depth_model={model}" for model in models),
        *("--dataset", tmp_path / "nuscenes", "--output_dir", tmp_path, "--format=json", "--video", video),
    )

    study = json.loads(result.stdout)
    assert (result.returncode, study["samples"], list(study["unread"])) == (1, 3, ["scene-1 (last sample)"])
    assert "scene-1 (last sample): cannot read" in result.stderr
    assert "12.bin" in (tmp_path / "table_1.md").read_text()
    assert [result["model"] for result in study["models"]] == list(map(str, models))
    # The blank image puts all three walls at the middle one's depth. The other two images are right.
    near, middle, far = map(get_wall_depth, WALLS.values())
    errors = study["models"][0]["errors"]
    assert errors["abs_rel"] == pytest.approx(((middle - near) / near + (far - middle) / far) / 9, abs=1e-5)
    assert errors["rmse"] == pytest.approx(np.hypot(middle - near, far - middle) / np.sqrt(3) / 3, abs=1e-4)
    assert errors["delta_1"] == pytest.approx(7 / 9)
    assert measure_colour_fraction(tmp_path / "figure_4.png", (0, 0, 250), tolerance=20) > 0.15


def test_with_nothing_readable_there_is_no_table(run_depth_command, reference, tmp_path):
    model, dataset = make_depth_model(tmp_path / "model"), reference / "depth/lyft_tables"
    result = run_depth_command(
        "evaluate", "--depth_model", model, "--dataset", dataset, "--output_dir", tmp_path / "out"
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.count("not read: host-a101") == 2
    assert not (tmp_path / "out").exists()
