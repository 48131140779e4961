"""DLPack against NumPy and PyTorch, and foreign ops against what they wrap."""

import ctypes
import gc
import os
import subprocess
import threading
import weakref

import lazuli as lz
import numpy as np
import pytest
import torch
from control_flow import control

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128".split()
DTYPES += ["uint16", "uint32", "uint64"]


def assert_close(ours, expected):
    np.testing.assert_allclose(ours.numpy(), np.asarray(expected), rtol=1e-5, atol=1e-6)


# ---- DLPack ----


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_travels_both_ways(name):
    source = torch.arange(24).reshape(2, 3, 4).to(getattr(torch, name)).permute(2, 0, 1)[1::2]
    ours = lz.from_dlpack(source)
    assert (ours.dtype, ours.stride(), ours.tolist()) == (getattr(lz, name), source.stride(), source.tolist())
    torch.testing.assert_close(torch.from_dlpack(ours), source)
    if name != "bfloat16":
        np.testing.assert_array_equal(np.from_dlpack(ours), source.numpy(), strict=True)


@pytest.mark.parametrize("view", [lambda a: a[::-1, 1::2], lambda a: a[1, 2, ...], lambda a: a[:0], lambda a: a.T])
def test_numpy_views_come_in_and_go_out(view):
    array = view(np.arange(12.0).reshape(3, 4))
    np.testing.assert_array_equal(np.from_dlpack(lz.from_dlpack(array) + 1), array + 1, strict=True)


def test_an_import_is_a_loan_that_ends_with_the_tensor():
    array = np.zeros(3, np.float32)
    alive, ours = weakref.ref(array), lz.from_dlpack(array)
    ours += 2
    assert array.tolist() == [2, 2, 2]
    del array
    assert alive() is not None
    del ours
    lz.sync()
    gc.collect()
    assert alive() is None


def test_read_only_and_copied_imports_leave_their_source_alone():
    frozen, copied = np.ones(3), np.ones(3)
    frozen.flags.writeable = False
    tensors = [lz.from_dlpack(frozen).add_(1), lz.from_dlpack(copied, copy=True).add_(1)]
    assert [t.tolist() for t in tensors] == [[2, 2, 2]] * 2
    assert frozen.tolist() == copied.tolist() == [1, 1, 1]


def test_an_import_that_may_not_copy_borrows_and_refuses_writes_to_read_only_memory():
    array = np.ones(3)
    assert lz.from_dlpack(array, copy=False).add_(1).tolist() == array.tolist() == [2, 2, 2]
    array.flags.writeable = False
    for source in (array, array.__dlpack__(max_version=(1, 0))):
        ours = lz.from_dlpack(source, copy=False)
        with pytest.raises(RuntimeError, match="read-only"):
            ours.add_(1)
        assert ours.tolist() == [2, 2, 2]


def test_a_copied_export_never_changes_under_its_holder():
    ours = lz.ones(4)
    held = np.from_dlpack(ours, copy=True)
    ours.mul_(3)
    held[0] = 7
    assert (ours.tolist(), held.tolist()) == ([3] * 4, [7, 1, 1, 1])
    assert ours.__dlpack_device__() == (1, 0)


def test_unversioned_capsules_work_once():
    assert torch.from_dlpack(lz.arange(3).__dlpack__()).tolist() == [0, 1, 2]
    capsule = np.arange(3).__dlpack__()
    assert lz.from_dlpack(capsule).tolist() == [0, 1, 2]
    with pytest.raises(TypeError, match="unused DLPack capsule"):
        lz.from_dlpack(capsule)


def test_what_dlpack_cannot_carry_is_refused():
    with pytest.raises(RuntimeError, match="no dtype has DLPack's code 10 with 8 bits"):
        lz.from_dlpack(torch.zeros(2, dtype=torch.float8_e4m3fn))
    with pytest.raises(RuntimeError, match="no nested tensors"):
        np.from_dlpack(lz.nested.nested_tensor([lz.ones(2), lz.ones(3)]))


# ---- Foreign ops ----

KERNELS = """
#include <stdint.h>
void convolve(const float *x, int64_t n, const float *w, int32_t k, double gain, float *y) {
    for (int64_t i = 0; i < n - k + 1; i++) {
        y[i] = 0;
        for (int j = 0; j < k; j++) y[i] += gain * x[i + j] * w[j];
    }
}
double norm2(const double *x, int64_t n) { double s = 0; while (n--) s += x[n] * x[n]; return s; }
int32_t halve(const int64_t *x, int64_t *y, int64_t n) {
    while (n--) { if (x[n] % 2) return 5; y[n] = x[n] / 2; }
    return 0;
}
int32_t split(const double *x, int64_t n, double *unit, double *length, int64_t *signs) {
    *length = 0;
    for (int64_t i = 0; i < n; i++) *length += x[i] < 0 ? -x[i] : x[i];
    for (int64_t i = 0; i < n; i++) unit[i] = x[i] / *length, signs[i] = x[i] < 0 ? -1 : 1;
    return *length == 0;
}
int8_t negate(int8_t x) { return -x; }
"""
CONVOLVE = "void(float32[n], int64 n, float32[k], int32 k, float64, out float32[n - k + 1])"
NORM2 = "float64(float64[n], int64 n)"
libm = ctypes.CDLL("libm.so.6")


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    path = tmp_path_factory.mktemp("foreign") / "kernels.so"
    command = [*os.environ.get("CC", "cc").split(), "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(command, input=KERNELS, text=True, check=True)
    return ctypes.CDLL(path)


@pytest.fixture(scope="module")
def j0():
    jn = lz.foreign(
        "jn",
        "float64(int32, float64)",
        libm.jn,
        thread_safe=True,
        partials=lambda n, x, y: (None, (jn(n - 1, x) - jn(n + 1, x)) / 2),
    )
    return lz.foreign("j0", "float64(float64)", libm.j0, thread_safe=True, partials=lambda x, y: -jn(1, x))


def bessel(order, x):
    angles = (np.arange(400) + 0.5) * np.pi / 400
    return np.cos(order * angles - np.asarray(x)[..., None] * np.sin(angles)).mean(-1)


def test_a_scalar_function_fuses_with_its_neighbours(j0):
    array = np.linspace(0, 9, 60000).reshape(200, 300)
    x = lz.tensor(array)
    before = lz.counters()["kernels"]
    found = (j0(x * 2) + 1).numpy()
    assert lz.counters()["kernels"] - before == 1
    np.testing.assert_allclose(found.ravel()[::97], bessel(0, 2 * array.ravel()[::97]) + 1, atol=1e-12)
    assert_close(j0(x.T[::30, ::20]), bessel(0, array.T[::30, ::20]))
    assert_close(j0(2), bessel(0, 2))
    assert j0(lz.zeros(0, 3)).shape == (0, 3)


def test_scalar_arguments_broadcast_and_have_their_own_types(kernels):
    ldexp = lz.foreign("ldexp", "float32(float32, int32)", ctypes.cast(libm.ldexpf, ctypes.c_void_p).value)
    assert ldexp(lz.tensor([[1.0], [3.0]]), lz.arange(3)).tolist() == [[1, 2, 4], [3, 6, 12]]
    assert lz.foreign("negate", "int8(int8)", kernels.negate)(lz.tensor([1, -2, 3])).tolist() == [-1, 2, -3]
    assert lz.foreign("csqrt", "complex64(complex64)", libm.csqrtf)(lz.tensor([-4.0])).tolist() == [2j]
    with pytest.raises(RuntimeError, match="ldexp: argument 1 is float32, which cannot be passed as int32"):
        ldexp(1.0, lz.ones(2))


def test_partials_serve_every_transform_at_any_order(j0):
    array = np.linspace(0.5, 5, 7)
    x = lz.tensor(array)
    assert_close(lz.func.grad(lambda x: j0(x).sum())(x), -bessel(1, array))
    assert_close(lz.func.jvp(j0, (x,), (x,))[1], -bessel(1, array) * array)
    assert_close(lz.func.jacrev(j0)(x), np.diag(-bessel(1, array)))
    second = lz.compile(lz.vmap(lz.func.grad(lz.func.grad(j0))))
    assert_close(second(x), (bessel(2, array) - bessel(0, array)) / 2)


@pytest.mark.parametrize("thread_safe", [False, True])
def test_a_kernel_takes_its_shape_from_its_signature(kernels, thread_safe):
    convolve = lz.foreign("convolve", CONVOLVE, kernels.convolve, thread_safe=thread_safe)
    compiled = lz.compile(lambda x, w, gain: convolve(x + 1, w, gain) * 2)
    torch.manual_seed(0)
    for rows, n, k in [(1, 5, 5), (3, 9, 2), (4, 11, 3), (5, 14, 4), (700, 300, 3)]:
        x, w = torch.rand(n, rows).T, torch.rand(k)
        expected = torch.conv1d(x[:, None] + 1, w[None, None])[:, 0] * 3
        ours, weights = lz.from_dlpack(x), lz.from_dlpack(w)
        assert_close(convolve(ours + 1, weights, 3.0), expected)
        assert_close(compiled(ours, weights, 1.5), expected)
        assert_close(lz.vmap(convolve, in_dims=(0, None, None))(ours + 1, weights, 3.0), expected)
    with pytest.raises(RuntimeError, match="convolve: .*a size is negative"):
        convolve(lz.ones(2), lz.ones(5), 1)


def test_nested_tensors_go_component_by_component(kernels, j0):
    parts = [np.arange(float(n)) for n in (3, 0, 5)]
    nested = lz.nested.nested_tensor(parts)
    norm2 = lz.foreign("norm2", NORM2, kernels.norm2, thread_safe=True)
    assert [p.item() for p in norm2(nested + 1).unbind()] == [14, 0, 55]
    for ours, part in zip(j0(nested * 2).unbind(), parts, strict=True):
        assert_close(ours, bessel(0, 2 * part))


def test_a_kernel_uses_its_own_rules(kernels):
    rules = {
        "jvp": lambda x, y, tangent: 2 * (x * tangent).sum(-1),
        "vjp": lambda x, y, cotangent: 2 * x * cotangent[..., None],
    }
    norm2 = lz.foreign("norm2", NORM2, kernels.norm2, **rules)
    x = lz.arange(6, dtype=lz.float64).view(2, 3)
    expected = torch.func.jacrev(lambda x: (x * x).sum(-1))(torch.from_dlpack(x))
    assert_close(lz.func.jacfwd(norm2)(x), expected)
    assert_close(lz.func.jacrev(norm2)(x), expected)

    batched = lz.vmap(lz.foreign("norm2", NORM2, kernels.norm2, vmap=lambda x: (x * x).sum(-1)))(x)
    assert "foreign" not in lz.dump(batched)
    assert batched.tolist() == [5, 50]


@pytest.mark.parametrize("returned", ["void", "int32"])
@pytest.mark.parametrize("device", ["cpu", "opencl:0"])
def test_a_kernel_may_have_several_results(kernels, returned, device):
    def reference(x):
        length = x.abs().sum(-1)
        return x / length[..., None], length, x.sign().long()

    def jvp(x, unit, length, signs, tangent):
        growth = (signs * tangent).sum(-1)
        return (tangent - unit * growth[..., None]) / length[..., None], growth, None

    def vjp(x, unit, length, signs, of_unit, of_length, _):
        return of_unit / length[..., None] + signs * (of_length - (of_unit * unit).sum(-1) / length)[..., None]

    signature = f"{returned}(float64[n], int64 n, out float64[n], out float64[], out int64[n])"
    split = lz.foreign("split", signature, kernels.split, thread_safe=True, jvp=jvp, vjp=vjp)
    data = np.random.default_rng(0).standard_normal((3, 700, 5))
    x, same = lz.tensor(data, device=device), torch.tensor(data)
    uses = [
        lambda t, f, x: f(x * 2),
        lambda t, f, x: [f(x.transpose(0, 2))[1] + 1],
        lambda t, f, x: t.vmap(f, 1)(x),
        lambda t, f, x: t.func.jvp(lambda x: f(x)[:2], (x,), (x.cos(),))[1],
        lambda t, f, x: [t.func.grad(lambda x: (f(x)[0].sin().sum(-1) * f(x + 1)[1]).sum())(x)],
        lambda t, f, x: [t.func.grad(lambda x: control(t).scan(lambda c, y: f(c + y)[:2], x[0], x)[1].sum())(x)],
    ]
    for use in uses:
        for ours, expected in zip(use(lz, split, x), use(torch, reference, same), strict=True):
            assert_close(ours, expected)
    assert_close(lz.parse_program(lz.dump_program(split, x))(x)[1], reference(same)[1])
    if returned == "int32":
        with pytest.raises(RuntimeError, match="the foreign op split failed with status 1"):
            split(x * 0)[2].tolist()


def test_missing_and_wrong_rules_are_errors(kernels):
    def gradient(**rules):
        return lz.func.grad(lz.foreign("norm2", NORM2, kernels.norm2, **rules))(lz.ones(3, dtype=lz.float64))

    with pytest.raises(RuntimeError, match="the foreign op norm2 has no vjp rule"):
        gradient()
    with pytest.raises(RuntimeError, match="a rule of the foreign op norm2: it gave 2 results, not 1"):
        gradient(vjp=lambda x, y, c: (x, x))
    with pytest.raises(RuntimeError, match="a rule of the foreign op norm2"):
        gradient(vjp=lambda x, y, c: lz.ones(4))
    with pytest.raises(ZeroDivisionError):
        gradient(vjp=lambda x, y, c: 1 / 0)
    assert gradient(vjp=lambda x, y, c: 2 * x * c).tolist() == [2, 2, 2]


@pytest.mark.parametrize("device", ["cpu", "opencl:0"])
def test_a_failure_changes_no_tensor(kernels, j0, device):
    halve = lz.foreign("halve", "int32(int64[n], out int64[n], int64 n)", kernels.halve)
    x = lz.tensor([[4, 8], [2, 12]], device=device)
    x.copy_(halve(x))
    assert x.tolist() == [[2, 4], [1, 6]]
    x.copy_(halve(x))
    with pytest.raises(RuntimeError, match="the foreign op halve failed with status 5"):
        lz.sync()
    assert x.tolist() == [[2, 4], [1, 6]]

    def step(x):
        x.add_(1)
        return halve(x)

    with pytest.raises(RuntimeError, match="failed with status 5"):
        lz.compile(step)(x)
    assert x.tolist() == [[2, 4], [1, 6]]
    assert_close(j0(x.T + 1) * 2, 2 * bessel(0, [[3, 2], [5, 7]]))


def test_registrations_of_one_name_stay_apart():
    floor, ceil = (lz.foreign("rounded", "float32(float32)", f) for f in (libm.floorf, libm.ceilf))
    x = lz.tensor([0.5, 1.5])
    assert [f(x).tolist() for f in (floor, ceil, lz.compile(floor), lz.compile(ceil))] == [[0, 1], [1, 2]] * 2
    assert "= foreign %0 name=rounded" in lz.dump(floor(x))


def test_a_python_callback_runs_on_the_calling_thread():
    threads = set()
    callback = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda x: threads.add(threading.get_ident()) or x)
    assert lz.foreign("same", "float64(float64)", callback)(lz.ones(40000)).sum().item() == 40000
    assert threads == {threading.get_ident()}
    with pytest.raises(ValueError, match="cannot be thread_safe"):
        lz.foreign("same", "float64(float64)", callback, thread_safe=True)


def test_a_saved_program_finds_its_op_by_name(kernels, tmp_path):
    convolve = lz.foreign("convolve", CONVOLVE, kernels.convolve)
    x, w, path = lz.arange(4.0), lz.ones(2), tmp_path / "program"
    lz.save_program(lambda x: convolve(x, w, 2.0), (x,), path)
    assert lz.load_program(path)(x).tolist() == [2, 6, 10]
    lz.foreign("convolve", NORM2, kernels.norm2)
    with pytest.raises(ValueError, match="wrong number of operands"):
        lz.load_program(path)
