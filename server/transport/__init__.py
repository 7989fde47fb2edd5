"""What carries a client's messages."""
