"""Opens a video for scoring: each frame is cropped and rotated to the road."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, cast

from crash_tf.video.frame import Frame
from crash_tf.video.layout import WHOLE_FRAME, Region, RegionFrame
from crash_tf.video.reader import Video, open_video
from crash_tf.video.regions import read_regions


class RoadVideo:
    """A `Video` whose frames show one region. Cameras that share a frame are listed in `cameras`."""

    def __init__(self, video: Video, region: Region, cameras: list[str]) -> None:
        self._video, self._region, self.cameras = video, region, cameras

    def __getattr__(self, name: str) -> Any:
        return getattr(self._video, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._video.close()

    def frames(self, start: float = 0.0, end: float | None = None) -> Iterator[Frame]:
        return (RegionFrame(frame, self._region) for frame in self._video.frames(start, end))


def open_road_video(
    path: Path | str, fps: float | None = None, camera: int = 0, threads: int = 0, fast: bool | None = False
) -> Video:
    """Takes the parameters of `open_video`. For an ordinary video, the result is also the same."""
    with ExitStack() as on_failure:
        video = on_failure.enter_context(open_video(path, fps, camera, threads, fast))
        is_single_stream = len(video.cameras) == 1
        regions = read_regions(open_video, Path(path), fps, 0 if is_single_stream else camera)
        on_failure.pop_all()
    if is_single_stream and len(regions) > 1:
        return cast(Video, RoadVideo(video, regions[camera], [region.name for region in regions]))
    # The streams of a file are its cameras, so they are not split further.
    if len(regions) > 1 or regions[0] == WHOLE_FRAME:
        return video
    return cast(Video, RoadVideo(video, regions[0], video.cameras))
