"""Bundles, the batched engine, and frames to bytes and back."""
