import pytest

from tests.videos import generate_numbered_frames, write_video


@pytest.fixture(scope="session")
def labels(tmp_path_factory):
    """Twenty 2 s clips in ten groups. Clip n has 60 frames, numbered from 100 n; the even clips crash."""
    directory = tmp_path_factory.mktemp("footage")
    rows = ["path,start,end,group"]
    for number in range(20):
        write_video(directory / f"{number:02}.mp4", generate_numbered_frames(60, first=100 * number))
        rows.append(f"{number:02}.mp4,{',' if number % 2 else '0.7,1.2'},drive{number // 2}")
    (directory / "clips.csv").write_text("\n".join(rows))
    return directory / "clips.csv"
