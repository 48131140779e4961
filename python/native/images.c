/* The ops of lazuli.nn.functional that convolve, pool and resample. */
#include <math.h>

#include "op.h"

enum { MAX_SPATIAL = 3 };

/* A value for each spatial dimension. */
typedef struct sides {
    int64_t at[MAX_SPATIAL];
    int rank;
} sides;

#define SIDES(s) ((lz_ints){(s).at, (s).rank})

static bool has_entries(const char *what, Py_ssize_t count, int rank) {
    if (count == 1 || count == rank) return true;
    PyErr_Format(PyExc_RuntimeError, "%s has %zd entries for %d spatial dimensions", what, count, rank);
    return false;
}

static bool take_sides(const char *what, lz_ints given, int rank, sides *s) {
    *s = (sides){.rank = rank};
    if (!has_entries(what, given.count, rank)) return false;
    for (int i = 0; i < rank; i++) s->at[i] = given.values[i % given.count];
    return true;
}

/* A number or a sequence of numbers. */
static bool take_factors(const char *what, PyObject *o, int rank, double *factors) {
    PyObject *items = PyTuple_Check(o) || PyList_Check(o) ? PySequence_Tuple(o) : PyTuple_Pack(1, o);
    bool ok = items && has_entries(what, PyTuple_GET_SIZE(items), rank);
    for (int i = 0; ok && i < rank; i++) {
        factors[i] = PyFloat_AsDouble(PyTuple_GET_ITEM(items, i % PyTuple_GET_SIZE(items)));
        ok = factors[i] != -1 || !PyErr_Occurred();
    }
    Py_XDECREF(items);
    return ok;
}

/* ---- Convolution ---- */

typedef lz_tensor convolver(lz_tensor, lz_tensor, lz_tensor, lz_ints, lz_ints, lz_ints, int64_t);

static lz_tensor convolve(convolver *op, const argument *a) {
    bool is_word = PyUnicode_Check(OBJECT(4)),
         is_same = is_word && !PyUnicode_CompareWithASCIIString(OBJECT(4), "same");
    if (is_word && !is_same && PyUnicode_CompareWithASCIIString(OBJECT(4), "valid"))
        return raising(PyExc_RuntimeError, "a convolution's padding must be integers, 'same' or 'valid'");
    return op(TENSOR(0), TENSOR(1), TENSOR(2), INTS(3), is_same ? LZ_INTS(LZ_SAME_PADDING) : INTS(4), INTS(5), INT(6));
}

/* ---- Pooling ---- */

static PyObject *peaks(lz_pair found, bool with_indices) {
    return with_indices ? wrap_all((lz_tensor[]){found.values, found.indices}, 2) : wrap(found.values);
}

static PyObject *max_pool(const argument *a, int rank, bool with_indices, const argument *out) {
    sides kernel;
    if (!take_sides("kernel_size", INTS(1), rank, &kernel)) return NULL;
    if (with_indices && out) return PyErr_Format(PyExc_TypeError, "max_pool(): 'out' cannot hold indices too");
    if (with_indices)
        return peaks(lz_max_pool_with_indices(TENSOR(0), SIDES(kernel), INTS(2), INTS(3), INTS(4), BOOL(5)), true);
    lz_tensor result = lz_max_pool(TENSOR(0), SIDES(kernel), INTS(2), INTS(3), INTS(4), BOOL(5));
    return out ? wrap_as_out(result, out->object) : wrap(result);
}

static lz_tensor avg_pool(const argument *a, int rank) {
    sides kernel;
    if (!take_sides("kernel_size", INTS(1), rank, &kernel)) return LZ_NONE;
    return lz_avg_pool(TENSOR(0), SIDES(kernel), INTS(2), INTS(3), LZ_NO_INTS, BOOL(4), BOOL(5), INT(6));
}

static lz_tensor lp_pool(const argument *a, int rank) {
    sides kernel;
    if (!take_sides("kernel_size", INTS(2), rank, &kernel)) return LZ_NONE;
    return lz_lp_pool(TENSOR(0), FLOAT(1), SIDES(kernel), INTS(3), BOOL(4));
}

static lz_tensor adaptive_avg_pool(const argument *a, int rank) {
    sides size;
    return take_sides("output_size", INTS(1), rank, &size) ? lz_adaptive_avg_pool(TENSOR(0), SIDES(size)) : LZ_NONE;
}

static PyObject *adaptive_max_pool(const argument *a, int rank, bool with_indices) {
    sides size;
    if (!take_sides("output_size", INTS(1), rank, &size)) return NULL;
    return peaks(lz_adaptive_max_pool(TENSOR(0), SIDES(size)), with_indices);
}

static PyObject *fractional_max_pool(const argument *a, int rank, bool with_indices) {
    sides kernel, size = {.rank = rank};
    double ratios[MAX_SPATIAL];
    if (!take_sides("kernel_size", INTS(1), rank, &kernel) ||
        !(GIVEN(2) ? take_sides("output_size", INTS(2), rank, &size)
                   : take_factors("output_ratio", OBJECT(3), rank, ratios)))
        return NULL;
    for (int i = 0; !GIVEN(2) && i < rank; i++)
        size.at[i] = (int64_t)fmin(fmax((double)lz_size(TENSOR(0), i - rank) * ratios[i], -1), INT32_MAX);
    return peaks(lz_fractional_max_pool(TENSOR(0), SIDES(kernel), SIDES(size), TENSOR(5)), with_indices);
}

/* By default, the least size that pools to the input's. `output_size` may begin with the batch and the channels. */
static lz_tensor max_unpool(const argument *a, int rank) {
    sides kernel, stride, padding, size = {.rank = rank};
    lz_ints given = INTS(5).count == rank + 2 ? (lz_ints){INTS(5).values + 2, rank} : INTS(5);
    if (!take_sides("kernel_size", INTS(2), rank, &kernel) ||
        !take_sides("stride", INTS(GIVEN(3) ? 3 : 2), rank, &stride) ||
        !take_sides("padding", INTS(4), rank, &padding) || (GIVEN(5) && !take_sides("output_size", given, rank, &size)))
        return LZ_NONE;
    for (int i = 0; !GIVEN(5) && i < rank; i++) {
        lz_tensor gaps = lz_sub(lz_size_of(TENSOR(0), i - rank), lz_int(context, 1));
        lz_tensor reach = lz_add(lz_mul(gaps, lz_int(context, stride.at[i])), lz_int(context, kernel.at[i]));
        lz_tensor side = lz_sub(reach, lz_mul(lz_int(context, padding.at[i]), lz_int(context, 2)));
        if (lz_dim(side) < 0) return side;
        size.at[i] = lz_as_size(side);
    }
    return lz_max_unpool(TENSOR(0), TENSOR(1), SIDES(size));
}

/* ---- Resampling ---- */

#define MODES "nearest|nearest-exact|linear|bilinear|trilinear|bicubic|area"
enum { NEAREST, NEAREST_EXACT, LINEAR, BILINEAR, TRILINEAR, BICUBIC, AREA };

/* The first three arguments are the input, the size and the scale factors. */
static lz_tensor interpolate(const argument *a, int mode, bool aligns_corners, bool recomputes, bool antialiases) {
    static const struct {
        lz_interpolation mode;
        int rank; /* or 0 for any */
    } modes[] = {{LZ_INTERPOLATE_NEAREST},   {LZ_INTERPOLATE_NEAREST_EXACT}, {LZ_INTERPOLATE_LINEAR, 1},
                 {LZ_INTERPOLATE_LINEAR, 2}, {LZ_INTERPOLATE_LINEAR, 3},     {LZ_INTERPOLATE_CUBIC, 2},
                 {LZ_INTERPOLATE_AREA}};
    int rank = lz_dim(TENSOR(0)) - 2;
    bool has_images = rank >= 1 && rank <= MAX_SPATIAL; /* the op says what is wrong with any other input */
    double factors[MAX_SPATIAL] = {0};
    if (GIVEN(1) == GIVEN(2)) return raising(PyExc_ValueError, "interpolate(): give either size or scale_factor");
    if (has_images && modes[mode].rank && modes[mode].rank != rank)
        return raising(PyExc_ValueError, "interpolate(): linear needs a 3-D input, bilinear and bicubic a 4-D one, and "
                                         "trilinear a 5-D one");
    if (has_images && GIVEN(2) && !take_factors("scale_factor", OBJECT(2), rank, factors)) return LZ_NONE;
    return lz_interpolate(TENSOR(0), INTS(1), GIVEN(2) ? factors : NULL, modes[mode].mode, aligns_corners, recomputes,
                          antialiases);
}

#define POOL "input: Tensor, kernel_size: ints, stride: ints = None, padding: ints = 0, "
#define MAX_POOL POOL "dilation: ints = 1, ceil_mode: bool = False, return_indices: bool = False"
#define ADAPTIVE "input: Tensor, output_size: sizes_or_nones"
#define FRACTIONAL \
    "input: Tensor, kernel_size: ints, output_size: sizes = None, output_ratio: object = None, " \
    "return_indices: bool = False, _random_samples: Tensor = None"
#define RESIZE "input: Tensor, size: sizes = None, scale_factor: object = None"
#define SAMPLER "input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool"
#define TWO " -> tuple[Tensor, Tensor]"

#define ROWS_FOR(OP, QUERY, rank) \
    OP(conv##rank##d, FUNCTION | FUNCTIONAL, \
       "input: Tensor, weight: Tensor, bias: Tensor = None, stride: ints = 1, padding: ints_or_word = 0, " \
       "dilation: ints = 1, groups: int = 1", \
       convolve(lz_conv##rank##d, a)) \
    QUERY(max_pool##rank##d, FUNCTION | FUNCTIONAL, MAX_POOL ", *, out: Tensor = None", \
          max_pool(a, rank, BOOL(6), GIVEN(7) ? &a[7] : NULL)) \
    QUERY(max_pool##rank##d_with_indices, FUNCTIONAL, MAX_POOL TWO, max_pool(a, rank, true, NULL)) \
    OP(max_unpool##rank##d, FUNCTIONAL, \
       "input: Tensor, indices: Tensor, kernel_size: ints, stride: ints = None, padding: ints = 0, " \
       "output_size: sizes = None", \
       max_unpool(a, rank)) \
    OP(avg_pool##rank##d, FUNCTION | FUNCTIONAL, \
       POOL "ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int = None", \
       avg_pool(a, rank)) \
    OP(lp_pool##rank##d, FUNCTIONAL, \
       "input: Tensor, norm_type: float, kernel_size: ints, stride: ints = None, ceil_mode: bool = False", \
       lp_pool(a, rank)) \
    OP(adaptive_avg_pool##rank##d, FUNCTION | FUNCTIONAL, ADAPTIVE, adaptive_avg_pool(a, rank)) \
    QUERY(adaptive_max_pool##rank##d, FUNCTIONAL, ADAPTIVE ", return_indices: bool = False", \
          adaptive_max_pool(a, rank, BOOL(2))) \
    QUERY(adaptive_max_pool##rank##d_with_indices, FUNCTIONAL, ADAPTIVE ", return_indices: bool = False" TWO, \
          adaptive_max_pool(a, rank, true))

#define ROWS(OP, QUERY) \
    ROWS_FOR(OP, QUERY, 1) \
    ROWS_FOR(OP, QUERY, 2) \
    ROWS_FOR(OP, QUERY, 3) \
    OP(convolution, FUNCTION, \
       "input: Tensor, weight: Tensor, bias: Tensor = None, stride: ints = 1, padding: ints = 0, dilation: ints = 1, " \
       "transposed: bool = False, output_padding: ints = 0, groups: int = 1", \
       lz_convolution(TENSOR(0), TENSOR(1), TENSOR(2), INTS(3), INTS(4), INTS(5), BOOL(6), INTS(7), INT(8))) \
    QUERY(fractional_max_pool2d, FUNCTIONAL, FRACTIONAL, fractional_max_pool(a, 2, BOOL(4))) \
    QUERY(fractional_max_pool3d, FUNCTIONAL, FRACTIONAL, fractional_max_pool(a, 3, BOOL(4))) \
    OP(interpolate, FUNCTIONAL, \
       RESIZE ", mode: " MODES " = nearest, align_corners: bool = None, recompute_scale_factor: bool = None, " \
              "antialias: bool = False", \
       interpolate(a, CHOICE(3), BOOL(4), BOOL(5), BOOL(6))) \
    OP(upsample, FUNCTIONAL, RESIZE ", mode: " MODES " = nearest, align_corners: bool = None", \
       interpolate(a, CHOICE(3), BOOL(4), false, false)) \
    OP(upsample_nearest, FUNCTIONAL, RESIZE, interpolate(a, NEAREST, false, false, false)) \
    OP(upsample_bilinear, FUNCTIONAL, RESIZE, interpolate(a, BILINEAR, true, false, false)) \
    OP(resample, FUNCTION, \
       "input: Tensor, dim: int, coordinates: Tensor, mode: linear|cubic = linear, *, coefficient: float = -0.75, " \
       "stretch: float = 1.0, exclude_outside: bool = False", \
       lz_resample(TENSOR(0), INT(1), TENSOR(2), (lz_filter){CHOICE(3), FLOAT(4), FLOAT(5), BOOL(6)})) \
    OP(grid_sample, FUNCTIONAL, \
       "input: Tensor, grid: Tensor, mode: bilinear|nearest|bicubic = bilinear, " \
       "padding_mode: zeros|border|reflection = zeros, align_corners: bool = None", \
       lz_grid_sample(TENSOR(0), TENSOR(1), CHOICE(2), CHOICE(3), BOOL(4))) \
    OP(grid_sampler_2d, FUNCTION, SAMPLER, lz_grid_sample(TENSOR(0), TENSOR(1), CHOICE(2), CHOICE(3), BOOL(4))) \
    OP(grid_sampler_3d, FUNCTION, SAMPLER, lz_grid_sample(TENSOR(0), TENSOR(1), CHOICE(2), CHOICE(3), BOOL(4))) \
    OP(affine_grid, FUNCTIONAL, "theta: Tensor, size: sizes, align_corners: bool = None", \
       lz_affine_grid(TENSOR(0), INTS(1), BOOL(2)))

DEFINE_TABLE(image_ops, ROWS);
