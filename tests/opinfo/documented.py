"""Differences that docs/differences.md and docs/transforms.md list, as patterns of "name check verdict: reason"."""

DOCUMENTED = [
    r"(add|sub|mul|div\S*|true_divide|floor_divide) \w+ wrong dtype or shape: \[\(torch.(float64|complex128), \(\)\)\]",
    r"\S+ \w+ wrong dtype or shape: .* not \[\(torch.b?complex32",
    r"\S+ error accepted: PyTorch raises TypeError: .*(got \(int, |must be Tensor, not int)",
    r"cat error accepted: .* some elements of the input tensor and the written-to tensor",
    r"int \w+ wrong value: .* not -2147483648",
    r"linspace \w+ wrong value: result 0 has -0.01531",  # PyTorch rounds to bfloat16 at each step.
    r"gather \w+ refused: .* but is uint8",
    r"as_strided\w*\.partial_views (vjp|jvp) (refused|wrong value)",
]
