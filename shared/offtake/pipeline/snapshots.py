"""Tasks that share a snapshot, as the catalog sees them. The job is locked throughout.

They work as `engine.lanes` says. One task is the leader, and the rest wait. Its extractor takes the
snapshot, and when it has read a table it makes an unread task the leader, and reads that. So the
snapshot has the slot and the lease of a task, and needs none of its own. If the snapshot has a
token, other extractors are offered the unread tasks too. Such a helper's task stays the leader's to
take until it has joined, so nothing waits for a connection that the source will not give.

A table's parts do more, so that a failure costs one part. Each task keeps the token of the lane
that read it. Every lane goes on to the next task, and stays open while any is being read. If the
leader fails, an open lane takes its task, or a new leader joins one. Only if none is left is all
read again. Helpers give way to other jobs that want the connection.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from offtake.catalog.catalog import CatalogSession
from offtake.catalog.records import JobRecord, Task
from offtake.engine.lanes import share_snapshot
from offtake.model.consistency import LaneLost, SnapshotLost
from offtake.model.errors import OfftakeError
from offtake.model.event import TaskRetried
from offtake.model.plan import Step
from offtake.model.report import ErrorInfo
from offtake.model.status import TaskState
from offtake.pipeline.change import Change

# In the order in which the leader takes them: the later ones are likelier to find a helper.
_UNREAD = (TaskState.WAITING, TaskState.QUEUED, TaskState.READING)
_IN_USE = (TaskState.QUEUED, TaskState.READING)
# A part that has failed this often may itself be what ends its session, so all start again.
_LANES_A_PART = 3
_TOKENS_TRIED = 32


def give_roles(tasks: Sequence[Task], steps: Sequence[Step]) -> None:
    cohorts = defaultdict[tuple[str, str | None], list[tuple[Task, Step]]](list)
    for task, step in zip(tasks, steps, strict=True):
        cohorts[step.config_name, step.cohort].append((task, step))
    for pairs in cohorts.values():
        if share_snapshot([step for _, step in pairs]):
            for task, _ in pairs:
                task.role = "helper"
            min((task for task, _ in pairs), key=_largest_first).role = "leader"


def has_not_joined(task: Task) -> bool:
    return task.role == "helper" and task.state is TaskState.READING and not task.slots


def tokens_of(tasks: Sequence[Task]) -> list[str]:
    """Of the lanes that may still be open, the likeliest first."""
    latest = sorted(tasks, key=lambda it: (it.state is TaskState.READING, it.id), reverse=True)
    found = (task.snapshot for task in latest if task.snapshot and task.part is not None)
    return [*dict.fromkeys(found)][:_TOKENS_TRIED]


async def invite_helpers(change: Change, leader: Task, token: str) -> None:
    for task in [leader, *filter(_is_unread, await change.session.tasks.sharing(leader))]:
        task.snapshot = token
        await change.session.tasks.save(task)
    change.dispatch(leader.config_name)


async def next_task(change: Change, done: Task) -> Task | None:
    """What the lane that has read `done` reads next, if anything. The caller saves both."""
    tasks, leads = change.session.tasks, done.role == "leader"
    if not leads and (done.part is None or done.snapshot is None):
        return None
    done.role = "helper"
    unread = [*filter(_is_unread, await tasks.sharing(done))]
    failed_leader = [each for each in unread if each.role == "leader"]
    if not (leads or failed_leader) and await tasks.other_jobs_have(done, [TaskState.WAITING]):
        return None
    if not unread:
        return None
    task = min(
        failed_leader or unread, key=lambda each: (_UNREAD.index(each.state), _largest_first(each))
    )
    task.snapshot = done.snapshot
    if leads:
        task.role = "leader"
    elif failed_leader and done.snapshot:
        await tasks.save(done)
        await invite_helpers(change, task, done.snapshot)
    return task


async def need_for(
    session: CatalogSession, job_id: str, task_id: str, stream: str
) -> Literal["now", "perhaps"] | None:
    """Whether there is more to do for the lane that has read this task. It takes no lock."""
    tasks = await session.tasks.of_job(job_id)
    done = next((each for each in tasks if each.id == task_id and each.stream == stream), None)
    if done is None:
        return None
    others = [it for it in tasks if (it.config_name, it.cohort) == (done.config_name, done.cohort)]
    if any(map(_is_unread, others)):
        return "now"
    if all(each.state is not TaskState.READING for each in others):
        return None
    # The lane has no slot, so it must not be open beside those of another job.
    wanted = await session.tasks.other_jobs_have(done, [TaskState.WAITING, *_IN_USE])
    return None if wanted else "perhaps"


async def retry(change: Change, job: JobRecord, task: Task, error: OfftakeError) -> None:
    """Before a task goes round again. Unless its snapshot may be held, all the others do too."""
    others, is_part = await change.session.tasks.sharing(task), task.part is not None
    only_lane = is_part and isinstance(error, LaneLost) and task.failures < _LANES_A_PART
    lost = isinstance(error, SnapshotLost) and not only_lane
    leader = next((each for each in others if each.role == "leader"), None)
    if leader and not lost:
        task.snapshot = leader.snapshot or (None if is_part else task.snapshot)
    elif is_part and not lost and any(each.snapshot for each in others if not _is_unread(each)):
        task.role, task.snapshot = "leader", None
        # Sent to join a lane that has closed, these would fill the slot that the leader needs.
        for other in filter(_is_unread, others):
            await _put_back(change, other)
    else:
        await start_again(change, job, task, error)


async def start_again(change: Change, job: JobRecord, task: Task, error: OfftakeError) -> None:
    """With this task as the leader, since a table that is often replaced has its best chance right
    after the snapshot."""
    task.role, task.snapshot = "leader", None
    for other in await change.session.tasks.sharing(task):
        if not _is_unread(other):
            retried = TaskRetried(
                config_name=other.config_name,
                table=other.table_name,
                part=other.part,
                attempt=other.attempt,
                error=ErrorInfo.of(error),
            )
            change.emit(job, retried)
        await _put_back(change, other)


async def _put_back(change: Change, task: Task) -> None:
    task.role, task.state, task.slots = "helper", TaskState.WAITING, 1
    task.snapshot = task.stream = task.due_at = task.reading = task.stored = None
    task.row_count = task.size_bytes = 0
    await change.session.tasks.save(task)


def _is_unread(task: Task) -> bool:
    return task.state in _UNREAD[:2] or has_not_joined(task)


def _largest_first(task: Task) -> int:
    """The leader keeps its slot, so it must count as large from the start if it ever will."""
    return -(task.estimated_rows or 0)
