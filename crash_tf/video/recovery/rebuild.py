"""Builds the video tracks of a file from its frames alone."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from crash_tf.video.mp4 import Data
from crash_tf.video.recovery.access_units import (
    MAX_FRAME_COUNT,
    ParsedFrame,
    find_access_units,
    parse_frames,
    select_frames,
)
from crash_tf.video.recovery.bitstream import ParameterSets
from crash_tf.video.recovery.settings import TrackSettings
from crash_tf.video.recovery.tracks import LOST_SAMPLE_SPAN, SAMPLE, RebuiltTrack

TIMESCALE = 90_000
DEFAULT_FRAME_DURATION = 1 / 30


def rebuild_tracks(data: Data, cameras: Sequence[TrackSettings]) -> list[RebuiltTrack]:
    """Assumes a constant frame rate. Raises ValueError if there are no frames."""
    codecs = {camera.parameters.codec for camera in cameras}
    access_units = {codec: find_access_units(data, codec, 0, len(data)) for codec in codecs}
    candidates = [
        parse_frames(access_units[camera.parameters.codec], camera.parameters) for camera in cameras
    ]
    if len(cameras) == 1:
        sequences = [select_frames(candidates[0], cameras[0].parameters)]
    else:
        sequences = _separate_cameras(candidates, cameras)
    tracks = []
    for camera, frames in zip(cameras, sequences, strict=True):
        if frames and not any(data[frames[-1].end - 16 : frames[-1].end]):
            frames.pop()  # Partly written into reserved space.
        if frames:
            duration = round((camera.frame_duration or DEFAULT_FRAME_DURATION) * TIMESCALE)
            samples = _build_samples(frames, camera.parameters, duration)
            tracks.append(RebuiltTrack(camera.sample_entry, TIMESCALE, samples, camera.matrix))
    if not tracks:
        raise ValueError("there are no frames")
    return tracks


def _separate_cameras(
    candidates: Sequence[list[ParsedFrame]], cameras: Sequence[TrackSettings]
) -> list[list[ParsedFrame]]:
    """Gives each frame to the camera whose sequence it continues; of several, to the one that is behind."""
    by_start = [{frame.start: frame for frame in frames} for frames in candidates]
    merged = sorted({frame.start: frame for frames in reversed(candidates) for frame in frames}.values())
    sequences: list[list[ParsedFrame]] = [[] for _ in cameras]

    def rank_camera(index: int, start: int) -> tuple[bool, float]:
        camera, sequence, header = cameras[index], sequences[index], by_start[index][start].header
        fits = camera.parameters.is_successor(sequence[-1].header, header) if sequence else header.is_key
        return not fits, round(len(sequence) * (camera.frame_duration or DEFAULT_FRAME_DURATION), 3)

    for frame in select_frames(merged, cameras[0].parameters, is_interleaved=True):
        ranks = [(rank_camera(i, frame.start), i) for i in range(len(cameras)) if frame.start in by_start[i]]
        index = min(ranks)[1]
        sequences[index].append(by_start[index][frame.start])
    return sequences


def _build_samples(frames: list[ParsedFrame], parameters: ParameterSets, duration: int) -> np.ndarray:
    lost_counts = np.append(0, _estimate_lost_counts(frames, parameters))
    indices = np.arange(len(frames)) + np.cumsum(lost_counts)
    if indices[-1] > MAX_FRAME_COUNT:
        raise ValueError(f"there are more than {MAX_FRAME_COUNT} frames")
    samples = np.zeros(indices[-1] + 1, SAMPLE)
    samples["offset"], samples["size"] = LOST_SAMPLE_SPAN
    samples["duration"] = duration
    samples["offset"][indices] = [frame.start for frame in frames]
    samples["size"][indices] = [frame.end - frame.start for frame in frames]
    samples["is_key"][indices] = [frame.header.is_key for frame in frames]

    # The picture order count restarts at an IDR frame, and is unknown across a loss.
    steps = [0, *(parameters.get_order_step(a.header, b.header) for a, b in pairwise(frames))]
    periods = np.cumsum((lost_counts > 0) | [frame.header.is_idr for frame in frames])
    display_indices = np.empty_like(indices)
    display_indices[np.lexsort((np.cumsum(steps), periods))] = indices
    samples["delay"][indices] = (display_indices - indices) * duration
    samples["delay"] -= samples["delay"].min()
    return samples


def _estimate_lost_counts(frames: list[ParsedFrame], parameters: ParameterSets) -> np.ndarray:
    """Returns how many frames are missing after each but the last, from the bytes that hold no frame."""
    if len(frames) < 2:
        return np.zeros(0, int)
    starts, ends = np.array([frame[:2] for frame in frames]).T
    spacings = starts[1:] - ends[:-1]
    is_continuous = np.array([parameters.is_successor(a.header, b.header) for a, b in pairwise(frames)])
    # Audio, GPS data and other cameras leave a spacing that recurs.
    ordered = np.sort(spacings[is_continuous])
    usual = ordered[-min(len(ordered), 2 + len(ordered) // 100)] if len(ordered) else 0
    frame_size = (ends - starts).mean() + np.minimum(spacings, usual).mean()
    counts = np.rint(spacings / frame_size).astype(int)
    is_lost = ~is_continuous | (spacings > 1.5 * usual + 2 * frame_size)
    return np.where(is_lost, np.maximum(counts, 1), 0)
