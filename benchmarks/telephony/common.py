"""What the telephone benchmarks share: speech as a line carries it, and tshark's opinion of a capture."""

import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.calls.scoring import Script, make_script
from tests.gateway.rig import from_line, line_audio
from tests.gateway.sites import Site, process, wait_for


def line_script(folder: Path, seconds: float, **options: Any) -> tuple[Script, bytes]:
    """A script after 8 kHz mu-law, and that mu-law."""
    script = make_script(folder, seconds, **options)
    payload = line_audio(script.audio)
    return Script(from_line(payload), script.spans), payload


@contextmanager
def dissected(folder: Path, sites: Sequence[Site]) -> Iterator[None]:
    """Captures the gateways' UDP on loopback during the block, and prints what tshark makes of it."""
    capture, log = folder / "capture.pcap", folder / "dumpcap.log"
    wanted = " or ".join([*(f"port {site.sip}" for site in sites), "portrange 20000-27999"])
    with process(["dumpcap", "-i", "lo", "-B", "64", "-f", f"udp and ({wanted})", "-w", capture], log):
        wait_for(lambda: "File:" in log.read_text())
        yield
        time.sleep(0.5)
    decode = [word for site in sites for word in ("-d", f"udp.port=={site.sip},sip")]
    fields = ["-T", "fields", "-e", "frame.protocols", "-e", "_ws.malformed", "-e", "_ws.expert.message"]
    lines = subprocess.run(
        ["tshark", "-n", "-r", capture, *decode, *fields], capture_output=True, text=True, check=True
    )
    rows = [line.split("\t") for line in lines.stdout.splitlines()]
    kinds = Counter(protocols.partition("udp:")[2] for protocols, _, _ in rows)
    remarks = Counter(remark for _, _, remark in rows if remark)
    print(f"tshark: {dict(kinds)}; {sum(bool(row[1]) for row in rows)} malformed; remarks: {dict(remarks)}")


def open_files(site: Site) -> int:
    return len(list(Path(f"/proc/{site.gateway.pid}/fd").iterdir()))
