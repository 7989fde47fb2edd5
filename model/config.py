"""The codec's timing, its bit allocation, and the sizes of its networks.

Sub-frame k is the 640 samples that end at sample 160(k + 1), so it is centred on sample 160(k - 1).
A frame is four sub-frames and a block is four frames. Output trails input by 320 samples, which
makes 60 ms with the frame itself. Pitch is in octaves above 160 Hz.
"""

from dataclasses import dataclass

from contextcodec.streaming.bundle import SAMPLE_RATE as SAMPLE_RATE

HOP = 160
SUBFRAMES = 4
FRAME = SUBFRAMES * HOP
PHASES = 4
BLOCK = PHASES * FRAME
LAG = 320
PITCH_ORIGIN_HZ = 160

BITRATES = (500, 1000)
MODES = len(BITRATES) * PHASES
# The bits of each symbol, by bit rate and phase: 22/20/20/18 and 44/40/40/36 in all.
PITCH_BITS = ((6, 4, 4, 4), (8, 5, 5, 5))
LATENT_BITS = (
    ((8, 8), (8, 8), (8, 8), (8, 6)),
    ((9, 9, 9, 9), (9, 9, 9, 8), (9, 9, 9, 8), (9, 9, 9, 4)),
)
LATENT_DIMENSIONS = (12, 24)
LATENT_SYMBOLS = max(len(phase) for rate in LATENT_BITS for phase in rate)


@dataclass(frozen=True)
class ModelConfig:
    """The defaults are the shipped model's."""

    width: int = 256
    encoder_depth: int = 3
    decoder_depths: tuple[int, ...] = (3, 3)
    detail_width: int = 128
    detail_depth: int = 2
    pitch_width: int = 128
