"""A run's TensorBoard event file."""

import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor
from torch.utils.tensorboard import summary

from fsr.io.atomic_write import name_file_in_errors


class EventLog:
    """Writes in the calling thread. On a full disk, `SummaryWriter`'s own thread would die with a traceback."""

    def __init__(self, directory: Path, first_step: int) -> None:
        """TensorBoard discards what earlier files in `directory` hold from `first_step` on."""
        self.path = directory / f"events.out.tfevents.{time.time():.6f}"
        restart = SessionLog(status=SessionLog.START)
        self.append_events(Event(file_version="brain.Event:2"), Event(step=first_step, session_log=restart))

    def append_events(self, *events: Event) -> None:
        with name_file_in_errors(self.path), self.path.open("ab") as file:
            for event in events:
                event.wall_time = time.time()
                RecordWriter(file).write(event.SerializeToString())

    def add_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        self.append_events(*(Event(step=step, summary=summary.scalar(tag, value)) for tag, value in scalars.items()))

    def add_image(self, tag: str, image: Tensor, step: int) -> None:
        self.append_events(Event(step=step, summary=summary.image(tag, image, dataformats="CHW")))
