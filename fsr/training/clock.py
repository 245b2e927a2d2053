"""The callback that keeps time, and stops every rank at the same step."""

import signal
import threading
import time
from typing import Any

import pytorch_lightning as pl
import torch
import torch.distributed as distributed

from fsr.training.lightning_module import RestorationModule


class RunClock(pl.Callback):
    """Ends the run at its limit, or after the current step on Ctrl-C or SIGTERM. A second Ctrl-C ends it at once."""

    def __init__(self, module: RestorationModule) -> None:
        self.module, self.schedule = module, module.schedule
        self.signal_number = 0
        self.previous_handlers: dict[signal.Signals, Any] = {}
        self.host_group: Any = None

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if trainer.world_size > 1:
            self.host_group = distributed.new_group(backend="gloo")  # Agreeing over NCCL would wait for the GPU.
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self.previous_handlers[number] = signal.signal(number, self.request_stop)
        self.start_time = time.monotonic() - self.schedule.elapsed_seconds
        if self.module.should_compile():
            self.schedule.compile_seconds += self.module.compile_step()
        self.update_schedule()

    def request_stop(self, number: int, frame: object) -> None:
        if number == self.signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal_number = number

    def update_schedule(self) -> bool:
        """Advance the clock, and return whether the run must stop."""
        values = [time.monotonic() - self.start_time, self.schedule.compile_seconds, self.signal_number]
        if self.host_group is not None:
            agreed = torch.tensor(values, dtype=torch.float64)
            distributed.all_reduce(agreed, distributed.ReduceOp.MAX, self.host_group)
            values = agreed.tolist()
        self.schedule.elapsed_seconds, self.schedule.compile_seconds, signal_number = values
        self.signal_number = self.signal_number or int(signal_number)
        return bool(signal_number) or self.schedule.progress >= 1

    def on_train_batch_end(self, trainer: pl.Trainer, *args: Any, **kwargs: Any) -> None:
        trainer.should_stop = self.update_schedule()

    def teardown(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        self.restore_handlers()

    def on_exception(self, trainer: pl.Trainer, pl_module: pl.LightningModule, exception: BaseException) -> None:
        self.restore_handlers()

    def restore_handlers(self) -> None:
        if handler := self.previous_handlers.get(signal.SIGINT):  # Lightning restores its own SIGTERM handler.
            signal.signal(signal.SIGINT, handler)
