"""The telephony gateway. docs/reference/gateway.md describes it."""
