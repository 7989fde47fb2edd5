import pytest
import torch
import torch.nn.functional as F
import transformers

from contextcodec.model.config import HOP
from contextcodec.model.networks.synthesiser import BANDS
from contextcodec.model.training import discriminators
from contextcodec.model.training.adversary import Adversary
from contextcodec.model.training.alignment import TEMPERATURE, Alignment
from contextcodec.model.training.corpus import NO_PHONE
from contextcodec.model.training.mel import MelLoss
from contextcodec.model.training.recogniser import Recogniser
from contextcodec.model.training.soap import Soap
from contextcodec.model.training.spectral import SpectralLosses


def test_alignment_is_symmetric_infonce_over_the_labelled_frames():
    alignment, context, phones = Alignment(8), torch.randn(50, 8), torch.randint(NO_PHONE, 5, (50,))
    valid = phones != NO_PHONE
    logits = F.normalize(context[valid]) @ F.normalize(alignment.table[phones[valid]]).T / TEMPERATURE
    diagonal = torch.arange(len(logits))
    naive = (F.cross_entropy(logits, diagonal) + F.cross_entropy(logits.T, diagonal)) / 2
    torch.testing.assert_close(alignment(context, phones), naive)


def test_untranscribed_speech_costs_nothing_to_align():
    assert Alignment(8)(torch.randn(20, 8), torch.full((20,), NO_PHONE)) == 0


def test_each_spectral_loss_grows_with_added_noise(blocks):
    def losses(power):
        return SpectralLosses()(blocks, torch.full((1, blocks.shape[1] // HOP + 2, BANDS), power), blocks)

    none, little, much = losses(0.0), losses(1e-5), losses(1e-2)
    assert all(none[name] < little[name] < much[name] for name in none)


def test_the_recogniser_computes_whispers_features():
    name, mel = "openai/whisper-tiny", torch.randn(1, 3000, 80) * 0.3
    reference = transformers.WhisperModel.from_pretrained(name).encoder
    with torch.no_grad():
        ours = reference.layer_norm(Recogniser(name)._features(mel)[-1])
        torch.testing.assert_close(ours, reference(mel.mT).last_hidden_state, atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize(("loss", "trains_codec"), [("critic", False), ("adversarial", True), ("matching", True)])
@pytest.mark.parametrize(
    "make", [discriminators.of_magnitudes, lambda: discriminators.of_dac(2), lambda: discriminators.of_sac(2)]
)
def test_each_adversarial_loss_reaches_one_side_only(blocks, make, loss, trains_codec):
    adversary, made = Adversary(make()), (0.1 * torch.randn(1, 5120)).requires_grad_()
    adversary(made, blocks[:, 5120:10240], bf16=False)[loss].backward()
    assert (made.grad is not None) == trains_codec
    assert all((weight.grad is None) == trains_codec for weight in adversary.parameters())


def fit(widest):
    """The error left in a linear problem whose inputs are strongly correlated."""
    torch.manual_seed(0)
    inputs = torch.randn(256, 16) * torch.logspace(0, -2, 16) @ torch.linalg.qr(torch.randn(16, 16))[0]
    wanted, weight = inputs @ torch.randn(16, 8), torch.zeros(16, 8, requires_grad=True)
    optimiser = Soap([weight], widest)
    for step in range(300):
        weight.grad = None
        error = (inputs @ weight - wanted).square().mean()
        error.backward()
        optimiser.rate.fill_(0.15 * (1 - step / 300))
        optimiser.step()
        if step % 10 == 0:
            optimiser.refresh()
    return error.item()


def test_soap_beats_adam_where_inputs_are_correlated():
    assert fit(widest=16) < fit(widest=0) / 2


def test_a_gradient_that_is_not_finite_changes_nothing():
    weight = torch.ones(3, requires_grad=True)
    weight.grad = torch.tensor([1.0, torch.nan, torch.inf])
    optimiser = Soap([weight], widest=0)
    optimiser.rate.fill_(0.1)
    optimiser.step()
    assert weight.tolist() == [1, 1, 1]


def test_without_rotation_it_is_adamw():
    """While gradients are too short to be clipped."""
    ours, theirs = (torch.ones(5, 6, requires_grad=True) for _ in range(2))
    soap, adamw = Soap([ours], 0, (0.8, 0.99), 0.01), torch.optim.AdamW([theirs], 0.1, (0.8, 0.99), weight_decay=0.01)
    soap.rate.fill_(0.1)
    for _ in range(10):
        ours.grad = theirs.grad = 0.05 * torch.randn(5, 6)
        soap.step()
        adamw.step()
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_the_mel_loss_is_the_log_of_a_gain_at_each_of_its_scales():
    noise = torch.randn(1, 8000) * 0.05
    assert float(MelLoss()(10 * noise, noise)) == pytest.approx(7, abs=0.01)
