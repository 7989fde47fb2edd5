"""A model's id, which files and handshakes carry. It names what the bits mean, and not the graphs that read them."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from contextcodec.model.codec import WEIGHTS, Codec
from contextcodec.model.networks.pitch_coder import PitchCoder
from contextcodec.streaming.codec.bundle import Manifest, read_bundle, shipped_bundles
from contextcodec.streaming.errors import CodecError


def bitstream_hash(codec: Codec, manifest: Manifest) -> str:
    """Of the timing, the bit allocation and the encoder, which holds the codebooks and all that the two ends share.

    So a decoder that was trained further for the same bits keeps the hash. Weights count as a file stores them.
    """
    encoder = codec.encoder
    tensors = [weight.detach().half() for _, weight in sorted(encoder.named_parameters())]
    tensors += [module.codebooks for module in encoder.modules() if isinstance(module, PitchCoder)]
    digest = hashlib.sha256(json.dumps(manifest.wire).encode())
    for tensor in tensors:
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()


def model_id(bitstream: str, nearby: Iterable[Path]) -> str:
    """The id that this bitstream has in a shipped bundle, or in one in any of these folders, or else a new one."""
    for folder in (*(bundle.folder for bundle in shipped_bundles()), *nearby):
        with suppress(CodecError):
            manifest = read_bundle(folder).manifest
            # A bundle of format 1 does not state its bitstream, but has the weights that make it.
            if bitstream == (manifest.bitstream or bitstream_hash(Codec.load(folder / WEIGHTS), manifest)):
                return manifest.id
    return bitstream[:16]
