"""Who gets in, and how many."""
