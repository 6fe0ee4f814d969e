"""Progress bars that update less often when stderr is not a terminal."""

import sys

from tqdm import tqdm


def create_progress_bar(label: str, total: float, unit: str, initial: float = 0) -> tqdm:
    """Return a bar from `initial` to `total`. Off a terminal, it redraws only every 30 s."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=label, total=total, initial=initial, unit=unit, mininterval=interval, maxinterval=60
    )
