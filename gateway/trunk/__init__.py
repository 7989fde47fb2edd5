"""The calls between two gateways."""
