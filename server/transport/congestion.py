"""The TCP congestion control that speech needs."""

import socket
import sys


def prefer_reno(tcp: socket.socket) -> None:
    """BBR, where it is the default, holds small packets back on a long link. Linux always has Reno."""
    if sys.platform == "linux":
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
