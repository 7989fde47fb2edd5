"""The dashboard and the metrics: what an operator sees of one process."""
