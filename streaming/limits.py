"""Limits that the command line states in its help, for which it does not load numpy."""

SEATS = 8
"""How many a room holds."""
MAX_DEPTH = 3
"""The most earlier packets that a datagram repeats."""
