"""The addresses and names at which other machines may reach this one."""

import ipaddress
import re
import socket

import psutil

from contextcodec.streaming.addresses import is_loopback

_VIRTUAL = (
    "br-",
    "bridge",
    "cni",
    "docker",
    "lxc",
    "lxd",
    "podman",
    "utun",
    "vbox",
    "vEthernet",
    "veth",
    "virbr",
    "vm",
)


def own_names(host: str) -> list[str]:
    """For a server that listens on `host`. The likeliest to work from a phone comes first, and loopback last."""
    if host not in ("0.0.0.0", "::"):
        return list(dict.fromkeys([host, *(("127.0.0.1", "::1") if host == "localhost" else ())]))
    family, links = socket.AF_INET6 if host == "::" else socket.AF_INET, psutil.net_if_stats()
    ranked = {
        entry.address: (is_loopback(entry.address), not (link and link.isup), device.startswith(_VIRTUAL))
        for device, entries in psutil.net_if_addrs().items()
        for entry in entries
        for link in [links.get(device)]
        if entry.family == family and not (host == "::" and ipaddress.ip_address(entry.address).is_link_local)
    }
    label = socket.gethostname().partition(".")[0].lower()
    multicast_dns = [f"{label}.local"] if re.fullmatch("[a-z0-9-]{1,63}", label) else []
    return [*sorted(ranked, key=ranked.__getitem__), *multicast_dns, "localhost"]
