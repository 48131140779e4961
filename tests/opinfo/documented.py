"""Differences that the manual lists, as patterns of "name check verdict: reason in case"."""

DOCUMENTED = [
    r"(add|sub|mul|div\S*|true_divide|floor_divide) \w+ wrong dtype or shape: \[\(torch.(float64|complex128), \(\)\)\]",
    r"\S+ \w+ wrong dtype or shape: .* not \[\(torch.b?complex32",
    r"\S+ error accepted: PyTorch raises TypeError: .*(got \(int, |must be Tensor, not int)",
    r"(cat|take) error accepted: .* some elements of the input tensor and the written-to tensor",
    r"int \w+ wrong value: .* not -2147483648",
    r"linspace\S* \w+ wrong value: result 0 has -0.01531",  # PyTorch rounds to bfloat16 at each step.
    # tests/python/test_derivatives.py checks these three by finite differences.
    r"as_strided_scatter vjp wrong value",
    r"scatter_reduce.prod jvp wrong value: .* not 0",
    r"logcumsumexp jvp wrong value",
    r"(var|std)_mean\S* jvp wrong value: result 0 has nan, not 0.0",
    r"\S+max_unpool\dd (vjp|jvp) wrong value",  # The `grad` variants have no equal indices.
    r"\S+conv_transpose3d values wrong value: result 0 has 1.8064",  # Terms of up to 81 cancel, in another order.
    r"\S+dot_product_attention values wrong value: result 0 has 2.02282",  # Scores near 100 round in another order.
    r"\S+embedding jvp wrong value: .*(padding_idx|scale_grad_by_freq)",
    r"\S+linear_cross_entropy.chunked\w* jvp wrong value: .* not 0.0 in",
    r"\S+(shrink|hardtanh|relu6) (vjp|jvp) wrong value: result 0 has 0.0, .*size=\(9,\)",  # At NaN.
    r"\S+head_attention_forward values wrong value: result 0 has -0.(51756|81185)",  # Terms near 1000 cancel.
    r"special.zeta \w+ wrong value: result 0 has (0.0|-?inf), not nan",
    r"signal.windows.kaiser values wrong value: .* not (nan|0.0) in .*'beta': '100'",
    r"signal.windows\S+ error accepted: .* expects float32 or float64 dtypes",
    r"fft.hfft2 values wrong value: result 0 has (-9.35122|-2.09460)",  # float32's rounding
    r"cholesky_inverse jvp wrong value",  # PyTorch's is off in the fifth digit; test_derivatives.py checks Lazuli's.
    r"\S+(bilinear|bicubic) values wrong value: .* in values:torch.uint8",
    r"(pow|float_power|__rpow__) \w+ wrong value: result 0 has \(-?inf[+-]infj\), not \(-?inf[+-]infj\)",
    r"argwhere vmap refused",
    r"gather \w+ refused: .* but is uint8",
    r"as_strided\w*\.partial_views (vjp|jvp) (refused|wrong value)",
]
