"""Rooms, which pass frames between callers and run no model."""
