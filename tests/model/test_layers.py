import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from contextcodec.model.export.factored import FactoredInverse, FactoredTransform
from contextcodec.model.networks.layers import Stack, recurrence
from contextcodec.model.networks.phases import by_phase
from contextcodec.model.networks.spectra import InverseTransform, Transform


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_a_stack_gives_the_same_in_pieces_of_any_length(lengths):
    stack, x = Stack(8, 2, memory=True), torch.randn(2, sum(lengths), 8)
    whole, _ = stack(x, stack.initial_state(2))
    state, pieces = stack.initial_state(2), []
    for piece in x.split(lengths, 1):
        out, state = stack(piece, state)
        pieces.append(out)
    torch.testing.assert_close(torch.cat(pieces, 1), whole)


@given(st.integers(1, 40))
def test_the_recurrence_equals_its_loop(steps):
    keep, add, last = torch.rand(2, steps, 1), torch.randn(2, steps, 3), torch.randn(2, 1, 3)
    looped = [last]
    for t in range(steps):
        looped.append(keep[:, t : t + 1] * looped[-1] + add[:, t : t + 1])
    torch.testing.assert_close(recurrence(keep, add, last), torch.cat(looped[1:], 1))


def test_part_of_a_block_is_refused():
    with pytest.raises(ValueError, match="whole blocks"):
        by_phase(lambda x, state: ([x], state), [torch.zeros(1, 6, 1)], [])


@pytest.mark.parametrize(("length", "size"), [(256, 256), (640, 640), (320, 480)])
def test_the_factored_transform_is_the_fourier_transform(length, size):
    window, frames = torch.hann_window(length), torch.randn(3, 4, length)
    torch.testing.assert_close(
        FactoredTransform(window, size)(frames), Transform(window, size)(frames), atol=1e-4, rtol=0
    )


def test_the_factored_inverse_is_the_inverse_transform():
    real, imag = torch.randn(2, 3, 4, 241)
    torch.testing.assert_close(FactoredInverse(480)(real, imag), InverseTransform(480)(real, imag))
