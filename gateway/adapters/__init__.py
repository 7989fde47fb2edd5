"""Legs other than SIP and trunks: Twilio, AudioSocket and rooms."""
