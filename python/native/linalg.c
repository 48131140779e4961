/* Linear algebra and short-time transforms, where PyTorch's spelling differs from C's. */
#include <math.h>

#include "op.h"

/* ---- Norms ---- */

/* A number or a word. It is NaN after an exception. */
static double matrix_order(PyObject *ord, double fallback) {
    if (ord == Py_None) return fallback;
    if (PyUnicode_Check(ord) && !PyUnicode_CompareWithASCIIString(ord, "fro")) return LZ_FROBENIUS_NORM;
    if (PyUnicode_Check(ord) && !PyUnicode_CompareWithASCIIString(ord, "nuc")) return LZ_NUCLEAR_NORM;
    double order = PyUnicode_Check(ord) ? NAN : PyFloat_AsDouble(ord);
    if (PyErr_Occurred()) return NAN;
    if (order == trunc(order)) return order;
    PyErr_Format(PyExc_RuntimeError, "a matrix has no norm of order %R", ord);
    return NAN;
}

static lz_tensor matrix_norm(const argument *a) {
    double order = matrix_order(OBJECT(1), LZ_FROBENIUS_NORM);
    return isnan(order) ? LZ_NONE : lz_linalg_matrix_norm(TENSOR(0), order, INTS(2), BOOL(3), DTYPE(4));
}

static lz_tensor vector_norm(const argument *a) {
    double order = GIVEN(1) && !PyUnicode_Check(OBJECT(1)) ? PyFloat_AsDouble(OBJECT(1)) : 2;
    return PyErr_Occurred() ? LZ_NONE : lz_vector_norm(TENSOR(0), order, INTS(2), BOOL(3), DTYPE(4));
}

static lz_tensor linalg_norm(const argument *a) {
    int rank = INTS(2).count ? INTS(2).count : GIVEN(1) ? lz_dim(TENSOR(0)) : 1;
    if (rank == 2 || PyUnicode_Check(OBJECT(1)))
        return rank > 2 ? raising(PyExc_RuntimeError, "linalg.norm: a matrix has two dimensions") : matrix_norm(a);
    return rank == 1 || rank < 0 ? vector_norm(a)
                                 : raising(PyExc_RuntimeError, "linalg.norm: it takes one or two dimensions");
}

/* Only 'nuc' makes torch.norm a matrix's. */
static lz_tensor norm(const argument *a) {
    bool is_of_matrix = PyUnicode_Check(OBJECT(1)) && PyUnicode_CompareWithASCIIString(OBJECT(1), "fro");
    return (is_of_matrix ? matrix_norm : vector_norm)(a);
}

static lz_tensor cond(const argument *a) {
    double order = matrix_order(OBJECT(1), 2);
    return isnan(order) ? LZ_NONE : lz_linalg_cond(TENSOR(0), order);
}

/* ---- The older spellings ---- */

static PyObject *svd(const argument *a) {
    lz_tensor t = TENSOR(0);
    lz_svd_factors f = lz_linalg_svd(t, !BOOL(1) || !BOOL(2));
    lz_tensor u = f.U, v = lz_resolve_conj(lz_conj(lz_transpose(f.Vh, -2, -1)));
    if (BOOL(2)) return wrap_named(&result_singular, (lz_tensor[]){u, f.S, v});
    return wrap_named(&result_singular,
                      (lz_tensor[]){lz_zeros_like(u, LZ_INFER, LZ_CONTIGUOUS_FORMAT), lz_linalg_svdvals(t),
                                    lz_zeros_like(v, LZ_INFER, LZ_CONTIGUOUS_FORMAT)});
}

static PyObject *lu(const argument *a) {
    lz_checked_lu f = lz_linalg_lu_factor_ex(TENSOR(0), BOOL(1), false);
    return wrap_all((lz_tensor[]){f.LU, f.pivots, f.info}, 2 + BOOL(2));
}

static PyObject *triangular_solve(const argument *a) {
    lz_tensor matrices = BOOL(3) ? lz_transpose(TENSOR(1), -2, -1) : TENSOR(1);
    lz_tensor x = lz_linalg_solve_triangular(matrices, TENSOR(0), BOOL(2) != BOOL(3), true, BOOL(4));
    lz_tensor both[] = {TENSOR(1), lz_sum(x, LZ_INTS(-1), true)};
    lz_broadcast_tensors(both, 2, both, 2);
    lz_tensor copy = lz_clone(both[0], LZ_CONTIGUOUS_FORMAT);
    return wrap_named(&result_triangular_solution, (lz_tensor[]){x, copy});
}

/* ---- Short-time transforms ---- */

static lz_tensor stft(const argument *a) {
    bool has_complex = is_complex(lz_dtype_of(TENSOR(0))) || (GIVEN(4) && is_complex(lz_dtype_of(TENSOR(4))));
    if (!GIVEN(9) && !has_complex) return raising(PyExc_RuntimeError, "stft: a real signal needs return_complex=True");
    lz_framing framing = {INT(1), INT(2), INT(3), TENSOR(4), BOOL(5), BOOL(7), GIVEN(8) ? BOOL(8) : !has_complex};
    lz_tensor spectrogram = lz_stft(TENSOR(0), framing, CHOICE(6));
    return GIVEN(9) && !BOOL(9) ? lz_view_as_real(spectrogram) : spectrogram;
}

static lz_tensor istft(const argument *a) {
    bool onesided = GIVEN(7) ? BOOL(7) : lz_dim(TENSOR(0)) >= 2 && lz_size(TENSOR(0), -2) != INT(1);
    return lz_istft(TENSOR(0), (lz_framing){INT(1), INT(2), INT(3), TENSOR(4), BOOL(5), BOOL(6), onesided}, INT(8),
                    BOOL(9));
}

#define NORM ", dim: ints = None, keepdim: bool = False, *, dtype: dtype = None"
#define TOLERANCES ": Tensor = None, hermitian: bool = False, *, atol: Tensor = None, rtol: Tensor = None"
#define FRAMES \
    "input: Tensor, n_fft: int, hop_length: int = None, win_length: int = None, window: Tensor = None, " \
    "center: bool = True, "

#define ROWS(OP, QUERY) \
    OP(norm, BOTH, "input: Tensor, p: object = None" NORM, norm(a)) \
    OP(inverse, BOTH, "input: Tensor", lz_linalg_inv(TENSOR(0))) \
    OP(pinverse, BOTH, "input: Tensor, rcond: Tensor = 1e-15", lz_linalg_pinv(TENSOR(0), LZ_NONE, TENSOR(1), false)) \
    OP(orgqr, BOTH, "input: Tensor, tau: Tensor", lz_linalg_householder_product(TENSOR(0), TENSOR(1))) \
    OP(lu_solve, BOTH, "input: Tensor, LU_data: Tensor, LU_pivots: Tensor", \
       lz_linalg_lu_solve(TENSOR(1), TENSOR(2), TENSOR(0), true, false)) \
    QUERY(lu, BOTH, "input: Tensor, pivot: bool = True, get_infos: bool = False -> tuple[Tensor, ...]", lu(a)) \
    QUERY(svd, BOTH, "input: Tensor, some: bool = True, compute_uv: bool = True -> Singular", svd(a)) \
    QUERY(triangular_solve, BOTH, \
          "input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False " \
          "-> TriangularSolution", \
          triangular_solve(a)) \
    OP(stft, BOTH, \
       FRAMES "pad_mode: constant|reflect|replicate|circular = reflect, normalized: bool = False, " \
              "onesided: bool = None, return_complex: bool = None", \
       stft(a)) \
    OP(istft, BOTH, \
       FRAMES "normalized: bool = False, onesided: bool = None, length: size = None, return_complex: bool = False", \
       istft(a))

DEFINE_TABLE(matrix_ops, ROWS);

/* lazuli.linalg has a `norm` of its own. */
#define row_norm row_linalg_norm
#define LINALG_ROWS(OP, QUERY) \
    OP(norm, LINALG, "A: Tensor, ord: object = None" NORM, linalg_norm(a)) \
    OP(matrix_norm, LINALG, "A: Tensor, ord: object = None" NORM, matrix_norm(a)) \
    OP(vector_norm, LINALG, "x: Tensor, ord: float = 2.0" NORM, \
       lz_vector_norm(TENSOR(0), FLOAT(1), INTS(2), BOOL(3), DTYPE(4))) \
    OP(cond, LINALG, "A: Tensor, p: object = None", cond(a)) \
    OP(pinv, LINALG, "A: Tensor, rcond" TOLERANCES, \
       lz_linalg_pinv(TENSOR(0), TENSOR(3), TENSOR(GIVEN(1) ? 1 : 4), BOOL(2))) \
    OP(matrix_rank, LINALG, "A: Tensor, tol" TOLERANCES, \
       lz_linalg_matrix_rank(TENSOR(0), TENSOR(GIVEN(1) ? 1 : 3), GIVEN(1) ? lz_int(context, 0) : TENSOR(4), BOOL(2))) \
    OP(cross, LINALG, "input: Tensor, other: Tensor, *, dim: int = -1", lz_cross(TENSOR(0), TENSOR(1), INT(2))) \
    OP(diagonal, LINALG, "A: Tensor, *, offset: size = 0, dim1: int = -2, dim2: int = -1", \
       lz_diagonal(TENSOR(0), INT(1), INT(2), INT(3))) \
    OP(matmul, LINALG, "input: Tensor, other: Tensor", lz_matmul(TENSOR(0), TENSOR(1)))

DEFINE_TABLE(linalg_ops, LINALG_ROWS);
