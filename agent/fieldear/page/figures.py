"""Panels as JSON, thinned to what a screen can show."""

import base64
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fieldear.api.blocks import Array
from fieldear.api.view import Heatmap, Panel, Trace

MAX_ROWS, MAX_COLUMNS = 320, 900
MAX_POINTS = 4_000
MAX_PANELS, MAX_TRACES, MAX_SPANS = 12, 64, 200


def panels_json(panels: Sequence[Panel]) -> list[dict[str, Any]]:
    return [_panel(panel) for panel in panels[:MAX_PANELS]]


def heatmap_json(heatmap: Heatmap) -> dict[str, Any]:
    """`cells` has a byte each, row 0 first: 0 is blank, and 1 to 255 span `limits`."""
    values = np.asarray(heatmap.values, np.float32)
    for axis, most in enumerate((MAX_ROWS, MAX_COLUMNS)):
        if (length := values.shape[axis]) > most:  # By the maximum, so that a thin line survives.
            values = np.fmax.reduceat(values, np.arange(most) * length // most, axis=axis)
    low, high = _pair(Heatmap(values, (0, 1), (0, 1), limits=heatmap.limits).colour_limits())
    shades = np.clip((values - low) / (high - low or 1), 0, 1) * 254 + 1.5
    return {
        "rows": values.shape[0],
        "columns": values.shape[1],
        "cells": packed(np.nan_to_num(shades)),
        "x_range": _pair(heatmap.x_range),
        "y_range": _pair(heatmap.y_range),
        "limits": [low, high],
        "label": str(heatmap.label),
    }


def packed(values: Array) -> str:
    return base64.b64encode(values.astype(np.uint8).tobytes()).decode()


def _panel(panel: Panel) -> dict[str, Any]:
    words = {key: str(getattr(panel, key)) for key in ("title", "x_label", "y_label", "shape")}
    spans = panel.spans[:MAX_SPANS]
    return words | {
        "heatmap": heatmap_json(panel.heatmap) if panel.heatmap else None,
        "traces": [_trace(trace) for trace in panel.traces[:MAX_TRACES]],
        "spans": [{"range": _pair((s.start, s.end)), "label": str(s.label)} for s in spans],
        "x_range": None if panel.x_range is None else _pair(panel.x_range),
        "y_range": None if panel.y_range is None else _pair(panel.y_range),
    }


def _trace(trace: Trace) -> dict[str, Any]:
    x, y = np.array([np.ravel(trace.x), np.ravel(trace.y)], float)
    if len(y) > MAX_POINTS:
        kept = _extremes(y)
        x, y = x[kept], y[kept]
    return {
        "x": _numbers(x),
        "y": _numbers(y),
        "label": str(trace.label),
        "style": str(trace.style),
    }


def _extremes(y: Array) -> Array:
    """Where each stretch is lowest and highest. A NaN counts as both, so a break stays one."""
    width = math.ceil(2 * len(y) / MAX_POINTS)
    stretches = np.pad(y, (0, -len(y) % width), "edge").reshape(-1, width)
    firsts = np.arange(len(stretches)) * width
    return np.unique([firsts + stretches.argmin(axis=1), firsts + stretches.argmax(axis=1)])


def _numbers(values: Array) -> list[float | None]:
    return [float(f"{value:.7g}") if math.isfinite(value) else None for value in values.tolist()]


def _pair(pair: tuple[float, float]) -> list[float]:
    low, high = map(float, pair)
    if not math.isfinite(high - low):
        raise ValueError(f"a range from {low} to {high} cannot be drawn")
    return [low, high]
