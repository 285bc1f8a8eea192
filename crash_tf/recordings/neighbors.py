"""Approximate nearest-neighbour search, at a bounded cost for each query."""

import cv2
import numpy as np

from crash_tf.recordings.thumbnails import THUMBNAIL_SIZE

_KD_FOREST: cv2.typing.IndexParams = {"algorithm": 1, "trees": 2}
_SEARCH_LIMIT: cv2.typing.SearchParams = {"checks": 48}


def _create_cosine_basis(length: int, count: int) -> np.ndarray:
    basis = np.cos(np.outer(np.arange(length) + 0.5, np.arange(count)) * np.pi / length)
    return basis / np.linalg.norm(basis, axis=0)


_PROJECTION = (
    np.kron(*map(_create_cosine_basis, THUMBNAIL_SIZE, (4, 6)))[:, 1:] / np.prod(THUMBNAIL_SIZE) ** 0.5
)


def compute_descriptors(pictures: np.ndarray) -> np.ndarray:
    """Returns the low DCT coefficients of normalised thumbnails, scaled so that distances are RMS levels."""
    return (pictures @ _PROJECTION).astype(np.float32)


def find_neighbors(points: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indices of up to `count` nearest points for each query, and their Euclidean distances."""
    cv2.setRNGSeed(0)  # The trees are randomised.
    index = cv2.flann.Index(points, _KD_FOREST)
    indices, squares = index.knnSearch(queries, min(count, len(points)), params=_SEARCH_LIMIT)
    return indices, np.sqrt(squares)
