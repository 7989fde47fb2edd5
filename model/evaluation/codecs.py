"""The codecs under test: this one, through its streaming path, and its peers."""

import functools
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from contextcodec.model.evaluation.conditions import LINE_RATE
from contextcodec.streaming.arrays import Audio, from_pcm, to_pcm
from contextcodec.streaming.codec.bundle import SAMPLE_RATE, find_bundle
from contextcodec.streaming.errors import CodecError
from contextcodec.streaming.files.coding import roundtrip
from contextcodec.streaming.files.ffmpeg import resample

UNCODED, OURS = "uncoded", "contextcodec"
_MIMI, _MIMI_RATE, _MIMI_CODEBOOK_BITRATE = "kyutai/mimi", 24000, 137.5


@dataclass(frozen=True)
class Peer:
    roundtrip: Callable[[Audio], Audio]
    """From and to 16 kHz. The output may lag, and differ in length."""
    programs: tuple[str, ...] = ()
    package: str = ""

    def missing(self) -> str | None:
        """What to do, if it is not installed."""
        absent = " and ".join(program for program in self.programs if not shutil.which(program))
        return f"needs {absent}: install them, as with `apt install {self.package}`" if absent else None


def _pipe(audio: Audio, *commands: str) -> Audio:
    data = to_pcm(audio).tobytes()
    for command in commands:
        result = subprocess.run(command.split(), input=data, capture_output=True, check=False)
        if result.returncode:
            raise CodecError(f"`{command}` failed: {result.stderr.decode(errors='replace').strip()}")
        data = result.stdout
    return from_pcm(np.frombuffer(data, "<i2"))


def _codec2(mode: str, audio: Audio) -> Audio:
    decoded = _pipe(resample(audio, SAMPLE_RATE, LINE_RATE), f"c2enc {mode} - -", f"c2dec {mode} - -")
    return resample(decoded, LINE_RATE, SAMPLE_RATE)


def _opus(audio: Audio) -> Audio:
    encode = f"opusenc --quiet --raw --raw-rate {SAMPLE_RATE} --raw-chan 1 --speech --bitrate 6 - -"
    return _pipe(audio, encode, f"opusdec --quiet --rate {SAMPLE_RATE} - -")


def _mimi(bitrate: int, audio: Audio) -> Audio:
    import torch

    from contextcodec.model.evaluation.hub import pretrained

    model = pretrained("MimiModel", _MIMI).requires_grad_(False)
    wave = torch.tensor(resample(audio, SAMPLE_RATE, _MIMI_RATE))[None, None]
    codes = model.encode(wave, num_quantizers=round(bitrate / _MIMI_CODEBOOK_BITRATE)).audio_codes
    return resample(model.decode(codes).audio_values[0, 0].numpy(), _MIMI_RATE, SAMPLE_RATE)


PEERS = {
    **{f"mimi-{bitrate}": Peer(functools.partial(_mimi, bitrate)) for bitrate in (1100, 550)},
    **{
        f"codec2-{mode}": Peer(functools.partial(_codec2, mode), ("c2enc", "c2dec"), "codec2")
        for mode in ("2400", "1200", "700C")
    },
    "opus-6000": Peer(_opus, ("opusenc", "opusdec"), "opus-tools"),
}


def own_codecs(model: str) -> dict[str, Callable[[Audio, frozenset[int]], Audio]]:
    """For each bit rate, a function of the audio and the numbers of the frames to lose."""
    bundle = find_bundle(model)

    def code(bitrate: int, audio: Audio, lost: frozenset[int]) -> Audio:
        decoded = roundtrip(audio, bitrate, model, lost.__contains__)
        # The bundle is read for each clip, so an export into its folder would mix two models in one figure.
        if find_bundle(model).checksum != bundle.checksum:
            raise CodecError(f"the model {model} was replaced during the run: start it again")
        return decoded

    return {f"{OURS}-{bitrate}": functools.partial(code, bitrate) for bitrate in sorted(bundle.manifest.bitrates)[::-1]}
