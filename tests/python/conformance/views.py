"""Views alias their storage, and writes through any of them are seen by all, in program order."""


def _normal(t, r, *shape):
    return t.tensor(r.standard_normal(shape).astype("float32"))


def _layout(x):
    return list(x.shape), list(x.stride()), x.storage_offset(), x.is_contiguous()


def layouts_of_each_view(t, r):
    x = _normal(t, r, 4, 5, 6)
    views = [
        x.narrow(1, -3, 2),
        x.permute(2, 0, -2),
        x.select(-1, -2),
        x[1:, ::2, 1:100:3],
        x.transpose(0, -1),
        x.view(-1, 3),
        x[:, :1].expand(2, -1, 7, -1),
        x.diagonal(1, 1, 2),
        x.unfold(2, 3, 2),
    ]
    return views, [_layout(v) for v in views]


def write_through_a_chain_of_views(t, r):
    x = _normal(t, r, 4, 5, 6)
    sibling = x.view(20, 6).t()
    x.permute(2, 0, 1).narrow(1, 1, 2).select(0, 3).unsqueeze(0)[:, :, ::2].fill_(7)
    return x, sibling


def value_taken_before_a_write_is_kept(t, r):
    x = _normal(t, r, 3, 4)
    before = x.t() * 2
    x[1].zero_()
    after = x.t() * 2
    x.add_(1)
    return after, before, x


def expand_sees_later_writes(t, r):
    x = _normal(t, r, 3, 1)
    wide = x.expand(2, -1, 4)
    x.mul_(3)
    return wide


def as_strided_addresses_the_storage(t, r):
    x = _normal(t, r, 6, 6)
    part = x[2:4, 1:3]
    return part.as_strided((3, 3), (7, 1)), part.as_strided((2, 2), (1, 6), 0), x.as_strided((5, 4), (1, 1), 3)


def as_strided_write(t, r):
    x = _normal(t, r, 5, 5) + 1
    x.as_strided((5,), (6,)).copy_(t.arange(5))
    return x


def in_place_view_changes_keep_the_alias(t, r):
    x = _normal(t, r, 2, 1, 3)
    y = x.view(2, 1, 3)
    y.squeeze_().transpose_(0, 1).unsqueeze_(-1)
    y[2].fill_(-1)
    z = x.view(6)
    z.as_strided_((2,), (3,), 1).mul_(10)
    return x, y, z, _layout(x)


def squeeze_of_a_long_dimension_does_nothing(t, r):
    x = _normal(t, r, 1, 3, 1)
    return x.squeeze(1), x.squeeze(-1), x.squeeze(), t.tensor(2.0).unsqueeze(0), t.tensor(2.0).squeeze()


def empty_slices(t, r):
    x = _normal(t, r, 4, 3)
    x[-1:0].fill_(9)
    return x, x[-1:0], x[10:], x.narrow(0, 4, 0), x[2:2].sum(0), x[1:2:5]


def copy_casts_and_broadcasts(t, r):
    x = t.zeros(3, 4, dtype=t.int32)
    x[:, 1:].copy_(_normal(t, r, 3) * 10)
    return x


def reshape_aliases_only_when_it_can(t, r):
    x = _normal(t, r, 4, 6)
    x[:, ::2].reshape(12).fill_(1)
    x.t().reshape(24).fill_(2)
    return x


def results_keep_a_permuted_layout(t, r):
    y = _normal(t, r, 3, 4).t() + 1
    y.contiguous().zero_()
    return y, _layout(y), _layout(y.clone()), _layout(t.zeros_like(y))


def swap_rows_through_a_clone(t, r):
    x = _normal(t, r, 3, 40)
    kept = x[0].clone()
    x[0], x[2] = x[2], kept
    return x


def shifted_update_reads_old_values(t, r):
    x = _normal(t, r, 300)
    x[1:] = x[:-1] * 2
    y = _normal(t, r, 33, 33)
    y.copy_(y.t() + y)
    return x, y


def changing_scalars_and_offsets(t, r):
    x, seen = _normal(t, r, 8, 4), []
    for _ in range(6):
        x[int(r.integers(8))].add_(float(r.standard_normal()))
        seen.append(x.sum().item())
    return x, seen


def write_to_an_expanded_tensor_is_refused(t, r):
    return _normal(t, r, 1, 3).expand(4, 3).add_(_normal(t, r, 4, 3))


def view_of_a_transpose_is_refused(t, r):
    return _normal(t, r, 3, 4).t().view(12)


def as_strided_past_the_storage_is_refused(t, r):
    return _normal(t, r, 3, 4).as_strided((3, 4), (4, 1), 1)


def narrow_past_the_end_is_refused(t, r):
    return _normal(t, r, 3, 4).narrow(1, 2, 3)


def repeated_permute_dimension_is_refused(t, r):
    return _normal(t, r, 3, 4).permute(1, -1)
