import pytest
import torch

from contextcodec.model.config import PHASES, ModelConfig
from contextcodec.model.networks.fake_quant import RECTIFIED, SIGNED
from contextcodec.model.networks.quantiser import Quantiser


@pytest.mark.parametrize("mode", range(ModelConfig().wire().modes))
def test_each_stage_takes_the_nearest_entry_that_its_bits_can_name(mode):
    quantiser, place = Quantiser(ModelConfig()).requires_grad_(False), torch.full((1, 50), mode)
    vector = quantiser.normalise(torch.randn(1, 50, quantiser.owned.shape[1]), place)
    own = quantiser.owned[mode].bool()
    assert vector.count_nonzero(-1).unique() == ModelConfig.latent_dimensions[mode // PHASES]

    indices, left = quantiser.search(vector, place), vector[0][:, own]
    bits = [*ModelConfig.latent_bits[mode // PHASES][mode % PHASES], 0, 0]
    for stage, codebook in enumerate(quantiser.codebooks):
        entries = codebook[: 2 ** bits[stage], own]
        assert torch.equal(indices[0, :, stage], torch.cdist(left.double(), entries.double()).argmin(1))
        left = left - entries[indices[0, :, stage]]
    torch.testing.assert_close((vector - quantiser.look_up(indices, place))[0][:, own], left)


@pytest.mark.parametrize("grid", [SIGNED, RECTIFIED])
def test_a_grid_has_256_values_and_passes_gradients_within_them(grid):
    x = torch.linspace(-10, 10, 5000, requires_grad=True)
    held = grid.hold(x, rounded=True)
    held.sum().backward()
    assert torch.equal((held / grid.step + grid.zero).round().unique(), torch.arange(256.0))
    assert torch.equal(x.grad, (grid.hold(x, rounded=False) == x).float())
