"""A detector for tests of sources, in a file of its own so that a station loads it quickly."""

from fieldear import Detection, Detector


class Pulse(Detector):
    """Says which channels exceed 0.5, and where in the window each has its peak."""

    name = "pulse"
    window_s = 0.5
    merge_gap_s = 0.2

    def detect(self, window):
        peaks = dict(zip(window.channels, abs(window.samples).max(axis=1), strict=True))
        details = {
            "loud": [name for name, peak in peaks.items() if peak > 0.5],
            "at": window.samples.argmax(axis=1),
            "positions": window.meta.get("positions"),
        }
        return [Detection("pulse", 1, details)] if details["loud"] else []
