import hashlib

import pytest

from crash_tf.core.errors import CrashTfError
from depth.official import (
    OFFICIAL_CHECKPOINTS,
    OfficialCheckpoint,
    download_checkpoint,
    find_official_checkpoint,
)
from depth.table import PAPER_RESULTS

CONTENT = bytes(range(256)) * 1000
CHECKED = OfficialCheckpoint("monodepth2", "a+b.zip", hashlib.md5(CONTENT).hexdigest())
UNCHECKED = OfficialCheckpoint("packnet", "a+b.zip")


@pytest.mark.parametrize("official", [CHECKED, UNCHECKED])
def test_a_complete_download_is_kept(mirror, tmp_path, official):
    (mirror.directory / "a+b.zip").write_bytes(CONTENT)
    assert download_checkpoint(official, tmp_path / "got", f"{mirror.address}/").read_bytes() == CONTENT
    assert mirror.requests == ["/a%2Bb.zip"]


@pytest.mark.parametrize(
    ("official", "served", "omitted_bytes", "message"),
    [
        (CHECKED, CONTENT[::-1], 0, f"is not the official file: its MD5 is .*, not {CHECKED.md5}"),
        (UNCHECKED, CONTENT, 1000, "stopped at 255,000 of 256,000 bytes"),
        (UNCHECKED, None, 0, "could not download http://127.0.0.1.*404.*--checkpoint"),
    ],
    ids=["changed", "truncated", "missing"],
)
def test_a_failed_download_leaves_no_file(mirror, tmp_path, official, served, omitted_bytes, message):
    mirror.omitted_bytes = omitted_bytes
    if served:
        (mirror.directory / "a+b.zip").write_bytes(served)
    with pytest.raises(CrashTfError, match=message):
        download_checkpoint(official, tmp_path / "got", mirror.address)
    assert not list((tmp_path / "got").iterdir())


def test_names_are_found_with_or_without_their_suffix_and_only_for_their_network():
    name = "PackNet01_MR_selfsup_D"
    assert find_official_checkpoint("packnet", name) == find_official_checkpoint("packnet", f"{name}.ckpt")
    with pytest.raises(CrashTfError, match=r"nor an official monodepth2 checkpoint \(mono_640x192, "):
        find_official_checkpoint("monodepth2", name)


def test_each_row_of_the_paper_can_be_downloaded():
    assert set(PAPER_RESULTS) <= {official.name for official in OFFICIAL_CHECKPOINTS}
