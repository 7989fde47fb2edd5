"""Write trained weights as a bundle, whose graphs `streaming/bundle.py` specifies."""

from pathlib import Path

from contextcodec.model.codec import WEIGHTS, Codec
from contextcodec.model.config import BITRATES, FRAME, LAG, LATENT_BITS, LATENT_SYMBOLS, PITCH_BITS, SAMPLE_RATE
from contextcodec.model.export.graphs import share_tensors, trace
from contextcodec.model.export.lowering import lower
from contextcodec.model.export.steps import DecoderStep, EncoderStep
from contextcodec.streaming import bundle

RUN_FRAMES = 128  # Fewer spend more time between operators. With more, the oscillator's sums would not be exact.


def export(weights: Path, folder: Path, licence: str) -> bundle.Manifest:
    """The bundle also gets the weights themselves, from which training can go on."""
    codec, lowered = Codec.load(weights), Codec.load(weights)
    lower(lowered)
    encoder, decoder = EncoderStep(lowered.encoder, 1), DecoderStep(lowered.decoder, 1)
    graphs = {
        bundle.ENCODER: trace(encoder),
        bundle.DECODER: trace(decoder),
        bundle.RUN_ENCODER: trace(EncoderStep(lowered.encoder, RUN_FRAMES)),
        bundle.RUN_DECODER: trace(DecoderStep(lowered.decoder, RUN_FRAMES)),
    }
    files = {bundle.TENSORS: share_tensors(list(graphs.values()), bundle.TENSORS)}
    files |= {name: graph.SerializeToString() for name, graph in graphs.items()}
    manifest = bundle.Manifest(
        id=bundle.model_id(files),
        sample_rate=SAMPLE_RATE,
        frame_samples=FRAME,
        lag_samples=LAG,
        bitrates=list(BITRATES),
        symbol_bits=[
            [[pitch, *latent] for pitch, latent in zip(*rate, strict=True)]
            for rate in zip(PITCH_BITS, LATENT_BITS, strict=True)
        ],
        symbols=1 + LATENT_SYMBOLS,
        run_frames=RUN_FRAMES,
        encoder_state=encoder.size("state"),
        encoder_history=encoder.size("history"),
        decoder_state=decoder.size("state"),
        decoder_history=decoder.size("history"),
        parameters=sum(weight.numel() for weight in codec.parameters()),
        licence=licence,
        training_data=codec.training_data,
    )
    bundle.write_bundle(folder, manifest, files)
    codec.save(folder / WEIGHTS)
    return manifest
