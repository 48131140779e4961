/* A STAND-IN for the five OpenCL entry points of a GPU build of oneDNN, to be preloaded. It shows that Lazuli calls
 * them as dnnl_ocl.h documents, with the right descriptors, buffers and order. It shows nothing about oneDNN's GPU
 * code: it copies the buffers to the host and runs the real oneDNN's CPU primitive there.
 *
 * STAND_IN_REFUSES=engine or =memory makes those calls fail, as a real build may. */
#define CL_TARGET_OPENCL_VERSION 120
#include <dlfcn.h>
#include <dnnl_ocl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CL(name) ((__typeof__(cl##name) *)dlsym(dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_NOLOAD), "cl" #name))
#define REQUIRE(condition) \
    if (!(condition)) (void)fprintf(stderr, "the oneDNN stand-in requires %s\n", #condition), exit(1)

enum { MOST_MEMORIES = 4096, MOST_ARGUMENTS = 8 };

static dnnl_engine_t the_engine;
static dnnl_stream_t the_stream;
static cl_context the_context;
static cl_command_queue the_queue;

static struct binding {
    dnnl_memory_t memory;
    cl_mem buffer;
} bindings[MOST_MEMORIES];

static struct binding *binding_of(dnnl_memory_t memory) {
    int i = 0;
    while (i < MOST_MEMORIES && bindings[i].memory && bindings[i].memory != memory) i++;
    REQUIRE(i < MOST_MEMORIES);
    return &bindings[i];
}

static int refuses(const char *what) {
    const char *refused = getenv("STAND_IN_REFUSES");
    return refused && !strcmp(refused, what);
}

static size_t bytes_of(dnnl_memory_t memory) {
    const_dnnl_memory_desc_t layout;
    REQUIRE(dnnl_memory_get_memory_desc(memory, &layout) == dnnl_success);
    return dnnl_memory_desc_get_size(layout);
}

dnnl_status_t dnnl_ocl_interop_engine_create(dnnl_engine_t *engine, cl_device_id device, cl_context context) {
    cl_device_id own = NULL;
    CL(GetContextInfo)(context, CL_CONTEXT_DEVICES, sizeof own, &own, NULL);
    REQUIRE(own == device && !the_engine);
    if (refuses("engine")) return dnnl_invalid_arguments;
    REQUIRE(dnnl_engine_create(&the_engine, dnnl_cpu, 0) == dnnl_success);
    the_context = context;
    *engine = the_engine;
    return dnnl_success;
}

dnnl_status_t dnnl_ocl_interop_stream_create(dnnl_stream_t *stream, dnnl_engine_t engine, cl_command_queue queue) {
    cl_context context = NULL;
    cl_command_queue_properties properties = 0;
    CL(GetCommandQueueInfo)(queue, CL_QUEUE_CONTEXT, sizeof context, &context, NULL);
    CL(GetCommandQueueInfo)(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL);
    REQUIRE(engine == the_engine && context == the_context && !(properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE));
    REQUIRE(dnnl_stream_create(&the_stream, engine, dnnl_stream_in_order) == dnnl_success);
    the_queue = queue;
    *stream = the_stream;
    return dnnl_success;
}

dnnl_status_t dnnl_ocl_interop_memory_create(dnnl_memory_t *memory, const_dnnl_memory_desc_t layout,
                                             dnnl_engine_t engine, dnnl_ocl_interop_memory_kind_t kind, void *handle) {
    REQUIRE(engine == the_engine && kind == dnnl_ocl_interop_buffer && handle == DNNL_MEMORY_NONE);
    if (refuses("memory")) return dnnl_out_of_memory;
    REQUIRE(dnnl_memory_create(memory, layout, engine, DNNL_MEMORY_ALLOCATE) == dnnl_success);
    *binding_of(*memory) = (struct binding){*memory, NULL};
    return dnnl_success;
}

dnnl_status_t dnnl_ocl_interop_memory_set_mem_object(dnnl_memory_t memory, cl_mem buffer) {
    size_t bytes = 0;
    cl_context context = NULL;
    CL(GetMemObjectInfo)(buffer, CL_MEM_SIZE, sizeof bytes, &bytes, NULL);
    CL(GetMemObjectInfo)(buffer, CL_MEM_CONTEXT, sizeof context, &context, NULL);
    REQUIRE(binding_of(memory)->memory && context == the_context && bytes >= bytes_of(memory));
    binding_of(memory)->buffer = buffer;
    return dnnl_success;
}

dnnl_status_t dnnl_ocl_interop_primitive_execute(const_dnnl_primitive_t primitive, dnnl_stream_t stream, int count,
                                                 const dnnl_exec_arg_t *arguments, const cl_event *dependencies,
                                                 int dependency_count, cl_event *event) {
    REQUIRE(stream == the_stream && count <= MOST_ARGUMENTS && !dependencies && !dependency_count && !event);
    const_dnnl_primitive_desc_t choice;
    REQUIRE(dnnl_primitive_get_primitive_desc(primitive, &choice) == dnnl_success);
    void *copies[MOST_ARGUMENTS];
    for (int i = 0; i < count; i++) {
        dnnl_memory_t memory = arguments[i].memory;
        const_dnnl_memory_desc_t layout;
        dnnl_memory_get_memory_desc(memory, &layout);
        REQUIRE(dnnl_memory_desc_equal(layout,
                                       dnnl_primitive_desc_query_md(choice, dnnl_query_exec_arg_md, arguments[i].arg)));
        dnnl_memory_get_data_handle(memory, &copies[i]);
        REQUIRE(!CL(EnqueueReadBuffer)(the_queue, binding_of(memory)->buffer, CL_TRUE, 0, bytes_of(memory), copies[i],
                                       0, NULL, NULL));
    }
    REQUIRE(dnnl_primitive_execute(primitive, stream, count, arguments) == dnnl_success);
    dnnl_stream_wait(stream);
    for (int i = 0; i < count; i++) {
        dnnl_memory_t memory = arguments[i].memory;
        if (arguments[i].arg != DNNL_ARG_DST) continue;
        REQUIRE(!CL(EnqueueWriteBuffer)(the_queue, binding_of(memory)->buffer, CL_TRUE, 0, bytes_of(memory), copies[i],
                                        0, NULL, NULL));
    }
    return dnnl_success;
}
