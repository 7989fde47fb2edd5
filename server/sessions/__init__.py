"""Encode, decode and loopback sessions, in which the server runs the codec."""
