"""Replaying a whole training step as one CUDA graph."""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

StepFunction = Callable[[dict[str, Tensor]], Tensor]
EAGER_CALL_COUNT = 2  # These create the optimizer's state and the libraries' workspaces.
MAX_QUEUED_STEP_COUNT = 4


class CudaGraphFunction:
    """Calls `function` eagerly at first, then captures it. Every call has the effects of exactly one call."""

    def __init__(self, function: StepFunction) -> None:
        self.function, self.call_count = function, 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self.queued_events: deque[torch.cuda.Event] = deque()

    def __call__(self, inputs: dict[str, Tensor]) -> Tensor:
        self.call_count += 1
        if self.call_count <= EAGER_CALL_COUNT:
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                output = self.function(inputs)
            torch.cuda.synchronize()
            return output
        if self.call_count == EAGER_CALL_COUNT + 1:
            self.inputs = {name: tensor.clone() for name, tensor in inputs.items()}
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.output = self.function(self.inputs)
        for name, tensor in self.inputs.items():
            tensor.copy_(inputs[name])
        self.graph.replay()
        # The host stays a few steps ahead: enough to keep the GPU busy, and near enough for its clock to be right.
        self.queued_events.append(torch.cuda.current_stream().record_event())
        if len(self.queued_events) > MAX_QUEUED_STEP_COUNT:
            self.queued_events.popleft().synchronize()
        return self.output.clone()
