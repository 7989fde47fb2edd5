"""The terminal call and the demo, with their sound devices."""
