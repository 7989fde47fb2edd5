"""Speech in datagrams: one format and one piece of logic for UDP, WebTransport and the trunk."""
