/* oneDNN's primitives for the products and convolutions that were planned for it. */
#include "runtime/opencl/opencl.h"

/* Returns false if the call's further loops are none that a primitive can have as its batch. */
static bool add_batch_axes(const call *c, const int64_t *parameters, onednn_product *product) {
    if (c->repeat_count > ONEDNN_MAX_BATCH_AXES) return false;
    for (; product->batch_count < c->repeat_count; product->batch_count++) {
        const int64_t *loop = &parameters[repeat_parameter(c, product->batch_count)];
        onednn_batch_axis *axis = &product->batch[product->batch_count];
        axis->size = loop[0];
        for (int i = 0; i < c->pointer_count; i++) {
            onednn_role role = role_of_pointer(c, i);
            if (role == ONEDNN_BIAS && loop[1 + i]) return false;
            if (role == ONEDNN_BIAS) continue;
            axis->strides[role] =
                loop[1 + i] / dtype_bytes(role == ONEDNN_RESULT ? widened(product->dtype) : product->dtype);
        }
    }
    return true;
}

static void create_primitive(opencl_device *d, launch *l) {
    const product_record *record = l->product->product;
    if (record->spec.is_convolution) {
        interop_create_convolution(&l->library, &d->library, &record->spec.convolution);
        return;
    }
    onednn_product matrices = {record->spec.dtype, product_shape(l->library_parameters), .adds_bias = record->bias};
    if (matrices.shape.k && add_batch_axes(l->product, l->library_parameters, &matrices))
        interop_create_product(&l->library, &d->library, &matrices);
}

bool prepare_library_call(opencl_device *d, launch *l, const symbols *s, const binding *atoms) {
    bool is_current = l->library_was_asked;
    for (int i = 0; i < l->product->parameter_count; i++) {
        int64_t now = extent_evaluate(s, atoms, l->product->parameters[i], 0);
        is_current &= l->library_parameters[i] == now;
        l->library_parameters[i] = now;
    }
    if (!is_current) {
        l->library_was_asked = true;
        interop_destroy(&l->library);
        create_primitive(d, l);
    }
    return l->library.primitive.handle != NULL;
}
