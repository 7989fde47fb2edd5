"""The telephony gateway. docs/telephony.md describes it."""
