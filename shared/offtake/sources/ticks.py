"""When a schedule next comes round."""

from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim

from offtake.sources.durations import seconds_in
from offtake.sources.model import Schedule


def next_tick(schedule: Schedule | None, after: float) -> float | None:
    """A time that the clocks skip comes just after the gap, and one that they repeat comes once."""
    if schedule is None:
        return None
    if schedule.cron is None:
        return after + (seconds_in(schedule.every or "") or 1)
    start = datetime.fromtimestamp(after, ZoneInfo(schedule.time_zone))
    # From within a repeated hour, cronsim offers times in the first of the two, which are past.
    ticks = (tick.timestamp() for tick in CronSim(schedule.cron, start))
    return next((tick for tick in ticks if tick > after), None)
