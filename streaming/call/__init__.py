"""A call's audio path: from samples to packets, and from packets to a mix."""
