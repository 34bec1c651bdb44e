"""Usage: same_events.py NAME A.json B.json. Fails unless both hold the same events, and some."""

import json
import math
import sys
from pathlib import Path


def same(a, b):
    """Numbers may differ in the last digit that they are rounded to."""
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, list):
        return len(a) == len(b) and all(map(same, a, b))
    return math.isclose(a, b, rel_tol=0.002, abs_tol=0.002) if isinstance(a, float) else a == b


name, *files = sys.argv[1:]
ours, theirs = ([*map(json.loads, Path(file).read_text().splitlines())] for file in files)
if not (ours and same(ours, theirs)):
    differing = [pair for pair in zip(ours, theirs, strict=False) if not same(*pair)]
    sys.exit(f"{name}: {len(ours)} and {len(theirs)} events; these differ: {differing[:3]}")
print(f"{name}: the same {len(ours)} events{'' if ours == theirs else ', to rounding'}")
