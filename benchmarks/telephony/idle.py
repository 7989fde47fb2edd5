"""What a trunk with no calls costs, through an nginx that cuts a socket which is idle for 60 s, as by default.

python -m benchmarks.telephony.idle [--seconds 300] [--link-kbps 9.6] [--round-trip-ms 600] [--block-udp]

Needs Linux and root.
"""

import argparse
import itertools
import time
from functools import partial
from pathlib import Path

from benchmarks.calls.network import DOWN, UP, tls_proxy
from benchmarks.telephony.phones import add_link_options, connections, two_offices
from tests.gateway.sites import Site

_SETTLING_S, _DAY_S = 60, 86400


def datagrams_sent(site: Site) -> int:
    """In its namespace."""
    lines = Path(f"/proc/{site.gateway.pid}/net/snmp").read_text().splitlines()
    names, values = (line.split() for line in lines if line.startswith("Udp:"))
    return int(values[names.index("OutDatagrams")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300)
    add_link_options(parser, 9.6, 600)
    options = parser.parse_args()
    with two_offices(options, proxy=partial(tls_proxy, idle_s=60)) as phones:
        time.sleep(_SETTLING_S)
        started, counts = time.monotonic(), []
        for second in range(1, options.seconds + 1):
            counts.append(datagrams_sent(phones.sites[0]))
            time.sleep(max(started + second - time.monotonic(), 0))
        days = [phones.link.wire.kbps(way, started, started + options.seconds) * 125 * _DAY_S for way in (UP, DOWN)]
        print(f"{days[0] / 1e6:.2f} MB a day up, {days[1] / 1e6:.2f} down, and {sum(days) / 1e6:.2f} together")
        print(f"at most {max(len(list(run)) for _, run in itertools.groupby(counts))} s between datagrams up")
        print(f"{connections(phones.sites[0])} WebSockets in all; a call afterwards: {phones.call() or 'answered'}")


if __name__ == "__main__":
    main()
