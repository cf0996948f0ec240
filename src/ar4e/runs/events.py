"""Scalars for TensorBoard, written directly because its own writer hides errors in a thread."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

EVENT_FILE_PATTERN = "events.out.tfevents.*"


class EventWriter:
    """A new event file in `directory`, for the rows after `step`."""

    def __init__(self, directory: Path, step: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._make_event = Event
        self.file = (directory / f"events.out.tfevents.{time.time_ns()}.ar4e").open("xb")
        self._writer = RecordWriter(self.file)
        self._write_event(Event(file_version="brain.Event:2"))
        # At a START event, TensorBoard drops that step and all later ones from earlier files.
        self._write_event(Event(step=step + 1, session_log=SessionLog(status=SessionLog.START)))

    def add_row(self, row: Mapping[str, float]) -> None:
        """Write each value of `row` at `row["step"]`."""
        event = self._make_event(step=int(row["step"]))
        for name, value in row.items():
            if name != "step":
                event.summary.value.add(tag=name, simple_value=value)
        self._write_event(event)

    def _write_event(self, event: Any) -> None:
        event.wall_time = time.time()
        self._writer.write(event.SerializeToString())
        self.file.flush()
