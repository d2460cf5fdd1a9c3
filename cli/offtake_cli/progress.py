"""Live progress for each table, when stderr is a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from offtake.engine.runner import OnProgress, Progress
from offtake.model.parts import part_label
from offtake_cli import output

# Beyond this many, finished tables leave the screen to those being read.
_MAX_LINES = 12


@contextmanager
def live_progress(tables: int) -> Iterator[OnProgress | None]:
    if sys.stderr is None or not sys.stderr.isatty():
        yield None
        return

    from rich import progress as rich
    from rich.console import Console

    display = rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(bar_width=20),
        rich.TextColumn("{task.completed:,} rows", justify="right"),
        rich.TextColumn("{task.fields[rate]}", justify="right"),
        rich.TextColumn("{task.fields[left]}"),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=5,
        redirect_stdout=False,
    )
    lines: dict[str, tuple[rich.TaskID, float]] = {}

    def show(progress: Progress) -> None:
        step, rows, now = progress.step, progress.rows, display.get_time()
        if step.path not in lines:
            label = output.safe(part_label(step.label, step.part))
            lines[step.path] = (display.add_task(label, total=None, rate="", left=""), now)
        task, started = lines[step.path]
        rate = rows / (now - started) if now > started else 0
        total, left = None, ""
        if progress.done:
            total, left = rows, "done"
        elif step.estimated_rows:
            # The estimate may be low, and the bar must not be full before the table is.
            total = max(step.estimated_rows, rows + 1)
            if rate and rows < step.estimated_rows:
                minutes, seconds = divmod(round((total - rows) / rate), 60)
                left = f"{minutes}:{seconds:02} left"
        display.update(
            task,
            completed=rows,
            total=total,
            rate=f"{rate:,.0f}/s" if rate else "",
            left=left,
            visible=not progress.done or tables <= _MAX_LINES,
        )

    with display:
        yield show
