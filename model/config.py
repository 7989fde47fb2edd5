"""The timing that every model shares, and the bit allocation and sizes of each family of models.

Sub-frame k is the 640 samples that end at sample 160(k + 1), so it is centred on sample 160(k - 1).
A frame is four sub-frames and a block is four frames. The synthesiser's output trails the analysis by 320 samples,
which makes 60 ms with the frame itself. Pitch is in octaves above 160 Hz.

A file that lacks a field loads with its default, so a new model changes its preset and never these defaults.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias

from contextcodec.streaming.codec.bundle import SAMPLE_RATE as SAMPLE_RATE
from contextcodec.streaming.errors import CodecError

HOP = 160
SUBFRAMES = 4
FRAME = SUBFRAMES * HOP
PHASES = 4
BLOCK = PHASES * FRAME
LAG = 320
PITCH_ORIGIN_HZ = 160

MOST_SYMBOL_BITS = 16
SAC_MODES = 2 * PHASES  # It has one bit rate, but room for two, so that the default model's weights fit it.
SEMANTIC_BITS = 11  # Mimi's codebooks have 2,048 entries.

PitchBits: TypeAlias = tuple[tuple[int, ...], ...]
"""By bit rate, from the lowest, and by phase."""
SymbolBits: TypeAlias = tuple[tuple[tuple[int, ...], ...], ...]
"""By bit rate, phase and symbol."""


class Wire(NamedTuple):
    """What a bundle's manifest tells the engine of a model."""

    symbol_bits: list[list[list[int]]]
    lag: int
    streams: dict[str, list[int]]

    @property
    def symbols(self) -> int:
        return max(len(phase) for rate in self.symbol_bits for phase in rate)

    @property
    def modes(self) -> int:
        return len(self.symbol_bits) * PHASES

    @property
    def bitrates(self) -> list[int]:
        """Rounded up."""
        return [math.ceil(sum(map(sum, rate)) * SAMPLE_RATE / BLOCK) for rate in self.symbol_bits]


@dataclass(frozen=True)
class SpectralSizes:
    """Of the networks between the spectral front end and the synthesiser."""

    width: int = 256
    encoder_depth: int = 3
    decoder_depths: tuple[int, ...] = (3, 3)
    detail_width: int = 128
    detail_depth: int = 2
    pitch_width: int = 128


@dataclass(frozen=True, kw_only=True)
class Guidance:
    """The parts of ContextCodec that its ablations change."""

    phases: int = PHASES
    """Frames that are predicted from each other. With 1 there is no refinement. The bits stay as they are."""
    injection: bool = True

    def __post_init__(self) -> None:
        _require("phases", self.phases, (1, 2, PHASES))


@dataclass(frozen=True)
class ModelConfig(SpectralSizes, Guidance):
    """ContextCodec between the spectral front end and the synthesiser. The defaults are the shipped model's."""

    waveform: ClassVar[bool] = False
    # 22/20/20/18 and 44/40/40/36 bits in all, which make 500 and 1000 bit/s.
    pitch_bits: PitchBits = ((6, 4, 4, 4), (8, 5, 5, 5))
    latent_bits: SymbolBits = (
        ((8, 8), (8, 8), (8, 8), (8, 6)),
        ((9, 9, 9, 9), (9, 9, 9, 8), (9, 9, 9, 8), (9, 9, 9, 4)),
    )
    latent_dimensions: tuple[int, ...] = (12, 24)

    def __post_init__(self) -> None:
        super().__post_init__()
        _multiple("width", self.width, 2)
        if not len(self.pitch_bits) == len(self.latent_bits) == len(self.latent_dimensions):
            raise CodecError("pitch_bits, latent_bits and latent_dimensions must have as many bit rates as each other")
        _check_allocation(self, pitch_bits=self.pitch_bits, latent_bits=self.latent_bits)

    def wire(self) -> Wire:
        rates = (zip(*rate, strict=True) for rate in zip(self.pitch_bits, self.latent_bits, strict=True))
        return Wire([[[pitch, *latent] for pitch, latent in rate] for rate in rates], LAG, {})


@dataclass(frozen=True)
class PaperConfig(Guidance):
    """ContextCodec as published. Channels double at each stride of the encoder, and halve at each of the decoder."""

    waveform: ClassVar[bool] = True
    width: int = 1024
    """Of the latent: half for each head."""
    encoder_channels: int = 32
    decoder_channels: int = 768
    predictor_width: int = 512
    attention_layers: int = 2
    attention_heads: int = 4
    attention_frames: int = 64
    # The paper's tables, as the bits of each dimension: "8x6, 4x2" is six of three bits and two of two.
    scalar_bits: SymbolBits = tuple(
        tuple((3,) * eights + (2,) * fours for fours in phases)
        for eights, phases in ((6, (2, 1, 1, 0)), (12, (4, 2, 2, 0)))
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _multiple("width", self.width, 16 * self.attention_heads // math.gcd(self.attention_heads, 4))
        _multiple("decoder_channels", self.decoder_channels, 16)
        _require("attention_frames", self.attention_frames, range(2, 1025))
        _check_allocation(self, scalar_bits=self.scalar_bits)

    def wire(self) -> Wire:
        return Wire([[list(phase) for phase in rate] for rate in self.scalar_bits], 0, {})


@dataclass(frozen=True)
class SacConfig(SpectralSizes):
    """The defaults are the shipped small model's."""

    tokens_per_second: int = 50
    codebook_bits: int = 12
    codebook_dimensions: int = 8
    waveform: bool = False
    """The paper's convolutional encoder and decoder, in place of the spectral front end and the synthesiser."""
    encoder_channels: int = 32
    decoder_channels: int = 1024
    adapter_depth: int = 2
    residual: bool = True
    """The acoustic stream codes only what the semantic one does not predict."""
    wait_frames: int = 3
    """How long audio waits for its semantic token, which takes two frames to hear. Over 1 is look-ahead."""
    tokenizer: str = "kyutai/mimi"
    tokenizer_frames: int = 250
    pitch_bits: PitchBits = ((7, 5, 5, 5),)

    def __post_init__(self) -> None:
        _require("tokens_per_second", self.tokens_per_second, (25, 50))
        _require("codebook_bits", self.codebook_bits, range(8, 17))
        _require("wait_frames", self.wait_frames, range(1, 9))
        _require("tokenizer_frames", self.tokenizer_frames, range(2, 251))
        _multiple("width", self.width, 2)
        _multiple("encoder_channels", self.encoder_channels, 2)
        _multiple("decoder_channels", self.decoder_channels, 32)
        _require("the number of bit rates in pitch_bits", len(self.pitch_bits), (1,))
        _check_allocation(self, pitch_bits=self.pitch_bits)

    @property
    def tokens_per_frame(self) -> int:
        return self.tokens_per_second * FRAME // SAMPLE_RATE

    def wire(self) -> Wire:
        """Odd frames carry the semantic token."""
        acoustic = [self.codebook_bits] * self.tokens_per_frame
        phases = [
            [SEMANTIC_BITS * (phase % 2), *([] if self.waveform else [pitch]), *acoustic]
            for phase, pitch in enumerate(self.pitch_bits[0])
        ]
        streams = {"semantic": [0], "acoustic": list(range(1, len(phases[0])))}
        return Wire([phases], self.wait_frames * FRAME + (0 if self.waveform else LAG), streams)


Config: TypeAlias = ModelConfig | PaperConfig | SacConfig
FAMILIES: dict[str, type[Config]] = {"default": ModelConfig, "paper": PaperConfig, "sac": SacConfig}


def _check_allocation(config: Config, **tables: PitchBits | SymbolBits) -> None:
    names = " and ".join(tables)
    if any(len(rate) != PHASES for table in tables.values() for rate in table):
        raise CodecError(f"{names} must have {PHASES} phases at each bit rate")
    wire = config.wire()
    if max(max(phase) for rate in wire.symbol_bits for phase in rate) > MOST_SYMBOL_BITS:
        raise CodecError(f"{names} must give a symbol at most {MOST_SYMBOL_BITS} bits")
    if wire.bitrates != sorted(set(wire.bitrates)):
        raise CodecError(f"{names} must give rising bit rates, not {wire.bitrates}")


def _require(name: str, value: int, allowed: tuple[int, ...] | range) -> None:
    if value not in allowed:
        choices = f"{allowed[0]} to {allowed[-1]}" if isinstance(allowed, range) else " or ".join(map(str, allowed))
        raise CodecError(f"{name} must be {choices}, not {value}")


def _multiple(name: str, value: int, of: int) -> None:
    if value % of:
        raise CodecError(f"{name} must be a multiple of {of}, not {value}")
