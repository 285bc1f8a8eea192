"""What `depth.convert` refuses. Its conversions are in test_port.py."""

import functools

import pytest

from tests.tiny_depth import make_depth_model


@pytest.fixture
def convert(run_depth_command, mirror, tmp_path):
    return functools.partial(
        run_depth_command, "convert", "--mirror", mirror.address, "--output", tmp_path / "out"
    )


def test_without_tensorflow_the_message_names_the_extra(convert, mirror):
    hide_tensorflow = "import sys; sys.modules['tensorflow'] = None"
    result = convert("--network=packnet", "--checkpoint=PackNet01_MR_selfsup_K", setup=hide_tensorflow)
    assert (result.returncode, mirror.requests) == (1, [])
    assert 'pip install ".[train]"' in result.stderr


def test_a_missing_flag_is_a_usage_error(convert):
    result = convert("--network=packnet")
    assert result.returncode == 2
    assert "--checkpoint" in result.stderr


@pytest.mark.tensorflow
def test_monodepth2_is_not_downloaded_until_its_terms_are_shown_and_accepted(convert, mirror, tmp_path):
    (mirror.directory / "mono+stereo_640x192.zip").write_text("another file")
    result = convert("--network=monodepth2", "--checkpoint=mono+stereo_640x192")
    assert (result.returncode, mirror.requests) == (2, [])
    assert "non-commercial use only" in result.stderr
    assert "--accept_licence" in result.stderr

    result = convert("--network=monodepth2", "--checkpoint=mono+stereo_640x192", "--accept_licence")
    assert (result.returncode, mirror.requests) == (1, ["/mono%2Bstereo_640x192.zip"])
    assert result.stderr.index("non-commercial") < result.stderr.index("not c024d69012485ed05d7eaa9617a96b81")
    assert not (tmp_path / "out").exists()


@pytest.mark.tensorflow
def test_an_html_response_is_rejected_as_a_checkpoint(convert, mirror, tmp_path):
    (mirror.directory / "PackNet01_MR_selfsup_K.ckpt").write_text("<html>Sign in to this network</html>")
    result = convert("--network=packnet", "--checkpoint=PackNet01_MR_selfsup_K")
    assert result.returncode == 1
    assert "no published checksum" in result.stderr
    assert "not a PyTorch checkpoint" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.tensorflow
def test_an_output_directory_in_use_is_kept_and_nothing_is_downloaded(convert, mirror, tmp_path):
    output, call = (
        make_depth_model(tmp_path / "out"),
        ["--network=packnet", "--checkpoint=PackNet01_MR_selfsup_K"],
    )
    assert "--overwrite replaces it" in convert(*call).stderr
    (output / "notes.txt").write_text("mine")
    assert "contains files other than" in convert(*call, "--overwrite").stderr
    assert (len(list(output.iterdir())), mirror.requests) == (3, [])
