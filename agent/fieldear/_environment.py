"""Switches that libraries read once, as they are imported."""

import os

# onnxruntime reports usage over the network unless told otherwise.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A station runs a process a detector; a thread pool in each would only spin and cost memory.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
