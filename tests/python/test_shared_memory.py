"""Memory that Lazuli shares with other libraries behaves as PyTorch's does, and what that costs."""

import gc
import random
import threading
import weakref

import lazuli as lz
import numpy as np
import pytest
import torch
from op_table import CASES
from operands import alternatives
from outcomes import flatten

IMPORTS = ["from_numpy", "as_tensor", "from_dlpack"]
EXPORTS = {
    "numpy": lambda x: x.numpy(),
    "asarray": np.asarray,
    "dlpack": np.from_dlpack,
    "torch": lambda x: torch.from_dlpack(x).numpy(),
    "capsule": lambda x: torch.from_dlpack(x.__dlpack__()).numpy(),
}
SIZES = [4, 4096]  # a small array gets a snapshot, and a large one is computed from


def growth(counter, function):
    lz.sync()
    before = lz.counters()[counter]
    kept = function()
    grown = lz.counters()[counter] - before
    del kept
    return grown


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", IMPORTS)
def test_an_import_needs_no_sync_in_either_direction(name, size):
    array = np.zeros(size, "float32")
    x, seen = getattr(lz, name)(array), []
    for i in range(3):
        array[:] = i
        seen += [x.clone()[1], x.sum() / size, (x[:2] + lz.zeros(4096, 1))[7, 1], x.sort().indices[0] + x.max(0).values]
    assert [t.item() for t in seen] == [0] * 4 + [1] * 4 + [2] * 4
    x[1:].mul_(3)
    assert array[:3].tolist() == [2, 6, 6]
    lz.exp(lz.zeros(size), out=x)
    x[lz.tensor([0, 2])] = 5
    assert array[:4].tolist() == [5, 1, 5, 1]


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_shares_the_tensor_s_memory(export):
    base = lz.arange(12.0).view(3, 4) * 1
    before, array = base * 1, EXPORTS[export](base.t()[1:])
    array[0, 0] = -1
    between = base * 1
    base.mul_(2)
    assert array[0].tolist() == [-2, 10, 18]
    assert (before[0, 1].item(), between[0, 1].item(), base[0, 1].item()) == (1, -1, -2)
    del base, before, between
    lz.ones(12).mul(7).eval()
    assert array[0].tolist() == [-2, 10, 18]


def test_a_tensor_is_lazy_and_packed_again_once_its_exports_are_gone():
    x, w = lz.randn(256, 256).eval(), lz.randn(256, 256).eval()
    product = lz.compile(lambda x: x @ w)
    for _ in range(3):
        product(x)
    array = w.numpy()
    for value in (0, 1, 2):
        array[:] = value
        assert lz.equal(product(lz.ones(256, 256)), lz.full((256, 256), 256.0 * value))
    released_elsewhere = [array]
    del array
    thread = threading.Thread(target=released_elsewhere.clear)
    thread.start()
    thread.join()
    assert growth("syncs", lambda: w.add_(1).sum()) == 0
    assert growth("packed_reuses", lambda: [product(x) for _ in range(4)]) > 0


def test_what_cannot_be_shared_is_read_only_or_refused():
    def write_inside(x):
        with pytest.raises(ValueError, match="read-only"):
            x.numpy()[0] = 1
        return x.sum()

    lz.func.grad(write_inside)(lz.ones(2))
    conjugated = lz.tensor([1j]).conj()
    assert conjugated.numpy().tolist() == [-1j] and not np.asarray(conjugated).flags.writeable
    with pytest.raises(BufferError, match="conjugated"):
        torch.from_dlpack(conjugated)
    with pytest.raises(ValueError, match="conjugated"):
        np.asarray(conjugated, copy=False)


def test_a_copy_that_is_asked_for_is_writable_and_apart():
    x = lz.zeros(2)
    for copy in (np.array(x), np.from_dlpack(x, copy=True), np.asarray(x, "float64")):
        copy[0] = 1
    assert x.tolist() == [0, 0]


def test_views_are_free_and_a_chain_copies_nothing():
    array = np.ones((512, 512), "float32")
    x = lz.from_numpy(array)
    assert growth("syncs", lambda: x.t()[3:].unsqueeze(0).expand(2, -1, -1)) == 0
    assert growth("live_bytes", lambda: x.t()[3:]) == 0
    assert growth("bytes_written", lambda: x.sum().item()) < 4096
    assert growth("kernels", lambda: ((x * 2 + 1).tanh() - 3).eval()) == 2
    assert growth("bytes_written", lambda: x[7] + lz.zeros(4096, 1)) == array[7].nbytes


def test_a_small_shared_operand_leaves_the_rest_fused():
    bias, x = lz.from_numpy(np.ones(2048, "float32")), lz.ones(64, 2048).eval()
    assert growth("kernels", lambda: (x * 2 + bias).relu().eval()) == 1


def test_a_compiled_call_copies_nothing():
    given, weights = np.ones((64, 64), "float32"), np.ones((64, 64), "float32")
    x, w = lz.from_numpy(given), lz.from_numpy(weights)
    step = lz.compile(lambda x: x.add_(w).sum())
    step(x)
    weights[:] = 3
    assert growth("copies", lambda: step(x)) == 0 and given[0, 0] == 5
    assert growth("live_bytes", lambda: step(x)) == 4 and not step.plain_calls


TRANSFORMS = {
    "grad": lambda t, f, x: t.func.grad(f)(x),
    "vjp": lambda t, f, x: t.func.vjp(f, x)[1](t.tensor(1.0))[0],
    "jvp": lambda t, f, x: t.func.jvp(f, (x,), (t.ones_like(x),))[1],
    "vmap": lambda t, f, x: t.vmap(f)(x),
    "vmap of grad": lambda t, f, x: t.vmap(t.func.grad(f))(x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_write_to_a_transforms_argument_is_in_the_array_at_once(name):
    def outcome(t):
        array, seen = np.arange(6, dtype="float32").reshape(2, 3), []

        def f(x):
            for _ in range(2):
                (x if name in ("jvp", "vmap") else x.detach()).add_(2)
                seen.append(array.tolist())
            return (x * x).sum() * float(array.sum())

        return TRANSFORMS[name](t, f, t.from_numpy(array)).tolist(), seen, array.tolist()

    assert outcome(lz) == outcome(torch)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("through_argument", [True, False])
def test_a_write_by_an_op_does_not_hide_a_change_to_the_array(order, through_argument):
    array = np.ones((2, 3), "float32")
    given = lz.from_numpy(array)

    def f(x):
        for step in [lambda: (x if through_argument else given).add_(1), lambda: array.fill(7)][::order]:
            step()
        return x.sum()

    with pytest.raises(RuntimeError, match="the memory that argument 0 shares was changed"):
        lz.vmap(f)(given)


@pytest.mark.parametrize("transform", [lz.func.grad, lz.func.vmap, lz.func.jacfwd])
@pytest.mark.parametrize("part", [np.s_[:], np.s_[1:3], np.s_[:, 1:4], np.s_[::2, ::2], np.s_[1, 2:]])
def test_a_transform_refuses_a_change_to_the_array_beneath_its_argument(transform, part):
    array, inside = np.ones((4, 5), "float32"), np.zeros((4, 5), bool)
    inside[part] = True
    x = lz.from_numpy(array)[part].t()
    for place in np.ndindex(array.shape):

        def changing(x, place=place):
            array[place] += 1
            return x.sum()

        if inside[place]:
            with pytest.raises(RuntimeError, match="the memory that argument 0 shares was changed"):
                transform(changing)(x)
        else:
            assert transform(changing)(x).tolist() == transform(lz.sum)(x).tolist()
    assert (array == 2).all()


def test_a_compiled_function_follows_a_shape_that_changes_and_changes_back():
    matrix = lz.tensor([[1, 2], [3, 4]])
    first_row = lz.compile(lambda x: x * matrix[0])
    for expected in [[1, 2], [1, 3]] * 3:
        assert first_row(lz.tensor(1)).tolist() == expected
        matrix.transpose_(0, 1)


def test_a_loop_in_a_transform_keeps_one_snapshot_of_a_weight():
    weights = np.eye(128, dtype="float32")
    w = lz.from_numpy(weights)

    def loss(h):
        for turn in range(20):
            weights[0, 0] = 2 if turn == 19 else 1
            h = h @ w.t()
        return h.sum()

    assert growth("live_bytes", lambda: lz.func.grad(loss)(lz.ones(128))) <= 3 * weights.nbytes
    assert lz.func.grad(loss)(lz.ones(128))[:2].tolist() == [2, 1]


@pytest.mark.parametrize("size", SIZES)
def test_derivatives_keep_the_values_that_they_were_made_from(size):
    arrays = [np.full(size, 2, "float32") for _ in range(3)]
    x, scale, seed = map(lz.from_numpy, arrays)
    exported_later = lz.full((size,), 2.0).eval()
    _, pull = lz.func.vjp(lambda x: x * x * scale * exported_later, x)
    _, tangent = lz.func.jvp(lambda x: x * x, (x,), (seed,))
    (early,) = pull(seed)
    for array in (*arrays, exported_later.numpy()):
        array[:] = 0
    assert (early[0].item(), pull(lz.ones(size))[0][0].item(), tangent[0].item()) == (32, 16, 8)


def test_a_bad_index_in_a_shared_op_raises_at_once_and_writes_nothing():
    array = np.zeros(4096, "float32")
    x = lz.from_numpy(array)
    with pytest.raises(IndexError):
        x.index_add_(0, lz.tensor([1, 4096]), lz.ones(2))
    with pytest.raises(IndexError):
        x.index_select(0, lz.tensor([4096]))
    assert not array.any() and x.add_(1).sum().item() == 4096


@pytest.mark.parametrize("wrap", [lambda f: f, lz.compile])
def test_overlapping_imports_of_different_dtypes_see_each_other(wrap):
    array = np.zeros(4, "int32")
    words, octets, odd = lz.from_numpy(array), lz.from_numpy(array.view("uint8")), lz.from_numpy(array[1::2])

    @wrap
    def step(words, octets):
        words.add_(1)
        octets[1::4] += 1
        odd.mul_(2)
        return words.sum()

    assert [step(words, octets).item() for _ in range(2)] == [257 * 6, 257 * 16]
    assert array.tolist() == [257 * 2, 257 * 6] * 2


def test_an_import_of_an_export_is_an_alias():
    x = lz.arange(4.0)
    y = lz.from_numpy(x.numpy()[1:])
    y.copy_(x[:3])
    x.mul_(2)
    assert (x.tolist(), y.tolist()) == ([0, 0, 2, 4], [0, 2, 4])


def test_read_only_memory_is_shared_and_never_written(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((64, 64), "float32"))
    mapped, writer = (np.load(tmp_path / "a.npy", mmap_mode=mode) for mode in ("r", "r+"))
    strict = [lz.from_numpy(mapped), lz.from_dlpack(mapped, copy=False)]
    lenient = [lz.as_tensor(mapped), lz.from_dlpack(mapped)]
    lz.from_numpy(writer).add_(1)
    assert [t[3, 3].item() for t in strict + lenient] == [2] * 4
    bump = lz.compile(lambda x: x.add_(1))
    for t in strict:
        for write in (lambda x: x[0].zero_(), bump, lz.vmap(lambda x: x.add_(1))):
            with pytest.raises(RuntimeError, match="read-only"):
                write(t)
        assert not t.numpy().flags.writeable
    assert [lenient[0].add_(1)[3, 3].item(), bump(lenient[1])[3, 3].item(), mapped[3, 3]] == [3, 3, 2]


def test_a_loan_outlasts_the_arrays_made_from_it():
    array = np.ones(3)
    alive, x = weakref.ref(array), lz.from_numpy(array)
    exported = x.numpy()
    with pytest.raises(RuntimeError, match="still uses"):
        x.end_loan()
    del array, x
    assert alive() is not None and exported.tolist() == [1, 1, 1]
    del exported
    gc.collect()
    assert alive() is None


def inside_a_large_array(array):
    part = np.zeros(array.size + 4096, array.dtype)[1 : array.size + 1].reshape(array.shape)
    part[...] = array
    return part, lz.from_numpy(part.base)[1 : array.size + 1].view(array.shape)


@pytest.mark.filterwarnings("ignore")
def test_no_op_leaves_a_read_or_a_write_for_later():
    r = np.random.default_rng(0)
    for case in CASES:
        operands = alternatives(case.operands.replace("*", "40,37"))[0]
        if not operands or any(o.is_nested for o in operands) or case.dtypes[0] == "bfloat16":
            continue
        arrays = [np.array(o.draw(r, case.dtypes[0]), o.dtype(case.dtypes[0])) for o in operands]
        outcomes = []
        for share in (lambda a: (None, lz.tensor(a)), lambda a: (a, lz.from_numpy(a)), inside_a_large_array):
            memories, tensors = zip(*(share(a.copy()) for a in arrays), strict=True)
            lz.manual_seed(0)
            results = [y for y in flatten(case.call(lz, *tensors)) if isinstance(y, lz.Tensor) and not y.is_nested]
            results = [y for y in results if not any(y.shares_storage(x) for x in tensors)]
            written = [np.array(x if memory is None else memory) for x, memory in zip(tensors, memories, strict=True)]
            for memory in memories:
                if memory is not None:
                    memory[...] = 0
            outcomes.append(written + [np.array(y.to(lz.complex128)) for y in results])
        for shared in outcomes[1:] if "as_strided" not in case.ops else outcomes[1:2]:
            for got, expected in zip(shared, outcomes[0], strict=True):
                np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5, err_msg=case.name)


def run_random_steps(t, seed):
    """Writes from both sides, imports, exports and reads whose values are looked at only in the end."""
    choose = random.Random(seed)
    size = choose.choice([8, 2048])
    arrays, tensors, results = [np.arange(4.0 * size)], [t.arange(size, dtype=t.float64)], []

    def combine(a, b):
        a.add_(1)
        b.mul_(-1)
        return a + b

    compiled = combine if t is torch else lz.compile(combine)
    for _ in range(40):
        a, b, array = choose.choice(tensors), choose.choice(tensors), choose.choice(arrays)
        step, number = choose.choice([1, 2, 4]), choose.randrange(5)
        match choose.randrange(9):
            case 0 | 1:
                fits = array[number::step][:size] if len(array) >= step * size + number else array[:size]
                tensors.append(t.from_numpy(fits))
            case 2:
                arrays.append(a.numpy())
            case 3:
                array[number::step] += 1
            case 4:
                a[number::step] -= 2
            case 5:
                a.copy_(b.flip(0))
            case 6:
                tensors.append(a - b)
            case 7:
                results += [a.sum(), a[:2] * b[1], array.copy()]
            case 8:
                results.append(compiled(a, b))
    return [r.tolist() for r in results + tensors + arrays]


def test_random_steps_agree_with_torch():
    for seed in range(40):
        assert run_random_steps(lz, seed) == run_random_steps(torch, seed), seed
