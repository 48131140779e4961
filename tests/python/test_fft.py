"""Fourier transforms on each route through the kernels, and the factories for which PyTorch has no samples."""

import lazuli
import pytest
import torch
from test_linalg import assert_matches, matrices, ours

# Every radix; large primes, which convolve; and long rows of both kinds.
LENGTHS = [*range(1, 18), 30, 32, 49, 61, 67, 121, 134, 400, 1024, 1031, 2048, 2187, 4099, 6000, 8198, 61 * 61, 1 << 15]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_every_length_and_layout_matches_pytorch(name, dtype):
    tolerance = 16 * torch.finfo(dtype).eps
    for length in LENGTHS:
        x = matrices(19 if length < 2000 else 2, length, dtype=dtype if name == "rfft" else dtype.to_complex())
        want = getattr(torch.fft, name)(x.to(torch.promote_types(x.dtype, torch.float64)), length)
        want = want.to(dtype.to_complex() if want.is_complex() else dtype)
        transform = getattr(lazuli.fft, name)
        assert_matches(transform(ours(x), length), want, tolerance)
        assert_matches(transform(ours(x.T), length, 0), want.T, tolerance)


def test_views_are_read_where_they_lie():
    x = matrices(9, 48)
    for view in (
        lambda x: x[:, ::3],
        lambda x: x[:, :1].expand(9, 12),
        lambda x: x.unfold(1, 16, 2),
        lambda x: x.flip(1),
    ):
        assert_matches(lazuli.fft.rfft(view(ours(x))), torch.fft.rfft(view(x)))


def test_a_row_of_nan_spoils_no_other():
    x = ours(matrices(5, 64))
    x[2] = float("nan")
    assert lazuli.fft.rfft(x).isnan().any(1).tolist() == [False, False, True, False, False]


def test_one_trace_serves_every_length():
    def smoothed(t, x):
        return t.fft.irfft(t.fft.rfft(x, 2 * x.shape[1]) * 0.5, x.shape[1])

    compiled = lazuli.compile(lambda x: smoothed(lazuli, x))
    for turn, length in enumerate([10, 12, 67, 5000]):
        if turn == 2:
            traces = lazuli.counters()["traces"]
        assert_matches(compiled(ours(matrices(3, length))), smoothed(torch, matrices(3, length)))
    assert lazuli.counters()["traces"] == traces


def test_istft_undoes_stft():
    x, framing = matrices(2, 4000), {"n_fft": 400, "hop_length": 160, "window": lazuli.hann_window(400).double()}
    assert_matches(lazuli.istft(lazuli.stft(ours(x), return_complex=True, **framing), length=4000, **framing), x)


@pytest.mark.parametrize("length", [0, 1, 2, 9, 10])
def test_frequencies_and_windows_match_pytorch(length):
    for name in ("fftfreq", "rfftfreq") * (length > 0):
        assert_matches(getattr(lazuli.fft, name)(length, 0.25), getattr(torch.fft, name)(length, 0.25), 1e-6)
    for name in ("hann", "hamming", "blackman", "bartlett", "kaiser"):
        for periodic in (True, False):
            got, want = (getattr(t, f"{name}_window")(length, periodic, dtype=t.float64) for t in (lazuli, torch))
            torch.testing.assert_close(torch.from_dlpack(got), want)
