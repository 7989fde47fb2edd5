"""Each call's figures, as metrics, a dashboard and a log."""
