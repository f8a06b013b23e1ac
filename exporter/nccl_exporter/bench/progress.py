"""Shows how far a run has got, on stderr so that stdout holds only the results."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


@contextlib.contextmanager
def showing(streams: bool) -> Iterator[Callable[[float, str], None]]:
    """Draws a bar on a terminal. Elsewhere, a run that `streams` prints its rate once a second."""
    bar = Progress(
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
    )
    task = bar.add_task("", total=1.0)
    printed = 0.0

    def show(share: float, note: str) -> None:
        nonlocal printed
        if sys.stderr.isatty():
            bar.update(task, completed=share, description=note)
            bar.start()
        elif streams and share and time.monotonic() - printed >= 1:
            printed = time.monotonic()
            print(f"{share:4.0%}  {note}", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
