"""The input streams. A new one is a module in this package and an entry in STREAMS."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from crash_tf.streams.depth import DepthEstimator, create_depth_extractor, decode_depth, encode_depth
from crash_tf.streams.motion import MOTION_SHAPE, MotionStream
from crash_tf.streams.rgb import decode_image, encode_rgb
from crash_tf.video.frame import Frame, Size

STREAM_CONTEXT_SECONDS = 1.0
"""No extractor may depend on frames older than this: rescoring at file boundaries relies on it."""

type Shape = tuple[int, ...]


@dataclass(frozen=True)
class StreamDefinition:
    get_shape: Callable[[Size], Shape]
    """The shape of one step, for an image size."""
    create_extractor: Callable[[Size, DepthEstimator | None], Callable[[Frame], np.ndarray]]
    """The extractor serves one video, and is called with each step's frame in order."""
    encode: Callable[[np.ndarray], bytes] = lambda values: values.astype("<f4").tobytes()
    decode: Callable[[bytes, Shape], np.ndarray] = lambda data, shape: np.frombuffer(data, "<f4").reshape(
        shape
    )
    is_image: bool = False
    dtype: str = "float32"
    max_value: float = 1.0
    needs_depth_model: bool = False


STREAMS = {
    "rgb": StreamDefinition(
        lambda size: (*size, 3),
        lambda size, _: lambda frame: frame.rgb(size),
        encode_rgb,
        decode_image,
        is_image=True,
        dtype="uint8",
        max_value=255.0,
    ),
    "depth": StreamDefinition(
        lambda size: (*size, 1),
        create_depth_extractor,
        encode_depth,
        decode_depth,
        is_image=True,
        needs_depth_model=True,
    ),
    "motion": StreamDefinition(lambda _: MOTION_SHAPE, lambda *_: MotionStream()),
}


@dataclass(frozen=True)
class StreamSpec:
    """A model's inputs. Records and model directories store it."""

    streams: Annotated[tuple[str, ...], Meta(min_length=1)]
    step_rate: Annotated[float, Meta(gt=0, le=240)] = 10.0
    """Steps per second."""
    image_size: Size = (224, 224)

    def __post_init__(self) -> None:
        if unknown := set(self.streams) - set(STREAMS):
            raise ValueError(f"unknown stream {min(unknown)!r}")

    @property
    def image_streams(self) -> list[str]:
        return [name for name in self.streams if STREAMS[name].is_image]

    @property
    def vector_streams(self) -> list[str]:
        return [name for name in self.streams if not STREAMS[name].is_image]

    @property
    def has_images(self) -> bool:
        return bool(self.image_streams)

    @property
    def needs_depth_model(self) -> bool:
        return any(STREAMS[name].needs_depth_model for name in self.streams)

    def get_shape(self, stream: str) -> Shape:
        return STREAMS[stream].get_shape(self.image_size)

    def decode_step(self, stream: str, data: bytes) -> np.ndarray:
        return STREAMS[stream].decode(data, self.get_shape(stream))
