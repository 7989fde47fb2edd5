"""SIPp's scenarios and then many calls through two gateways, under tshark. Needs root, for the capture.

python -m benchmarks.telephony.signalling [--calls 1000] [--at-once 50]
"""

import argparse
import re
import tempfile
import time
from pathlib import Path

from benchmarks.telephony.common import dissected, open_files
from tests.gateway.sites import run_sipp, two_sites


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--at-once", type=int, default=50)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, two_sites(folder := Path(name)) as sites, dissected(folder, sites):
        before = list(map(open_files, sites))
        for scenario in ("busy", "cancel", "reinvite", "retransmission", "options", "no_codec"):
            callee = None if scenario in ("options", "no_codec") else f"{scenario}_callee"
            run_sipp(folder, sites, f"{scenario}_caller", callee, *["-nr"] * (scenario == "retransmission"))
            print(f"{scenario}: passed")
        started, pace = time.monotonic(), ["-l", options.at_once, "-r", 2 * options.at_once, "-d", 1000]
        run_sipp(folder, sites, "uac", "uas", "-rtp_echo", calls=options.calls, seconds=300, caller_options=pace)
        print(f"{options.calls} calls of a second took {time.monotonic() - started:.0f} s")
        for side in ("caller", "callee"):
            log = (folder / f"{side}.log").read_text()
            figures = (
                re.findall(pattern, log)[-1]
                for pattern in (r"Successful call .* (\d+)", r"Failed call .* (\d+)", r"Peak was (\d+)")
            )
            print("{}: {} passed, {} failed, {} at once".format(side, *figures))
        print(f"open files of the gateways: {before} before, {list(map(open_files, sites))} after")


if __name__ == "__main__":
    main()
