/* Parses the signatures of the op tables, and binds a call's arguments to them. */
#include "op.h"

#include <math.h>

/* ---- Converting one argument ---- */

static bool wrong_type(const signature *s, const parameter *p, PyObject *o) {
    PyErr_Format(PyExc_TypeError, "%s(): '%U' must be %U, not %s", s->name, p->name, p->type, Py_TYPE(o)->tp_name);
    return false;
}

static void *reserve(call *c, Py_ssize_t count, size_t size) {
    if (count > INT_MAX) return PyErr_NoMemory();
    size_t words = (size_t)count * (size / sizeof *c->space);
    if (words <= COUNT_OF(c->space) - c->used) {
        c->used += words;
        return c->space + c->used - words;
    }
    void *spill = PyMem_Calloc((size_t)count, size);
    return spill ? (c->spills[c->spill_count++] = spill) : PyErr_NoMemory();
}

static bool convert_int(const signature *s, const parameter *p, PyObject *o, int64_t *value) {
    if (o == Py_None && p->kind == KIND_SIZES_OR_NONES) {
        *value = LZ_UNSET;
        return true;
    }
    bool may_be_free = p->kind == KIND_SIZE || p->kind == KIND_SIZES || p->kind == KIND_SIZES_OR_NONES;
    if (is_tensor(o) && may_be_free && is_integer(lz_dtype_of(handle_of(o))) && lz_is_tracing(context)) {
        *value = lz_as_size(handle_of(o)); /* the op reports a failure */
        return true;
    }
    if (!PyLong_CheckExact(o) && (PyBool_Check(o) || !PyIndex_Check(o))) return wrong_type(s, p, o);
    *value = PyLong_AsLongLong(o);
    if (*value == LZ_UNSET) ++*value; /* still out of range, but no longer "left out" */
    return *value != -1 || !PyErr_Occurred();
}

static bool convert_items(const signature *s, const parameter *p, PyObject *const *items, Py_ssize_t count, call *c,
                          argument *a) {
    if (p->kind != KIND_TENSORS) {
        int64_t *values = reserve(c, count, sizeof *values);
        for (Py_ssize_t i = 0; values && i < count; i++)
            if (!convert_int(s, p, items[i], &values[i])) return false;
        a->ints = (lz_ints){values, (int)count};
        return values;
    }
    lz_tensor *values = reserve(c, count, sizeof *values);
    for (Py_ssize_t i = 0; values && i < count; i++) {
        if (!is_tensor(items[i])) return wrong_type(s, p, items[i]);
        values[i] = handle_of(items[i]);
    }
    a->tensors = (tensor_list){values, (int)count};
    return values;
}

static bool convert_list(const signature *s, const parameter *p, PyObject *o, call *c, argument *a) {
    if (!PyTuple_Check(o) && !PyList_Check(o) && !PyRange_Check(o)) {
        if (p->kind == KIND_TENSORS && !p->is_variadic) return wrong_type(s, p, o);
        return convert_items(s, p, &o, 1, c, a);
    }
    /* An item's __index__ could change a list. */
    PyObject *items = PySequence_Tuple(o);
    bool ok = items && convert_items(s, p, PySequence_Fast_ITEMS(items), PyTuple_GET_SIZE(items), c, a);
    Py_XDECREF(items);
    return ok;
}

static bool convert_text(const signature *s, const parameter *p, PyObject *o, argument *a) {
    return PyUnicode_Check(o) ? PyArg_Parse(o, "s", &a->text) : wrong_type(s, p, o);
}

static bool convert_choice(const signature *s, const parameter *p, PyObject *o, argument *a) {
    if (!convert_text(s, p, o, a)) return false;
    const char *word = a->text, *choices = PyUnicode_AsUTF8(p->type);
    for (a->integer = 0; *choices; a->integer++) {
        size_t length = strcspn(choices, "|");
        if (strlen(word) == length && !memcmp(word, choices, length)) return true;
        choices += length + (choices[length] == '|');
    }
    PyErr_Format(PyExc_ValueError, "%s(): '%U' must be one of %U, not %R", s->name, p->name, p->type, o);
    return false;
}

static bool convert(const signature *s, const parameter *p, PyObject *o, call *c, argument *a) {
    a->object = o;
    switch (p->kind) {
    case KIND_TENSOR:
        if (is_tensor(o)) {
            a->tensor = handle_of(o);
            return true;
        }
        return is_number(o) ? !is_none(a->tensor = operand(o)) : wrong_type(s, p, o);
    case KIND_TENSORS:
    case KIND_SIZES:
    case KIND_SIZES_OR_NONES:
    case KIND_INTS: return convert_list(s, p, o, c, a);
    case KIND_INTS_OR_FLAG: a->ints = LZ_NO_INTS; return PyBool_Check(o) || convert_list(s, p, o, c, a);
    case KIND_INTS_OR_WORD: a->ints = LZ_NO_INTS; return PyUnicode_Check(o) || convert_list(s, p, o, c, a);
    case KIND_POSITION: return is_tensor(o) || convert_int(s, p, o, &a->integer);
    case KIND_SIZE:
    case KIND_INT: return convert_int(s, p, o, &a->integer);
    case KIND_FLOAT:
        if (!is_number(o) && !is_tensor(o)) return wrong_type(s, p, o);
        a->real = PyFloat_AsDouble(o);
        return a->real != -1 || !PyErr_Occurred();
    case KIND_BOOL:
        if (!is_number(o) && !is_tensor(o)) return wrong_type(s, p, o);
        return (a->integer = PyObject_IsTrue(o)) >= 0;
    case KIND_DTYPE:
        if (!Py_IS_TYPE(o, &dtype_type)) return wrong_type(s, p, o);
        a->integer = ((dtype_object *)o)->dtype;
        return true;
    case KIND_STR:
    case KIND_DEVICE: return convert_text(s, p, o, a);
    case KIND_CHOICE: return convert_choice(s, p, o, a);
    case KIND_OBJECT: break;
    }
    return true;
}

/* ---- Signatures ---- */

static kind kind_named(const char *type) {
    static const char *const names[] = {
        [KIND_TENSOR] = "Tensor",
        [KIND_TENSORS] = "Tensors",
        [KIND_INT] = "int",
        [KIND_INTS] = "ints",
        [KIND_FLOAT] = "float",
        [KIND_POSITION] = "position",
        [KIND_BOOL] = "bool",
        [KIND_DTYPE] = "dtype",
        [KIND_STR] = "str",
        [KIND_DEVICE] = "device",
        [KIND_OBJECT] = "object",
        [KIND_CHOICE] = "",
        [KIND_INTS_OR_FLAG] = "ints_or_flag",
        [KIND_INTS_OR_WORD] = "ints_or_word",
        [KIND_SIZES_OR_NONES] = "sizes_or_nones",
        [KIND_SIZE] = "size",
        [KIND_SIZES] = "sizes",
    };
    for (size_t k = 0; k < COUNT_OF(names); k++)
        if (!strcmp(type, names[k])) return (kind)k;
    return KIND_CHOICE;
}

static argument left_out(kind k) {
    argument a = {.object = Py_None};
    if (k == KIND_INT || k == KIND_SIZE || k == KIND_POSITION) a.integer = LZ_UNSET;
    if (k == KIND_FLOAT) a.real = NAN;
    if (k == KIND_DTYPE || k == KIND_CHOICE) a.integer = -1;
    return a;
}

static PyObject *literal(const char *text) {
    if (!strcmp(text, "True") || !strcmp(text, "False")) return PyBool_FromLong(*text == 'T');
    if (!strcmp(text + (*text == '-'), "inf")) return PyFloat_FromDouble(*text == '-' ? -INFINITY : INFINITY);
    if (Py_ISALPHA(*text)) return PyUnicode_FromString(text);
    if (strpbrk(text, ".e")) return PyFloat_FromDouble(PyOS_string_to_double(text, NULL, NULL));
    return PyLong_FromString(text, NULL, 10);
}

/* A default that needs a handle or a list is converted by each call, and any other once. */
static bool is_converted_by_call(const parameter *p) {
    return p->fallback.object != Py_None &&
           (p->kind == KIND_TENSOR || p->kind == KIND_INTS || p->kind == KIND_SIZES || p->kind == KIND_INTS_OR_WORD);
}

static bool parse_parameter(const char *text, signature *s) {
    char name[32], type[128], fallback[64];
    int fields = sscanf(text, "%31[^:]: %127[^ ,] = %63[^ ,]", name, type, fallback);
    if (fields < 2 || s->count == MAX_PARAMETERS) {
        PyErr_Format(PyExc_SystemError, "%s() has a bad signature at \"%s\"", s->name, text);
        return false;
    }
    parameter *p = &s->parameters[s->count];
    char *dots = strchr(type, '.');
    if (dots) *dots = '\0';
    *p = (parameter){PyUnicode_InternFromString(name), PyUnicode_FromString(type), kind_named(type), dots};
    if (p->kind == KIND_DEVICE) s->device = s->count;
    s->count++;
    if (!p->name || !p->type) return false;
    if (fields == 2) return true;
    p->fallback = left_out(p->kind);
    if (!strcmp(fallback, "None")) return true;
    PyObject *value = p->fallback.object = literal(fallback);
    return value && (is_converted_by_call(p) || convert(s, p, value, NULL, &p->fallback));
}

bool parse_signature(const char *name, const char *text, signature *parsed) {
    *parsed = (signature){.name = name, .device = -1};
    bool is_keyword_only = false;
    const char *end = strstr(text, "->") ?: strchr(text, '\0');
    for (; text < end; text += strcspn(text, ","), text += strspn(text, ", ")) {
        if (*text == '*')
            is_keyword_only = true;
        else if (!parse_parameter(text, parsed))
            return false;
        if (!is_keyword_only) parsed->positional_count = parsed->count;
    }
    return true;
}

/* ---- Binding ---- */

static int find_parameter(const signature *s, PyObject *name) {
    for (int i = 0; i < s->count; i++)
        if (s->parameters[i].name == name) return i;
    for (int i = 0; i < s->count; i++)
        if (!PyUnicode_Compare(s->parameters[i].name, name)) return i;
    return -1;
}

static bool is_word(PyObject *o, const char *word) {
    return PyUnicode_Check(o) && !PyUnicode_CompareWithASCIIString(o, word);
}

static bool draws(const signature *s) {
    static const char *const stems[] = {"rand",    "normal",       "bernoulli", "multinomial",
                                        "uniform", "exponential_", "cauchy",    "geometric"};
    for (size_t i = 0; i < COUNT_OF(stems); i++)
        if (strstr(s->name, stems[i])) return true;
    return false;
}

/* The keywords that PyTorch's ops share, which no signature lists. */
static bool place_common_keyword(const signature *s, bool takes_out, PyObject *name, PyObject *value, call *c) {
    bool is_factory = s->device >= 0 || !strncmp(s->name, "new_", strlen("new_")) || strstr(s->name, "_window");
    const char *problem = NULL;
    if (takes_out && is_word(name, "out"))
        c->out = value == Py_None ? NULL : value;
    else if (draws(s) && is_word(name, "generator"))
        c->generator = value == Py_None ? NULL : value;
    else if (is_factory && is_word(name, "layout"))
        problem = value == Py_None || is_word(value, "strided") ? NULL : "every tensor is strided";
    else if (is_factory && is_word(name, "requires_grad"))
        problem = value == Py_None || value == Py_False ? NULL : "take derivatives with lazuli.func";
    else if (!(is_factory && is_word(name, "pin_memory")))
        return PyErr_Format(PyExc_TypeError, "%s() got an unexpected keyword argument '%U'", s->name, name);
    return !problem || PyErr_Format(PyExc_TypeError, "%s() cannot take %U=%R: %s", s->name, name, value, problem);
}

static bool place_keywords(const signature *s, bool takes_out, PyObject *const *values, PyObject *names,
                           PyObject **given, call *c) {
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(names); k++) {
        PyObject *name = PyTuple_GET_ITEM(names, k), *value = values[k];
        int i = find_parameter(s, name);
        if (i >= 0 && !given[i]) {
            given[i] = value;
        } else if (i >= 0) {
            return PyErr_Format(PyExc_TypeError, "%s() got multiple values for '%U'", s->name, name);
        } else if (!place_common_keyword(s, takes_out, name, value, c)) {
            return false;
        }
    }
    return true;
}

/* As in `view`, a dtype may stand in place of sizes that can be left out, if the next parameter takes one. */
static void move_dtype(const signature *s, int i, PyObject **given) {
    if (!s->parameters[i].is_variadic || !s->parameters[i].fallback.object || i + 1 == s->count ||
        s->parameters[i + 1].kind != KIND_DTYPE || given[i + 1])
        return;
    given[i + 1] = given[i];
    given[i] = NULL;
}

bool bind_arguments(const signature *s, bool takes_out, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                    call *c) {
    c->out = c->generator = NULL;
    c->spill_count = 0;
    c->used = 0;
    int last = s->positional_count - 1;
    bool is_spread = count > s->positional_count;
    if (is_spread && (last < 0 || !s->parameters[last].is_variadic)) {
        PyErr_Format(PyExc_TypeError, "%s() takes at most %d positional arguments, not %zd", s->name,
                     s->positional_count, count);
        return false;
    }
    PyObject *given[MAX_PARAMETERS];
    for (int i = 0; i < s->count; i++) given[i] = i < count && i <= last ? args[i] : NULL;
    if (keywords && !place_keywords(s, takes_out, args + count, keywords, given, c)) return false;
    if (count && count == s->positional_count && Py_IS_TYPE(args[last], &dtype_type)) move_dtype(s, last, given);

    for (int i = 0; i < s->count; i++) {
        const parameter *p = &s->parameters[i];
        argument *a = &c->arguments[i];
        PyObject *fallback = p->fallback.object;
        if (is_spread && i == last) {
            a->object = given[i];
            if (!convert_items(s, p, args + i, count - i, c, a)) return false;
        } else if (given[i] && (given[i] != Py_None || fallback != Py_None)) {
            if (!convert(s, p, given[i], c, a)) return false;
        } else if (!fallback) {
            PyErr_Format(PyExc_TypeError, "%s() is missing its argument '%U'", s->name, p->name);
            return false;
        } else if (!is_converted_by_call(p)) {
            *a = p->fallback;
        } else if (!convert(s, p, fallback, c, a)) {
            return false;
        }
    }
    return true;
}

void release_call(call *c) {
    while (c->spill_count) PyMem_Free(c->spills[--c->spill_count]);
}
