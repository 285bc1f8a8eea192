import pytest

from crash_tf.catalog.store import Catalog
from tests.incidents import publish_results
from tests.scans import create_result


@pytest.fixture
def scan_card(tmp_path):
    """Writes the files, of which those with "broken" content are unreadable, and returns the banner's."""
    card, output = tmp_path / "media/user/card", tmp_path / "home/output"
    card.mkdir(parents=True)

    def scan(**contents):
        for path in card.iterdir():
            path.unlink()
        results = []
        for name, content in contents.items():
            (path := card / f"{name}.mp4").write_text(content)
            is_broken = content == "broken"
            results.append(
                create_result(path, 0.0, status="unreadable", problem="no index")
                if is_broken
                else create_result(path)
            )
        publish_results(*results, paths=[card], output_directory=output)
        page = (output / "index.html").read_text()
        assert "media/user" not in page
        with Catalog(output) as catalog:
            names = [video.path.stem for video in catalog.list_unread_videos()]
        assert ("card/b.mp4</bdi>" in page) == bool(names)
        return names

    return scan


@pytest.mark.parametrize("later_files", [{"c": "3"}, {"b": "2"}], ids=["deleted", "replaced"])
def test_an_unreadable_file_leaves_the_banner_once_its_card_has_lost_it(scan_card, later_files):
    assert scan_card(a="1", b="broken") == ["b"]
    assert scan_card(a="1", **later_files) == []


def test_another_card_at_the_same_mount_point_leaves_the_banner_unchanged(scan_card):
    scan_card(a="1", b="broken")
    for _ in ("new", "known"):
        assert scan_card(a="other", c="card") == ["b"]
