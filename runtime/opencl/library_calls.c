/* oneDNN's primitives for the products and convolutions that were planned for it. */
#include "kernels/opencl/interop.h"
#include "runtime/opencl/opencl.h"

typedef struct library_call {
    interop_call interop;
    bool was_asked;
    int64_t *parameters; /* for which it was last made or refused */
} library_call;

/* Like the device, it lasts as long as the process. */
interop *open_library(const hardware *h) {
    static interop opened[MAX_OPENCL_DEVICES];
    static atomic_int count;
    interop library = interop_open(h);
    return library.engine ? memcpy(&opened[count++], &library, sizeof library) : NULL;
}

void create_library_call(arena *a, launch *l) {
    l->library = ARENA_NEW(a, library_call, 1);
    l->library->parameters = ARENA_NEW(a, int64_t, l->product->parameter_count + 1);
}

void destroy_library_call(launch *l) {
    if (l->library) interop_destroy(&l->library->interop);
}

/* A product's pointers are its factors, its bias if it has one, and its result. */
static onednn_role role_of_pointer(const call *product, int pointer) {
    if (pointer == product->pointer_count - 1) return ONEDNN_RESULT;
    return pointer == 0 ? ONEDNN_SOURCE : pointer == 1 ? ONEDNN_WEIGHTS : ONEDNN_BIAS;
}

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
        interop_create_convolution(&l->library->interop, d->library, &record->spec.convolution);
        return;
    }
    onednn_product matrices = {record->spec.dtype, product_shape(l->library->parameters), .adds_bias = record->bias};
    if (matrices.shape.k && add_batch_axes(l->product, l->library->parameters, &matrices))
        interop_create_product(&l->library->interop, d->library, &matrices);
}

bool prepare_library_call(opencl_device *d, launch *l, const symbols *s, const binding *atoms, size_t *scratch_bytes) {
    bool is_current = l->library->was_asked;
    for (int i = 0; i < l->product->parameter_count; i++) {
        int64_t now = extent_evaluate(s, atoms, l->product->parameters[i], 0);
        is_current &= l->library->parameters[i] == now;
        l->library->parameters[i] = now;
    }
    if (!is_current) {
        l->library->was_asked = true;
        interop_destroy(&l->library->interop);
        create_primitive(d, l);
    }
    const onednn_primitive *primitive = &l->library->interop.primitive;
    *scratch_bytes = (size_t)larger((int64_t)*scratch_bytes, (int64_t)onednn_bytes(primitive, ONEDNN_SCRATCH));
    return primitive->handle != NULL;
}

bool bind_library_call(opencl_device *d, launch *l, const symbols *s, const binding *atoms, const cl_mem *regions,
                       cl_mem scratch) {
    interop_place places[ONEDNN_ROLES] = {[ONEDNN_SCRATCH] = {scratch}};
    for (int i = 0; i < l->product->pointer_count; i++) {
        address at = l->product->pointers[i];
        size_t offset = (size_t)extent_evaluate(s, atoms, at.offset, 0);
        if (offset % d->hardware.alignment) return false;
        places[role_of_pointer(l->product, i)] = (interop_place){regions[at.region], offset};
    }
    return interop_bind(&l->library->interop, places);
}

bool enqueue_library_call(opencl_device *d, const launch *l, failure *f) {
    return interop_enqueue(&l->library->interop, d->library, f);
}

void unbind_library_call(launch *l) {
    if (l->library) interop_unbind(&l->library->interop);
}
