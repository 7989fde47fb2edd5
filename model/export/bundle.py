"""Write trained weights as a bundle, whose graphs `streaming/codec/bundle.py` specifies."""

from dataclasses import replace
from pathlib import Path

from contextcodec.model.codec import WEIGHTS, Codec
from contextcodec.model.config import FRAME, SAMPLE_RATE, ModelConfig, SacConfig
from contextcodec.model.export.borrowing import refer
from contextcodec.model.export.graphs import share_tensors, trace
from contextcodec.model.export.identity import bitstream_hash, model_id
from contextcodec.model.export.lowering import lower
from contextcodec.model.export.steps import DecoderStep, EncoderStep
from contextcodec.streaming.codec import bundle, external_weights

RUN_FRAMES = 128  # Fewer spend more time between operators. With more, the oscillator's sums would not be exact.
WAVEFORM_RUN_FRAMES = 16  # Layers at the sample rate would fall out of the processor's cache with more.


def export(weights: Path, folder: Path, licence: str) -> bundle.Manifest:
    """The bundle also gets the weights themselves, from which training can go on."""
    codec, lowered = Codec.load(weights), Codec.load(weights)
    lower(lowered)
    wire, config = codec.wire, codec.config
    run_frames = RUN_FRAMES if isinstance(config, ModelConfig) else WAVEFORM_RUN_FRAMES
    encoder, decoder = EncoderStep(lowered, 1), DecoderStep(lowered, 1)
    graphs = {
        bundle.ENCODER: trace(encoder),
        bundle.DECODER: trace(decoder),
        bundle.RUN_ENCODER: trace(EncoderStep(lowered, run_frames)),
        bundle.RUN_DECODER: trace(DecoderStep(lowered, run_frames)),
    }
    files = {bundle.TENSORS: share_tensors(list(graphs.values()), bundle.TENSORS)}
    if isinstance(config, SacConfig):
        lender = external_weights.locate(config.tokenizer)
        for graph in graphs.values():
            refer(graph.graph, lender)
    files |= {name: graph.SerializeToString() for name, graph in graphs.items()}
    manifest = bundle.Manifest(
        id="",
        sample_rate=SAMPLE_RATE,
        frame_samples=FRAME,
        lag_samples=wire.lag,
        bitrates=wire.bitrates,
        symbol_bits=wire.symbol_bits,
        symbols=wire.symbols,
        run_frames=run_frames,
        encoder_state=encoder.size("state"),
        encoder_history=encoder.size("history"),
        decoder_state=decoder.size("state"),
        decoder_history=decoder.size("history"),
        parameters=sum(weight.numel() for weight in codec.parameters()),
        licence=licence,
        training_data=codec.training_data,
        streams=wire.streams,
        borrowed=external_weights.describe(config.tokenizer) if isinstance(config, SacConfig) else {},
    )
    bitstream = bitstream_hash(codec, manifest)
    manifest = replace(manifest, id=model_id(bitstream, [folder, weights.parent]), bitstream=bitstream)
    bundle.write_bundle(folder, manifest, files)
    codec.save(folder / WEIGHTS)
    return manifest
