/* Statistics and random numbers, where PyTorch has several signatures under one name. */
#include <math.h>

#include "op.h"

static PyObject *median(lz_pair (*along)(lz_tensor, int64_t, bool), lz_tensor (*overall)(lz_tensor),
                        const argument *a) {
    return GIVEN(1) ? wrap_pair(along(TENSOR(0), INT(1), BOOL(2))) : wrap(overall(TENSOR(0)));
}

static lz_tensor searchsorted(const argument *a) {
    if (BOOL(3) && CHOICE(4) == 0)
        return raising(PyExc_ValueError, "searchsorted(): side='left' contradicts right=True");
    return lz_searchsorted(TENSOR(0), TENSOR(1), BOOL(2), BOOL(3) || CHOICE(4) == 1, TENSOR(5));
}

static PyObject *histogram(const argument *a) {
    double min = NAN, max = NAN;
    bool has_edges = is_tensor(OBJECT(1));
    if (GIVEN(2) && has_edges)
        return PyErr_Format(PyExc_TypeError, "histogram() takes a range only with a number of bins");
    if (GIVEN(2) && !PyArg_Parse(OBJECT(2), "(dd);histogram(): range must be two numbers", &min, &max)) return NULL;
    lz_bins bins = has_edges ? lz_histogram_at(TENSOR(0), handle_of(OBJECT(1)), TENSOR(3), BOOL(4))
                             : lz_histogram(TENSOR(0), INT(1), min, max, TENSOR(3), BOOL(4));
    return wrap_named(&result_lz_bins, (lz_tensor[]){bins.hist, bins.bin_edges});
}

/* One result for each dimension. The spacing is one number for all, or a number or coordinates for each. */
static int64_t gradients(const argument *a, lz_tensor *parts, int64_t capacity) {
    int count = GIVEN(2) ? INTS(2).count : lz_dim(TENSOR(0));
    bool is_list = PyList_Check(OBJECT(1)) || PyTuple_Check(OBJECT(1));
    if (is_list && PySequence_Size(OBJECT(1)) != count) {
        PyErr_SetString(PyExc_RuntimeError, "gradient: there must be one spacing for each dimension");
        return -1;
    }
    if (GIVEN(2) && lz_check(lz_flip(TENSOR(0), INTS(2))) != LZ_OK) return -1; /* a dimension is bad or repeated */
    for (int i = 0; i < count && i < capacity; i++) {
        PyObject *item = is_list ? PySequence_GetItem(OBJECT(1), i) : Py_NewRef(OBJECT(1));
        lz_tensor spacing = !item ? LZ_NONE : item == Py_None ? lz_int(context, 1) : operand(item);
        if (!is_none(spacing)) parts[i] = lz_gradient(TENSOR(0), spacing, GIVEN(2) ? INTS(2).values[i] : i, INT(3));
        Py_XDECREF(item);
        if (is_none(spacing)) return -1;
    }
    return count;
}

/* ---- Random numbers ---- */

/* randint(high, size) or randint(low, high, size). */
static lz_tensor randint(const argument *a) {
    bool is_short = !GIVEN(2);
    if (!GIVEN(1) || (!is_short && INTS(1).count != 1))
        return raising(PyExc_TypeError, "randint() takes (high, size) or (low, high, size)");
    if (is_short) return lz_randint(context, 0, INT(0), INTS(1), DTYPE(3));
    return lz_randint(context, GIVEN(0) ? INT(0) : 0, INTS(1).values[0], INTS(2), DTYPE(3));
}

static lz_tensor any_randint(const argument *a) {
    return GIVEN(0) && !GIVEN(1) && GIVEN(2) ? lz_randint(context, 0, INT(0), INTS(2), DTYPE(3)) : randint(a);
}

static lz_tensor randint_like(const argument *a) {
    if (!GIVEN(1) && !GIVEN(2)) return raising(PyExc_TypeError, "randint_like() is missing its argument 'high'");
    return lz_randint_like(TENSOR(0), GIVEN(1) && GIVEN(2) ? INT(1) : 0, GIVEN(2) ? INT(2) : INT(1), DTYPE(3),
                           CHOICE(5));
}

static lz_tensor normal(const argument *a) {
    if (!GIVEN(2)) return lz_normal(TENSOR(0), TENSOR(1));
    return lz_normal(lz_full(INTS(2), TENSOR(0), GIVEN(3) ? DTYPE(3) : LZ_FLOAT32), TENSOR(1));
}

#define OPTIONS "*, dtype: dtype = None, device: device = None"
#define MIDDLE "input: Tensor, dim: int = None, keepdim: bool = False"

#define ROWS(OP, QUERY) \
    QUERY(median, BOTH, MIDDLE, median(lz_median, lz_median_all, a)) \
    QUERY(nanmedian, BOTH, MIDDLE, median(lz_nanmedian, lz_nanmedian_all, a)) \
    OP(searchsorted, FUNCTION, \
       "sorted_sequence: Tensor, input: Tensor, *, out_int32: bool = False, right: bool = False, " \
       "side: left|right = None, sorter: Tensor = None", \
       searchsorted(a)) \
    QUERY(histogram, BOTH, \
          "input: Tensor, bins: position = 100, *, range: object = None, weight: Tensor = None, " \
          "density: bool = False -> Bins", \
          histogram(a)) \
    QUERY(gradient, FUNCTION, \
          "input: Tensor, *, spacing: object = None, dim: ints = None, edge_order: int = 1 -> tuple[Tensor, ...]", \
          parts_of(gradients, a)) \
    OP(randint, FUNCTION, "low: size = None, high: sizes = None, size: sizes = None, " OPTIONS, any_randint(a)) \
    OP(randint_like, FUNCTION, \
       "input: Tensor, low: size = None, high: size = None, " OPTIONS ", " MEMORY_FORMAT("preserve_format"), \
       randint_like(a)) \
    OP(normal, FUNCTION, "mean: Tensor = 0.0, std: Tensor = 1.0, size: sizes = None, " OPTIONS, normal(a)) \
    OP(bernoulli, IN_PLACE, "input: Tensor, p: Tensor = 0.5", lz_bernoulli(TENSOR(0), TENSOR(1)))

DEFINE_TABLE(statistic_ops, ROWS);
