"""Indexing by tensors and masks: generated keys against PyTorch, and how much memory a lookup or a write moves."""

import random

import lazuli
import numpy as np
import pytest
import torch


def strided(t, shape, rng):
    """A view of this shape with some order of axes, steps and offsets, and all of its storage."""
    order = rng.sample(range(len(shape)), len(shape))
    steps = [rng.choice([1, 1, 1, 2, 3]) for _ in shape]
    starts = [rng.choice([0, 0, 1]) for _ in shape]
    full = [start + size * step for start, size, step in zip(starts, shape, steps)]
    whole = t.tensor(np.arange(np.prod(full), dtype="float32"))
    if rng.random() < 0.5:
        whole = whole.view([full[axis] for axis in order]).clone()
    view = whole.view([full[axis] for axis in order]).permute(np.argsort(order).tolist())
    return view[tuple(slice(start, None, step) for start, step in zip(starts, steps))], whole


def random_key(shape, rng, may_mask=True):
    """A key whose tensors are arrays. All of those broadcast, since their last dimensions have one length."""
    key, dim, length = [], 0, rng.choice([1, 2, 3])
    arrays = np.random.default_rng(rng.getrandbits(32))
    while dim < len(shape) and (not key or rng.random() < 0.9):
        size = shape[dim]
        kind = rng.choice(["all", "slice", "int", "0-d", "new", "ellipsis", "mask", "list", "list", "list"])
        if kind == "mask" and may_mask:
            sizes = shape[dim : dim + rng.choice([1, 1, 2])]
            mask = np.zeros(np.prod(sizes), bool)
            mask[arrays.permutation(mask.size)[: length if mask.size >= length else 1]] = True
            key.append(mask.reshape(sizes))
            dim += len(sizes)
        elif kind == "new":
            key.append(None)
        elif kind == "ellipsis" and not any(item is ... for item in key):
            key.append(...)
            dim = rng.randint(dim, len(shape))
            key += [arrays.integers(-size, size, length) for size in shape[dim:]]
            break
        else:
            index = arrays.integers(-size, size, rng.choice([(length,), (length,), (2, 1), (2, length), (1,)]))
            basic = {"all": slice(None), "slice": slice(rng.randrange(size), None, rng.choice([1, 2]))}
            basic |= {"int": rng.randrange(-size, size), "0-d": np.array(rng.randrange(-size, size))}
            key.append(basic.get(kind, index.astype(rng.choice(["int64", "int64", "int32"]))))
            dim += 1
    return key


def tensors_in(t, key):
    return [t.tensor(item) for item in key if isinstance(item, np.ndarray)]


def with_tensors(key, tensors):
    tensors = iter(tensors)
    return tuple(next(tensors) if isinstance(item, np.ndarray) else item for item in key)


def case(seed, may_mask=True):
    rng = random.Random(seed)
    shape = [rng.choice([1, 2, 3, 4, 5]) for _ in range(rng.randint(1, 4))]
    return shape, random_key(shape, rng, may_mask)


def read_and_write(key):
    def f(x, *tensors):
        at = with_tensors(key, tensors)
        found = x[at] * 1
        x[at] = found * 2 + 1  # equal indices get equal values
        x[at] += 3
        return found

    return f


def strides_that_matter(x):
    return [stride for size, stride in zip(x.shape, x.stride()) if size > 1]


SEEDS = 400


def test_generated_keys_match_pytorch():
    def run(t, seed):
        shape, key = case(seed)
        x, whole = strided(t, shape, random.Random(seed))
        at = with_tensors(key, tensors_in(t, key))
        taken = x[at]
        seen = [taken.tolist(), tuple(taken.shape), strides_that_matter(taken)]
        seen += [read_and_write(key)(x, *tensors_in(t, key)).tolist(), whole.tolist()]
        x[at] = -1
        return [*seen, whole.tolist()]

    for seed in range(SEEDS):
        assert run(lazuli, seed) == run(torch, seed), (seed, case(seed))


@pytest.mark.parametrize("saves", [False, True])
def test_generated_keys_in_programs(saves, tmp_path):
    for seed in range(SEEDS // 4):
        shape, key = case(seed, may_mask=False)
        (x, whole), (expected, expected_whole) = (strided(t, shape, random.Random(seed)) for t in (lazuli, torch))
        f = read_and_write(key)
        if saves:
            lazuli.save_program(f, (x, *tensors_in(lazuli, key)), tmp_path / "f.safetensors")
        program = lazuli.load_program(tmp_path / "f.safetensors") if saves else lazuli.compile(f)
        assert program(x, *tensors_in(lazuli, key)).tolist() == f(expected, *tensors_in(torch, key)).tolist(), seed
        assert whole.tolist() == expected_whole.tolist(), seed
        assert saves or program.plain_calls == 0, program.plain_reason


def test_generated_keys_under_vmap():
    for seed in range(SEEDS // 4):
        shape, key = case(seed, may_mask=False)
        f = read_and_write(key)
        (x, whole), (expected, expected_whole) = (strided(t, [2, *shape], random.Random(seed)) for t in (lazuli, torch))
        batches = [np.stack([item, -1 - item]) for item in key if isinstance(item, np.ndarray)]
        found = lazuli.vmap(f)(x, *map(lazuli.tensor, batches))
        examples = [f(expected[i], *(torch.tensor(batch[i]) for batch in batches)).tolist() for i in range(2)]
        assert (found.tolist(), whole.tolist()) == (examples, expected_whole.tolist()), seed


def test_generated_keys_have_pytorchs_derivatives():
    def run(t, seed):
        shape, key = case(seed)
        x, at = strided(t, shape, random.Random(seed))[0], with_tensors(key, tensors_in(t, key))

        def f(x):
            y = x * 2
            y[at] = -1
            return (x[at] * x[at]).sum() + (y * x).sum()

        return t.func.grad(f)(x).tolist(), t.func.jvp(f, (x.clone(),), (t.ones_like(x),))[1].tolist()

    for seed in range(SEEDS // 4):
        ours, theirs = run(lazuli, seed), run(torch, seed)
        assert ours[0] == theirs[0] and ours[1] == pytest.approx(theirs[1], rel=1e-5), seed


@pytest.mark.parametrize("accumulate", [False, True])
def test_the_values_of_a_write_have_a_gradient(accumulate):
    def run(t):
        at = t.tensor([2, 0, -2]), t.tensor([[1], [3]])
        f = lambda x, v: x.permute(0, 2, 1).index_put(at, v, accumulate).square().sum()
        gradients = t.func.grad(f, (0, 1))(t.arange(24.0).view(3, 2, 4), t.arange(6.0).view(3, 2))
        return [gradient.tolist() for gradient in gradients]

    assert run(lazuli) == run(torch)


@pytest.mark.parametrize("layout", ["expand(3, 4, 5)", "as_strided((3, 4, 5), (1, 1, 0))"])
def test_a_source_may_overlap_itself(layout):
    def run(t):
        x = eval(f"t.arange(20.0).view(4, 5).{layout}")
        return x[[2, 0], :, [1, -1]].tolist(), x[:, [3, 1]].tolist(), x[[1], [2]].tolist()

    assert run(lazuli) == run(torch)


@pytest.mark.parametrize("part", ["conj()", "real", "imag", "conj().imag"])
def test_a_part_of_a_complex_tensor_is_indexed(part):
    def run(t):
        z = t.tensor(np.arange(12).reshape(3, 4) * (1 + 2j))
        x = eval(f"z.{part}")
        x[[2, 0], [1, -1]] = x[[1, 1], [0, 2]] * 3
        return z.tolist()

    assert run(lazuli) == run(torch)


@pytest.mark.parametrize("shape", [(), (0,), (7,), (3, 0, 2), (2, 3, 4), (5, 1, 1)])
@pytest.mark.parametrize("dtype", ["bool", "int8", "float32", "complex64"])
def test_nonzero(shape, dtype):
    values = np.random.default_rng(0).integers(0, 2, shape).astype(dtype)
    if dtype == "float32" and values.size > 1:
        values.flat[:2] = np.nan, -0.0

    def run(t):
        x = t.tensor(values).transpose(0, -1)
        found = x.nonzero()
        strides = strides_that_matter(found) if found.numel() else None
        return found.tolist(), tuple(found.shape), strides, [i.tolist() for i in t.nonzero(x, as_tuple=True)]

    assert run(lazuli) == run(torch)


def test_a_nested_tensor_is_indexed_within_its_components():
    parts = [np.arange(n * 6.0).reshape(n, 3, 2) for n in (2, 0, 3)]
    x, i = lazuli.nested.nested_tensor(parts), [1, -2]
    assert [part.tolist() for part in x[:, :, i, i]] == [part[:, i, i].tolist() for part in parts]
    assert x[2, i].tolist() == parts[2][i].tolist()
    x[:, :, i, 0] = -1
    x[x > 9] = 0
    for part in parts:
        part[:, i, 0] = -1
        part[part > 9] = 0
    assert [part.tolist() for part in x] == [part.tolist() for part in parts]
    for key in (i, (slice(None), i)):
        with pytest.raises(RuntimeError, match="counts its components|is ragged"):
            x[key]


# ---- What moves ----


def counted(name, work):
    lazuli.sync()
    before = lazuli.counters()[name]
    kept = work()
    lazuli.sync()
    del kept
    return lazuli.counters()[name] - before


CACHES = {
    "contiguous": lambda: lazuli.rand(4, 8, 256, 32),
    "one sequence": lambda: lazuli.rand(1, 8, 256, 32),
    "flat": lambda: lazuli.rand(4 * 8 * 256 * 32).view(4, 8, 256, 32),
    "permuted": lambda: lazuli.rand(256, 32, 4, 8).permute(2, 3, 0, 1),
    "one layer": lambda: lazuli.rand(2, 4, 8, 256, 32)[1],
    "stepped": lambda: lazuli.rand(4, 8, 600, 40)[:, :, 1:513:2, 3:35],
}
WRITES = [
    "cache[b, :, p] = v",
    "cache[b, :, p] = v; cache[b, :, p + 1] = v; cache[b, 2, p] = v[:, 0]",
    "cache[b[0], :, p[0]] = v[0]",
    "cache[b, :, p] = v; cache[:, 3, p] = v[:, 0]; cache[0, :, 7] = v[0]",
    "cache[:, :, p, p] = 0",
    "cache.index_put_((b, b, p), v[:, 0], accumulate=True)",
    "cache.scatter_(2, p.view(1, 1, 2, 1), 5.0)",
]
FEW_BYTES = 24 << 10  # the smallest cache has 256 KB


def as_function(statement):
    names = {}
    exec(f"def f(cache, b, p, v): {statement}; return v + 1", names)
    return names["f"]


@pytest.mark.parametrize("cache", CACHES)
@pytest.mark.parametrize("statement", WRITES)
@pytest.mark.parametrize("how", ["eager", "compiled", "saved"])
def test_a_write_moves_only_what_it_indexes(how, statement, cache, tmp_path):
    args = CACHES[cache](), lazuli.tensor([0, -1]), lazuli.tensor([9, 3]), lazuli.rand(2, 8, 32)
    expected = [torch.tensor(x.numpy()) for x in args]
    f = program = as_function(statement)
    if how == "saved":
        lazuli.save_program(f, args, tmp_path / "f.safetensors")
    if how != "eager":
        program = lazuli.compile(f) if how == "compiled" else lazuli.load_program(tmp_path / "f.safetensors")
    for _ in range(2):
        assert counted("bytes_written", lambda: program(*args)) < FEW_BYTES
        f(*expected)
    assert np.array_equal(args[0].numpy(), expected[0].numpy())
    assert how != "compiled" or program.plain_calls == 0


@pytest.mark.parametrize("cache", CACHES)
def test_a_lookup_moves_only_what_it_indexes(cache):
    x, b, p = CACHES[cache](), lazuli.tensor([0, -1]), lazuli.tensor([9, 3])
    assert counted("bytes_written", lambda: x[b, :, p]) < FEW_BYTES
    at_positions = lazuli.compile(lambda x, h, d: x[:, h, :9, d] + 1)
    assert counted("bytes_written", lambda: at_positions(x, b[1], p[0])) < FEW_BYTES
    assert counted("bytes_written", lambda: lazuli.vmap(lambda b, p: x[b, :, p])(b, p)) < FEW_BYTES
    assert (
        counted("bytes_written", lambda: lazuli.func.grad(lambda v: (x[b, :, p] * v).sum())(p * 1.0 @ p.float()))
        < FEW_BYTES
    )
    assert counted("bytes_written", lambda: lazuli.func.jvp(lambda x: x[b, :, p], (x,), (x,))) < FEW_BYTES


@pytest.mark.parametrize("cache", CACHES)
@pytest.mark.parametrize("transform", ["vmap", "grad", "jvp"])
def test_a_write_under_a_transform_moves_only_what_it_indexes(transform, cache):
    x = CACHES[cache]()
    h, p, v = lazuli.tensor([0, -1]), lazuli.tensor([9, 3]), lazuli.rand(len(x), 2, 32)

    def write(cache, v, scale=1):
        cache[..., h, p, :] = v
        return (cache[..., h, p, :] * scale).sum()

    work = {
        "vmap": lambda: lazuli.vmap(write)(x, v),
        "grad": lambda: lazuli.func.grad(lambda scale: write(x, v, scale))(v),
        "jvp": lambda: lazuli.func.jvp(lambda scale: write(x, v, scale), (v,), (v,)),
    }[transform]
    assert counted("bytes_written", work) < FEW_BYTES
    assert x[:, h, p].tolist() == v.tolist()


def test_one_value_under_a_mask_needs_no_sync():
    x = lazuli.arange(6.0).view(2, 3).eval()
    before = lazuli.counters()["syncs"]
    x[x > 4] = -1
    x[1, x[0] < 1] = lazuli.tensor([7.0])
    assert lazuli.counters()["syncs"] == before
    assert x.tolist() == [[0, 1, 2], [7, 4, -1]]

    def clear(x, i):
        x[i, x[0] > 0] = 0

    (compiled := lazuli.compile(clear))(x, lazuli.tensor(1))
    assert x.tolist() == [[0, 1, 2], [7, 0, 0]] and compiled.plain_calls == 0


def test_a_mask_is_searched_without_sorting():
    x = lazuli.rand(1 << 16)
    assert counted("bytes_written", lambda: x[x > 0.99]) < 2 << 16  # the mask, and what it picks


# ---- A 0-d tensor as a position in a compiled function ----

ALIASING = [
    "x[i] += 1",
    "x[:, i] *= x[:, j]",
    "x[i][j] -= 5",
    "x[i, 1:, j] += x[j, :-1, i] * 2",
    "x[i][1:].zero_()",
    "x[:, :0, i].add_(1)",
    "x[:, i][1:, ::2].mul_(3)",
    "x[i].t()[j][[0, 2]] = -1",
    "row = x[i]; x.mul_(2); y = row + 1",
    "a, b = x[i], x[j]; a += 1; b *= 2; y = a + b",
    "cell = x[i][j]; x[j] = 7; cell += 1; y = cell * 1",
    "x[i].contiguous().add_(1)",
    "x[:, i].contiguous().add_(1)",
    "x[:, i][0].contiguous().add_(1)",
    "x[:, i].reshape(-1).add_(1)",
    "x[..., i].reshape(-1).add_(1)",
    "x.transpose(1, 2)[i].reshape(-1).add_(1)",
    "t.vmap(lambda row: row.add_(1))(x[i])",
]


@pytest.mark.parametrize("statement", ALIASING)
def test_a_slice_at_a_tensor_acts_as_a_view(statement):
    def run(t, compile):
        names = {"t": t}
        exec(f"def f(x, i, j): y = x * 1; {statement}; return y", names)
        f, x = compile(names["f"]), t.arange(27.0).view(3, 3, 3)
        seen = [(f(x, t.tensor(i), t.tensor(j)).tolist(), x.tolist()) for i, j in [(0, 1), (-1, 2), (1, -3)]]
        assert t is torch or f.plain_calls == 0
        return seen

    assert run(lazuli, lazuli.compile) == run(torch, lambda f: f)


# ---- Few elements of a strided argument, which transforms and saved programs address in the caller's memory ----

STEPS = [
    "x[i, :, j] = y[:2, None]",
    "x[:, i, j] += 1",
    "x[3, 2] = y[:1]",
    "x[i, 1] *= 2",
    "y = y + x[j, i].sum() + x[1, :, 2].sum()",
    "x[2].t()[i, j] = x[j, i, 0]",
    "x.permute(2, 0, 1)[i, j, 1:4] -= y[:3]",
    "x[:, 4].index_add_(0, i, x[j, 0])",
    "x.index_put_((i, i, j), y[:2], accumulate=True)",
    "y = y + x.amax()",
    "y = y + x.reshape(-1)[i * 29].sum()",
    "x[1, 1].zero_()",
]


@pytest.mark.parametrize("how", ["vmap", "vmap twice", "saved", "saved under vmap"])
def test_small_writes_to_a_strided_argument(how, tmp_path):
    for seed in range(SEEDS // 20):
        rng, names = random.Random(seed), {}
        exec(f"def f(x, y, i, j): {'; '.join(rng.choices(STEPS, k=rng.randint(1, 4)))}; return y * 1", names)
        f = program = names["f"]
        shape = [*[2] * (how.count("vmap") + how.count("twice")), *(rng.randint(9, 12) for _ in range(3))]
        (x, whole), (expected, expected_whole) = (strided(t, shape, random.Random(seed)) for t in (lazuli, torch))
        others = [np.arange(4, dtype="float32"), np.array([5, 2]), np.array([0, 7])]
        if "saved" in how:
            lazuli.save_program(f, (x[(0,) * (x.ndim - 3)], *map(lazuli.tensor, others)), tmp_path / "f.safetensors")
            program = lazuli.load_program(tmp_path / "f.safetensors")
        for _ in shape[3:]:
            program = lazuli.vmap(program, (0, None, None, None))
        found = program(x, *map(lazuli.tensor, others)).numpy()
        for example in np.ndindex(*shape[:-3]):
            assert np.allclose(found[example], f(expected[example], *map(torch.tensor, others)).numpy()), seed
        assert np.array_equal(whole.numpy(), expected_whole.numpy()), seed
