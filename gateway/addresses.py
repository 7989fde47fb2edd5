"""An IP address and a port. The gateway never looks up a name that a peer gave it."""

from typing import NamedTuple


class Address(NamedTuple):
    host: str
    port: int

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.host

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if self.is_ipv6 else f"{self.host}:{self.port}"
