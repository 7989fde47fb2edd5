"""A call in simulated time, through the real encoder, suppression, jitter buffer and decoder.

python -m benchmarks.calls.simulated SPEECH_FOLDER [--minutes 30] [--drift 0.1 -0.1] [--jitter-ms 10] [--profile fast]
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.calls.scoring import RATE, Script, make_script, score, summarise
from contextcodec.streaming.call.mixer import Mixer
from contextcodec.streaming.call.playout import TICK_SAMPLES
from contextcodec.streaming.call.profiles import BY_NAME
from contextcodec.streaming.call.sender import Sender
from contextcodec.streaming.call.talkspurts import Speech
from contextcodec.streaming.codec.bundle import find_bundle

_FRAME = 640


def send(script: Script, frames_per_packet: int) -> list[tuple[int, Speech]]:
    """Each packet, and the sample of the talker's clock at which it leaves."""
    talker = Sender(find_bundle(), 1000)
    ends = range(_FRAME, len(script.audio), _FRAME)
    return [
        (end, packet) for end in ends for packet in talker.push(script.audio[end - _FRAME : end], frames_per_packet)
    ]


def hear(packets: list[tuple[int, Speech]], slowness: float, jitter_ms: float) -> tuple[np.ndarray, Mixer]:
    """The talker's clock takes `slowness` of the listener's samples for each of its own. Packets keep their order."""
    delays = np.random.default_rng(0).exponential(jitter_ms * RATE / 1000, len(packets))
    arrivals = np.maximum.accumulate(np.array([sent for sent, _ in packets]) * slowness + delays)
    mixer, ticks = Mixer(find_bundle()), list[np.ndarray]()
    for arrival, (_, packet) in zip(arrivals, packets, strict=True):
        while len(ticks) * TICK_SAMPLES < arrival:
            ticks.append(mixer.tick())
        mixer.push(0, packet)
    return np.concatenate([*ticks, *(mixer.tick() for _ in range(200))]), mixer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument(
        "--drift", type=float, nargs="+", default=[0.1, -0.1], help="how slow the talker is, in percent"
    )
    parser.add_argument("--jitter-ms", type=float, nargs="+", default=[2], help="the mean of an exponential delay")
    parser.add_argument("--noise-dbfs", type=float, default=-60)
    parser.add_argument("--profile", choices=BY_NAME, default="fast")
    arguments = parser.parse_args()
    script = make_script(arguments.speech, 60 * arguments.minutes, noise_dbfs=arguments.noise_dbfs)
    packets = send(script, BY_NAME[arguments.profile].frames)
    print(f"{100 * _FRAME * sum(len(packet.frames) for _, packet in packets) / len(script.audio):.0f} % of frames sent")
    for jitter_ms in arguments.jitter_ms:
        for percent in arguments.drift:
            heard, mixer = hear(packets, 1 + percent / 100, jitter_ms)
            scores = score(script, heard, most_delay_s=1.5, slowness=1 + percent / 100)
            print(f"drift {percent:+} %, jitter {jitter_ms} ms: {summarise(scores)}; {dict(mixer.counts)}", flush=True)


if __name__ == "__main__":
    main()
