"""Progress on standard error: a bar on a terminal, and periodic lines when it is redirected."""

import sys

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 10


class _ProgressLog(tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:  # tqdm passes an empty message to erase a bar.
            print(self, file=sys.stderr, flush=True)


def create_progress_bar(total: int, title: str, unit: str, enabled: bool = True) -> tqdm:
    common = {"total": total, "desc": title, "unit": unit, "leave": False, "disable": not enabled}
    if sys.stderr.isatty():
        return tqdm(**common)
    layout = "{desc}: {unit} {n} of {total}, {remaining} left"
    interval = LOG_INTERVAL_SECONDS
    return _ProgressLog(**common, bar_format=layout, mininterval=interval, delay=interval, miniters=1)
