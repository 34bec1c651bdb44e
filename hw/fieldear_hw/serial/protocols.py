"""Facts about the devices."""

USUAL_BAUD = 9_600
"""The INFRA20's, and the Arduino examples'."""

INFRA20_RATE_HZ = 51.4287
"""Measured on one unit, and so only a starting point. The nominal rate is 50."""
INFRA20_COUNTS_PER_PA = 1_000
INFRA20_SETTLE_S = 15.0
"""Opening the port powers it up, and its filter then settles with a time constant of 3.2 s."""
