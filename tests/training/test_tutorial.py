import shutil
from pathlib import Path

import pytest

from tests.training.manual import read_python_example

pytestmark = pytest.mark.tensorflow

RELEASED = Path(__file__).parents[1] / "released/v0.1.0"


def test_tutorial_goes_from_clips_to_a_comparison(tmp_path, monkeypatch, capsys):
    shutil.copytree(RELEASED / "clips", tmp_path / "clips")
    shutil.copy(RELEASED / "clips.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CRASH_TF_THREADS", "1")
    exec(read_python_example("training.md", "In Python"), variables := {})

    result, records = variables["result"], variables["records"]
    assert [clip.name for clip in result.run.scored] == [clip.name for clip in records.select("test")]
    assert variables["recall"].model == 1 and "2 minus 1" in capsys.readouterr().out
    assert variables["exported"].saved_model == Path("runs/serving/1")
