import shutil
import subprocess
from zipfile import ZipFile

import pytest

from crash_tf.package.archive import Archive, sanitize_name


@pytest.mark.skipif(not shutil.which("sha256sum"), reason="needs sha256sum")
def test_equal_and_unusual_names_pass_sha256sum(tmp_path):
    for name in ("front", "rear", "side"):
        (tmp_path / name).write_text(name)
    with ZipFile(tmp_path / "a.zip", "w") as zip_file:
        archive = Archive(zip_file)
        for name, source in (("a.mp4", "front"), ("A.MP4", "rear"), ("../ü\\\n\udcff.mp4", "rear")):
            files = {sanitize_name(name): tmp_path / source, "a.gps": tmp_path / "side"}
            archive.add_file_group("originals", files)
        zip_file.extractall(tmp_path)
    names = ["a.mp4", "a.gps", "2/A.MP4", "2/a.gps", ".._ü__n_udcff.mp4"]
    assert list(archive.hashes) == [f"originals/{name}" for name in names]
    checksums = archive.format_checksums().encode()
    result = subprocess.run(
        ["sha256sum", "-c", "--strict"], input=checksums, cwd=tmp_path, capture_output=True
    )
    assert (result.returncode, result.stdout.count(b": OK")) == (0, 5)
