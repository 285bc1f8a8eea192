from itertools import islice

import pytest

from crash_tf.video.prefetch import prefetch_batches, prefetch_items


@pytest.mark.parametrize("prefetch", [prefetch_batches, prefetch_items])
def test_all_items_before_an_error_are_yielded_in_order(prefetch):
    def generate_items():
        yield from range(101)
        raise OSError

    received = []
    with pytest.raises(OSError):
        for item in prefetch(generate_items(), 7):
            received.append(item)
    assert received == list(range(101))


@pytest.mark.parametrize(("consumed_count", "max_read_count"), [(1, 1), (20, 25), (500, 507)])
def test_a_batch_reads_little_ahead(consumed_count, max_read_count):
    items = iter(range(1000))
    list(islice(prefetch_batches(items, 7), consumed_count))
    assert next(items) <= max_read_count
