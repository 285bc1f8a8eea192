import re

import pytest

from crash_tf.cli.main import COMMANDS
from tests.videos import generate_driving_frames, write_video


def get_listed_flags(help_text):
    return set(re.findall(r"^  --(\w+)$", help_text, re.MULTILINE))


def test_help_lists_the_commands(cli):
    result = cli("help")
    assert result.returncode == 0
    assert re.findall(r"^  (\w+) ", result.stdout, re.MULTILINE) == list(COMMANDS)


def test_help_with_a_command_equals_its_help_flag(cli):
    assert cli("help", "detect").stdout == cli("detect", "--help").stdout
    assert cli("help", "bogus").returncode == 2


@pytest.mark.parametrize(
    ("command", "expected", "unexpected"),
    [
        ("prepare", {"dataset", "copies", "init_from", "seed"}, {"epochs", "backbone", "fold"}),
        ("train", {"epochs", "init_from", "image_size", "seed"}, {"paper_protocol", "copies", "streams"}),
    ],
)
def test_help_omits_the_flags_of_other_commands(cli, command, expected, unexpected):
    listed_flags = get_listed_flags(cli(command, "--help").stdout)
    assert expected <= listed_flags
    assert not unexpected & listed_flags


def test_hyphens_are_accepted_in_flags_and_flagfiles_but_not_changed_in_values(cli, tmp_path):
    video = write_video(tmp_path / "--output-dir.mp4", generate_driving_frames(2, 10, (72, 128)), 10)
    (tmp_path / "flags.cfg").write_text("--output-dir=from-flagfile\n--no-fast\n")
    result = cli("detect", video, "--flagfile", tmp_path / "flags.cfg", "--output-dir", tmp_path / "a-b")
    assert result.returncode == 0
    assert (tmp_path / "a-b/index.html").is_file()

    assert cli("detect", "--flagfile=flags.cfg", "--", video.name, cwd=tmp_path).returncode == 0
    assert (tmp_path / "from-flagfile/index.html").is_file()


def test_an_unknown_flag_is_reported_as_typed(cli):
    result = cli("detect", "--output-directory=x")
    assert result.returncode == 2
    assert "'output-directory'" in result.stderr
