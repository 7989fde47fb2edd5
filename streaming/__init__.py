"""Bundles, the batched engine and the formats. No sockets, no clocks and no torch."""
