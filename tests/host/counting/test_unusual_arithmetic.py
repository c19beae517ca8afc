import pytest
import torch
from torch.nn.attention.flex_attention import flex_attention

import torchbench_native as tb
from torchbench_native.report import terminal


def macs(function, *inputs, **settings):
    counts = tb.count(function, inputs, **settings).counts
    assert not counts.uncounted
    return counts.macs


def test_flex_attention_on_its_first_call_and_later():
    q, k = torch.randn(2, 3, 8, 16), torch.randn(2, 3, 24, 16)
    assert [macs(flex_attention, q, k, k) for _ in range(2)] == [2 * 6 * 8 * 24 * 16] * 2


@pytest.mark.parametrize(
    ("transform", "dtype", "expected"),
    [
        (torch.fft.fft, torch.cfloat, 8 * 5 * 64 * 6 / 2),
        (torch.fft.rfft, torch.float, 8 * 2.5 * 64 * 6 / 2),
        (torch.fft.fft2, torch.cfloat, 5 * 512 * 9 / 2),
        (lambda x: torch.fft.irfft(x, n=128), torch.cfloat, 8 * 2.5 * 128 * 7 / 2),
    ],
)
def test_fourier_transforms(transform, dtype, expected):
    assert macs(transform, torch.randn(8, 64, dtype=dtype)) == expected


def test_grouped_products_end_at_the_last_offset():
    rows, experts = torch.randn(32, 16).bfloat16(), torch.randn(2, 16, 8).bfloat16()
    offsets = torch.tensor([8, 24], dtype=torch.int32)
    assert macs(lambda *given: torch._grouped_mm(*given), rows, experts, offsets) == 24 * 16 * 8


def test_four_bit_products_have_two_values_in_an_element():
    def product(left, right):
        scale = torch.empty(128 * 8, dtype=torch.float8_e4m3fn, device="meta")
        return torch._scaled_mm(left, right.t(), scale, scale, out_dtype=torch.bfloat16)

    packed = torch.empty(128, 64, dtype=torch.float4_e2m1fn_x2, device="meta")
    assert macs(product, packed, packed) == 128**3


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.from_numpy(x.numpy() @ x.numpy()),
        lambda x: torch.from_numpy(x.numpy() @ x.numpy()).relu(),
        lambda x: x.numpy() @ x.numpy(),
        lambda x: sum(range(99)),
    ],
)
def test_work_outside_torch_is_unknown_and_not_zero(function):
    result = tb.count(function, torch.randn(4, 4))
    assert result.counts.uncounted == ["code outside torch"] and "unknown" in str(result.counts)
    assert "not known" in terminal.render(result) and "at least 0" not in terminal.render(result)


@pytest.mark.parametrize("function", [torch.relu, torch.nn.Identity(), lambda x: x.sum().item()])
def test_elementwise_work_is_still_zero(function):
    assert macs(function, torch.randn(4, 4)) == 0
