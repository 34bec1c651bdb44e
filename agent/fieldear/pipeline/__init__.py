"""From Blocks to events: the one path that `run`, `analyze` and `evaluate` share."""

from fieldear.pipeline.pipeline import Pipeline, find_events

__all__ = ["Pipeline", "find_events"]
