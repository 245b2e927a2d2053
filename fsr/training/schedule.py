"""A run's length, and the learning rate along it."""

from dataclasses import dataclass

WARM_UP_SHARE = 0.03
DECAY_SHARE = 0.7
MIN_FACTOR = 0.01
ORL_SECONDS = 120
DEFAULT_EPOCH_COUNT = 30
DEFAULT_STEP_RANGE = (2_000, 1_000_000)


@dataclass
class Schedule:
    """Progress runs from 0 to 1, by whichever limit is nearer."""

    max_steps: int | None
    max_seconds: float | None
    step: int = 0
    elapsed_seconds: float = 0
    compile_seconds: float = 0  # Part of `elapsed_seconds`, but the schedule spans the rest of the time.

    @property
    def progress(self) -> float:
        spans = [(self.step, self.max_steps)] if self.max_steps is not None else []
        shares = [done / total if done < total else 1.0 for done, total in spans]
        if self.max_seconds is not None:
            done, total = self.elapsed_seconds - self.compile_seconds, self.max_seconds - self.compile_seconds
            shares.append(done / total if done < total else 1.0)
        return max(shares)

    @property
    def learning_rate_factor(self) -> float:
        """Warm up, hold, then decay linearly."""
        return max(MIN_FACTOR, min(self.progress / WARM_UP_SHARE, 1, (1 - self.progress) / DECAY_SHARE))

    def describe_limits(self) -> str:
        limits = [f"{self.max_steps:,} steps"] if self.max_steps is not None else []
        return " or ".join(limits + ([f"{self.max_seconds:,.0f} s"] if self.max_seconds is not None else []))


def choose_default_schedule(data_name: str, image_count: int, global_batch_size: int) -> Schedule:
    if data_name == "orl":
        return Schedule(None, ORL_SECONDS)
    step_count = round(DEFAULT_EPOCH_COUNT * image_count / global_batch_size, -2)
    return Schedule(int(min(max(step_count, DEFAULT_STEP_RANGE[0]), DEFAULT_STEP_RANGE[1])), None)
