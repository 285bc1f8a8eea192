import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.tiny_depth import make_depth_model
from tests.tiny_models import make_backbone
from tools.hardware import get_processor_name
from tools.paper_markdown import format_time_table


def test_time_table_has_the_papers_time_where_one_exists():
    table = format_time_table({"two_stream": {2: 1.0, 60: 1234.56}, "other": {2: 3.0, 60: 4.0}})
    assert table.splitlines() == [
        "| Architecture | 2 frames | 60 frames |",
        "| --- | --- | --- |",
        "| two_stream | 1.0 | 1,234.6 (144.1) |",
        "| other | 3.0 | 4.0 |",
    ]


@pytest.mark.tensorflow
def test_every_architecture_is_timed_on_named_hardware(tmp_path):
    command = [sys.executable, "-m", "tools.inference_times", "--lengths=4", "--side=32", "--calls=3"]
    command += ["--backbone", make_backbone(tmp_path / "backbone")]
    command += ["--depth_model", make_depth_model(tmp_path / "depth")]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert (
        f"in float32, on {get_processor_name()};" in result.stdout or "in float32, on one " in result.stdout
    )
    assert re.search(r"depth stage \(tiny at 64x96.* makes [\d,.]+ frames a second", result.stdout)
    rows = re.findall(r"^\| (.+) \| ([\d,.]+)(?: \((.+)\))? \|$", result.stdout, re.M)
    assert [(name, paper) for name, _, paper in rows] == [
        ("lstm", "12.9"),
        ("four_channel", "11.2"),
        ("two_stream", "21.0"),
        ("auxiliary_depth", "28.4"),
        ("auxiliary_depth without its decoder", ""),
    ]
    assert all(float(measured.replace(",", "")) > 0 for _, measured, _ in rows)
