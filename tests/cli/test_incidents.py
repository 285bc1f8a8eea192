import csv
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.conftest import ROOT

RELEASED = ROOT / "tests/released/v0.1.0"
MODEL_FLAG = f"--model={RELEASED / 'model'}"
CRASH_FILE = "20260502_081500_F.mp4"
KILL_BEFORE_RENAME = """
import os, pathlib, signal, sys
from crash_tf.cli.main import main
replace = pathlib.Path.replace
pathlib.Path.replace = lambda path, target: (
    os.kill(os.getpid(), signal.SIGKILL) if target.parent.name == "clips" else replace(path, target))
sys.exit(main())
"""


@pytest.fixture
def card(tmp_path):
    (tmp_path / "card").mkdir()
    shutil.copy(RELEASED / "card" / CRASH_FILE, tmp_path / "card")
    return tmp_path / "card"


def test_scan_list_confirm_and_rescan(cli, card):
    output = card / "output"
    scan_arguments = ("detect", card, MODEL_FLAG, "--output_dir", output, "--vehicle", "=van")
    (incident,) = json.loads(cli(*scan_arguments, "--format=json").stdout)["incidents"]
    assert (incident["kind"], incident["vehicle"], incident["verdict"]) == ("crash", "=van", None)
    assert incident["views"][0]["clip"] == "clips/=van_2026-05-02_081505_front.mp4"
    assert json.loads(cli("incidents", output, "--format=json").stdout)["incidents"] == [incident]

    result = cli("verdict", output, incident["id"], "confirmed", "--note", "@lights,\n<b>")
    assert (result.returncode, result.stderr) == (0, "")
    assert [path.name for path in output.glob("originals/*/*")] == [CRASH_FILE]
    assert "@lights,\\n&lt;b&gt;" in (output / "index.html").read_text()
    (row,) = csv.DictReader(
        cli("incidents", output, "--format=csv", "--verdict=confirmed").stdout.splitlines()
    )
    assert (row["id"], row["vehicle"], row["note"]) == (incident["id"], "'=van", "'@lights,\\n<b>")

    result = cli(*scan_arguments, "--new_only")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_a_killed_scan_and_a_closed_pipe_lose_nothing(cli, card):
    output = card / "output"
    arguments = ["detect", card, MODEL_FLAG, "--output_dir", output, "--new_only"]
    killed = subprocess.run([sys.executable, "-c", KILL_BEFORE_RENAME, *arguments], cwd=ROOT, check=False)
    assert killed.returncode == -signal.SIGKILL
    assert len(list(output.glob("clips/.*.partial*"))) == 1
    read_end, write_end = os.pipe()
    os.close(read_end)
    subprocess.run([sys.executable, "-m", "crash_tf", *arguments], cwd=ROOT, stdout=write_end, check=False)
    os.close(write_end)
    assert [path.name for path in output.glob("clips/*")] == ["card_2026-05-02_081505_front.mp4"]
    assert "card_2026-05-02_081505_front.mp4" in (output / "index.html").read_text()
    result = cli(*arguments)
    assert (result.returncode, result.stdout.count("  crash ")) == (0, 1)


def test_the_terms_of_the_bundled_model_are_mentioned_once(cli, card, tmp_path):
    messages = [cli("detect", card, "--output_dir", tmp_path / "output").stderr for _ in range(2)]
    assert ["research use only" in message for message in messages] == [True, False]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["incidents", "card"], 1, "card has no catalog.sqlite"),
        (["incidents", "output", "--date_from=May"], 2, "--date_from must be a date"),
        (["verdict", "output", "12345678", "dismissed"], 1, "no incident with id '12345678'"),
        (["verdict", "output", "12345678", "maybe"], 2, "verdict must be one of"),
        (["detect", "card", "--new_only"], 2, "new_only needs an output_dir"),
        (["detect", "card", "--output_dir=output", "--before=-1"], 2, "before must be"),
    ],
)
def test_invalid_arguments_give_a_message(cli, card, tmp_path, arguments, status, message):
    shutil.copytree(RELEASED / "output", tmp_path / "output")
    result = cli(*arguments, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(ROOT)})
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr
    assert [path.name for path in card.iterdir()] == [CRASH_FILE]
