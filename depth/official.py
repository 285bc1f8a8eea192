"""The checkpoints that the networks' authors published, and their download."""

import hashlib
import http.client
import shutil
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from crash_tf.core.errors import CrashTfError
from crash_tf.core.files import write_atomically

BASE_URLS = {
    "monodepth2": "https://storage.googleapis.com/niantic-lon-static/research/monodepth2",
    "packnet": "https://tri-ml-public.s3.amazonaws.com/github/packnet-sfm/models",
}
TIMEOUT_SECONDS = 60

MONODEPTH2_TERMS = """\
Monodepth2 belongs to Niantic, Inc. Its licence is marked patent pending, and in short:
  - It allows non-commercial use only. Work for or at a company is excluded.
  - Do not pass the weights on, converted or not. A crash model's directory may hold a copy.
  - A publication that uses it must cite Godard et al., arXiv:1806.01260.
The terms: https://github.com/nianticlabs/monodepth2/blob/master/LICENSE"""


@dataclass(frozen=True)
class OfficialCheckpoint:
    network: str
    file: str
    md5: str | None = None
    """PackNet's authors publish no checksums."""

    @property
    def name(self) -> str:
        return Path(self.file).stem


OFFICIAL_CHECKPOINTS = (
    OfficialCheckpoint("monodepth2", "mono_640x192.zip", "a964b8356e08a02d009609d9e3928f7c"),
    OfficialCheckpoint("monodepth2", "stereo_640x192.zip", "3dfb76bcff0786e4ec07ac00f658dd07"),
    OfficialCheckpoint("monodepth2", "mono+stereo_640x192.zip", "c024d69012485ed05d7eaa9617a96b81"),
    OfficialCheckpoint("monodepth2", "mono_1024x320.zip", "0ab0766efdfeea89a0d9ea8ba90e1e63"),
    OfficialCheckpoint("monodepth2", "stereo_1024x320.zip", "afc2f2126d70cf3fdf26b550898b501a"),
    OfficialCheckpoint("monodepth2", "mono+stereo_1024x320.zip", "cdc5fc9b23513c07d5b19235d9ef08f7"),
    OfficialCheckpoint("packnet", "PackNet01_MR_selfsup_K.ckpt"),
    OfficialCheckpoint("packnet", "PackNet01_MR_selfsup_D.ckpt"),
)


def find_official_checkpoint(network: str, name: str) -> OfficialCheckpoint:
    choices = [official for official in OFFICIAL_CHECKPOINTS if official.network == network]
    for official in choices:
        if name in (official.name, official.file):
            return official
    names = ", ".join(official.name for official in choices)
    raise CrashTfError(f"{name} is no file or directory, nor an official {network} checkpoint ({names})")


def download_checkpoint(official: OfficialCheckpoint, directory: Path, base_url: str) -> Path:
    """Fetches the file from `base_url`, and keeps it only if its length and checksum match."""
    url = f"{base_url.rstrip('/')}/{urllib.parse.quote(official.file)}"
    with write_atomically(directory / official.file) as temporary_path:
        try:
            with (
                urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response,
                temporary_path.open("wb") as file,
            ):
                length = int(response.headers.get("Content-Length", 0))
                with tqdm.wrapattr(file, "write", length, desc=official.file, disable=None) as progress_file:
                    shutil.copyfileobj(response, progress_file)
        except (OSError, ValueError, http.client.HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError):
                error.close()
            raise CrashTfError(
                f"could not download {url}: {error}. Fetch it another way, and give its path as --checkpoint"
            ) from error
        if temporary_path.stat().st_size < length:
            raise CrashTfError(
                f"the download of {url} stopped at {temporary_path.stat().st_size:,} of {length:,} bytes"
            )
        with temporary_path.open("rb") as saved:
            md5 = hashlib.file_digest(saved, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
        if official.md5 not in (None, md5):
            raise CrashTfError(f"{url} is not the official file: its MD5 is {md5}, not {official.md5}")
    return directory / official.file
