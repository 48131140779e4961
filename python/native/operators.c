/* Python's operators on a Tensor, and its conversions to numbers. */
#include "binding.h"

typedef lz_tensor (*binary_op)(lz_tensor, lz_tensor);

static PyObject *unary(lz_tensor (*op)(lz_tensor), PyObject *a) {
    lz_scope scope = enter();
    PyObject *result = wrap(op(handle_of(a)));
    leave(scope);
    return result;
}

/* An array is copied. If it were left to NumPy, `x += array` would make `x` an array and write nothing. */
static bool is_numeric_array(PyObject *o) {
    return !is_tensor(o) && PyObject_CheckBuffer(o) && Py_TYPE(o)->tp_as_number && Py_TYPE(o)->tp_as_number->nb_float &&
           !is_number(o);
}

static bool is_operand(PyObject *o) {
    return is_tensor(o) || is_number(o) || is_numeric_array(o);
}

static lz_tensor operand_or_array(PyObject *o) {
    return is_numeric_array(o) ? tensor_from(o, LZ_INFER) : operand(o);
}

static PyObject *binary(binary_op op, PyObject *a, PyObject *b, bool assigns) {
    if (!is_operand(a) || !is_operand(b)) Py_RETURN_NOTIMPLEMENTED;
    lz_scope scope = enter();
    PyObject *result = NULL;
    lz_tensor x = operand_or_array(a), y = is_none(x) ? x : operand_or_array(b);
    if (!is_none(y)) result = wrap_or_reuse(assigns ? lz_assign_(x, op(x, y)) : op(x, y), a);
    leave(scope);
    return result;
}

static PyObject *with_float(lz_tensor (*op)(lz_tensor, double), PyObject *a, PyObject *b) {
    lz_scope scope = enter();
    PyObject *result = wrap(op(handle_of(a), PyFloat_AS_DOUBLE(b)));
    leave(scope);
    return result;
}

static PyObject *add(PyObject *a, PyObject *b) {
    return PyFloat_CheckExact(b) ? with_float(lz_add_scalar, a, b) : binary(lz_add, a, b, false);
}

static PyObject *multiply(PyObject *a, PyObject *b) {
    return PyFloat_CheckExact(b) ? with_float(lz_mul_scalar, a, b) : binary(lz_mul, a, b, false);
}

static PyObject *power(PyObject *a, PyObject *b, PyObject *modulus) {
    return modulus == Py_None ? binary(lz_pow, a, b, false) : Py_NewRef(Py_NotImplemented);
}

static PyObject *inplace_power(PyObject *a, PyObject *b, PyObject *Py_UNUSED(modulus)) {
    return binary(lz_pow, a, b, true);
}

PyObject *compare_tensors(PyObject *a, PyObject *b, int comparison) {
    static const binary_op ops[] = {
        [Py_LT] = lz_lt, [Py_LE] = lz_le, [Py_EQ] = lz_eq, [Py_NE] = lz_ne, [Py_GT] = lz_gt, [Py_GE] = lz_ge};
    return binary(ops[comparison], a, b, false);
}

/* The only element, passed through `convert`. */
static PyObject *item_as(PyObject *(*convert)(PyObject *), PyObject *self) {
    lz_scope scope = enter();
    PyObject *item = read_item(handle_of(self));
    leave(scope);
    if (item) Py_SETREF(item, convert(item));
    return item;
}

static PyObject *truth_of(PyObject *number) {
    return PyBool_FromLong(PyObject_IsTrue(number));
}

static PyObject *index_of(PyObject *number) {
    if (PyLong_Check(number)) return PyNumber_Long(number);
    return PyErr_Format(PyExc_TypeError, "only an integer tensor can serve as an index");
}

static int to_bool(PyObject *self) {
    PyObject *truth = item_as(truth_of, self);
    int result = truth ? truth == Py_True : -1;
    Py_XDECREF(truth);
    return result;
}

/* X(slot, expression) */
#define UNARY_SLOTS(X) \
    X(negative, unary(lz_neg, a)) \
    X(positive, Py_NewRef(a)) \
    X(absolute, unary(lz_abs, a)) \
    X(invert, unary(lz_bitwise_not, a)) \
    X(int, item_as(PyNumber_Long, a)) \
    X(float, item_as(PyNumber_Float, a)) \
    X(index, item_as(index_of, a))

/* X(slot, op, whether its result is assigned to the left operand) */
#define BINARY_SLOTS(X) \
    X(subtract, lz_sub, false) \
    X(true_divide, lz_div, false) \
    X(floor_divide, lz_floor_divide, false) \
    X(remainder, lz_remainder, false) \
    X(matrix_multiply, lz_matmul, false) \
    X(and, lz_bitwise_and, false) \
    X(or, lz_bitwise_or, false) \
    X(xor, lz_bitwise_xor, false) \
    X(lshift, lz_bitwise_left_shift, false) \
    X(rshift, lz_bitwise_right_shift, false) \
    X(inplace_add, lz_add_, false) \
    X(inplace_subtract, lz_sub_, false) \
    X(inplace_multiply, lz_mul_, false) \
    X(inplace_true_divide, lz_div_, false) \
    X(inplace_floor_divide, lz_floor_divide, true) \
    X(inplace_remainder, lz_remainder, true) \
    X(inplace_and, lz_bitwise_and, true) \
    X(inplace_or, lz_bitwise_or, true) \
    X(inplace_xor, lz_bitwise_xor, true) \
    X(inplace_lshift, lz_bitwise_left_shift, true) \
    X(inplace_rshift, lz_bitwise_right_shift, true)

#define DEFINE_UNARY(slot, expression) \
    static PyObject *slot_##slot(PyObject *a) { \
        return expression; \
    }
#define DEFINE_BINARY(slot, op, assigns) \
    static PyObject *slot_##slot(PyObject *a, PyObject *b) { \
        return binary(op, a, b, assigns); \
    }
#define FILL_SLOT(slot, ...) .nb_##slot = slot_##slot,

UNARY_SLOTS(DEFINE_UNARY)
BINARY_SLOTS(DEFINE_BINARY)

PyNumberMethods tensor_operators = {.nb_add = add,
                                    .nb_multiply = multiply,
                                    .nb_power = power,
                                    .nb_inplace_power = inplace_power,
                                    .nb_bool = to_bool,
                                    UNARY_SLOTS(FILL_SLOT) BINARY_SLOTS(FILL_SLOT)};
