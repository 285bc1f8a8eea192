"""Decodes ahead of the consumer of the frames."""

import queue
import threading
from collections.abc import Generator, Iterator
from typing import Any

MAX_PREFETCH_PIXELS = 16_000_000
MAX_PREFETCH_FRAMES = 16
BATCH_GROWTH = 4
"""A batch holds one item for every this many so far, so a consumer that stops early wastes little."""


def get_prefetch_count(pixel_count: int) -> int:
    """`pixel_count` is that of one frame, or 0 if it is unknown."""
    return min(MAX_PREFETCH_PIXELS // (pixel_count or MAX_PREFETCH_PIXELS) or 1, MAX_PREFETCH_FRAMES)


def prefetch_batches[Item](items: Iterator[Item], count: int) -> Generator[Item]:
    """Prefetches up to `count` items in the caller's thread.

    Decoding a frame evicts the consumer's code and data from the CPU caches, so alternating is slower.
    """
    batch: list[Item] = []
    try:
        for index, item in enumerate(items):
            batch.append(item)
            if len(batch) >= min(index // BATCH_GROWTH, count):
                yield from batch
                batch.clear()
    except Exception:
        yield from batch
        raise
    yield from batch


def prefetch_items[Item](items: Iterator[Item], count: int) -> Generator[Item]:
    """Prefetches `count` items in a thread, which is joined when this generator ends or is closed."""
    results: queue.SimpleQueue[tuple[bool, Any]] = queue.SimpleQueue()
    free_slots, is_active = threading.Semaphore(count), True

    def produce_items() -> None:
        failure = None
        try:
            for item in items:
                results.put((True, item))
                free_slots.acquire()
                if not is_active:
                    break
        except BaseException as error:
            failure = error
        results.put((False, failure))

    thread = threading.Thread(target=produce_items, name="decoder", daemon=True)
    thread.start()
    try:
        while (entry := results.get())[0]:
            free_slots.release()
            yield entry[1]
        if entry[1]:
            raise entry[1]
    finally:
        is_active = False
        free_slots.release()
        thread.join()
