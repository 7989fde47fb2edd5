"""A SIP user agent for configured peers over UDP, with no I/O: datagrams and the time come in as arguments."""
