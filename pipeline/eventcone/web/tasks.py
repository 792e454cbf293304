"""Work that outlasts a request: recounts and exports. The page polls their progress."""

import logging
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from starlette.exceptions import HTTPException

from eventcone.web.responses import describe_error

MAX_PENDING_COUNT = 8
MAX_TASK_COUNT = 20
"""Older finished tasks are forgotten, and their files deleted."""


@dataclass
class Task:
    path: Path
    """The temporary file that an export writes."""
    file_name: str = ""
    """The name under which `path` is downloaded; empty if the task writes no file."""
    progress: float = 0.0
    error: str | None = None
    is_done: bool = False
    cancel_event: threading.Event = field(default_factory=threading.Event)

    def report_progress(self, fraction: float) -> None:
        """Store `fraction`. Raises `CancelledError` once the task is cancelled."""
        if self.cancel_event.is_set():
            raise CancelledError
        self.progress = fraction

    def to_json(self) -> dict[str, object]:
        has_file = self.is_done and not self.error and self.file_name
        file_url = f"/api/tasks/{self.path.stem}/file" if has_file else None
        return {
            "id": self.path.stem,
            "progress": self.progress,
            "done": self.is_done,
            "error": self.error,
            "file_url": file_url,
        }


class TaskRunner:
    """Runs tasks on two threads, with their files in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._tasks, self._lock = directory, dict[str, Task](), threading.Lock()
        self._executor = ThreadPoolExecutor(2, "web-task")

    def start_task(self, function: Callable[[Task], object], file_name: str = "") -> Task:
        """Queue `function`, which writes `Task.path` if there is a `file_name`."""
        task = Task(self._directory / f"{secrets.token_hex(8)}{Path(file_name).suffix}", file_name)
        with self._lock:
            finished_ids = [task_id for task_id, other in self._tasks.items() if other.is_done]
            if len(self._tasks) - len(finished_ids) >= MAX_PENDING_COUNT:
                raise HTTPException(429, f"{MAX_PENDING_COUNT} recounts and exports are waiting; retry when one has finished")
            for task_id in finished_ids[:-MAX_TASK_COUNT]:
                self._tasks.pop(task_id).path.unlink(missing_ok=True)
            self._tasks[task.path.stem] = task
        self._executor.submit(_run_task, function, task)
        return task

    def get_task(self, task_id: str) -> Task:
        if (task := self._tasks.get(task_id)) is None:
            raise HTTPException(404, "there is no such task; it may have expired")
        return task

    def close(self) -> None:
        """Cancel every task, and wait for those that are running."""
        for task in list(self._tasks.values()):
            task.cancel_event.set()
        self._executor.shutdown(cancel_futures=True)


def _run_task(function: Callable[[Task], object], task: Task) -> None:
    try:
        function(task)
    except CancelledError:
        task.error = "cancelled"
    except Exception as error:
        status, task.error = describe_error(error)
        if status == 500:
            logging.getLogger("uvicorn.error").exception("a task failed")
    task.is_done = True
