"""Measures how many real-time clients a server carries on one core."""
