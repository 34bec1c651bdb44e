"""Simulated sounds. Each is `length` samples at `RATE_HZ`, drawn at random, with an RMS of 1."""
