#include "kernels/opencl/hardware.h"

#include <stdio.h>

#include "support/settings.h"

enum { NAME_BYTES = 160, EXTENSION_BYTES = 16 << 10, LARGEST_GROUP = 256 };

#define QUERY(id, type, key) \
    ({ \
        type value_ = 0; \
        cl.GetDeviceInfo((id), (key), sizeof value_, &value_, NULL); \
        value_; \
    })

static bool has_word(const char *list, const char *word) {
    for (const char *at = list; *at; at += strspn(at, " ")) {
        size_t length = strcspn(at, " ");
        if (length == strlen(word) && !memcmp(at, word, length)) return true;
        at += length;
    }
    return false;
}

static device_traits traits_of(cl_device_id id, bool is_gpu, const bool *goes_without) {
    char extensions[EXTENSION_BYTES] = "";
    cl.GetDeviceInfo(id, CL_DEVICE_EXTENSIONS, sizeof extensions - 1, extensions, NULL);
    device_traits t = {
        .has_float64 = has_word(extensions, "cl_khr_fp64") && !goes_without[FEATURE_FLOAT64],
        .has_subgroups = has_word(extensions, "cl_intel_subgroups") &&
                         has_word(extensions, "cl_intel_required_subgroup_size") && !goes_without[FEATURE_SUBGROUPS],
        .cpu_vector_bytes = is_gpu || goes_without[FEATURE_CPU_TILES]
                                ? 0
                                : (int)smaller(QUERY(id, cl_uint, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT), 16) * 4,
        .local_bytes = (int64_t)QUERY(id, cl_ulong, CL_DEVICE_LOCAL_MEM_SIZE),
        .group_size = LARGEST_GROUP,
    };
    while (t.group_size > 1 && (size_t)t.group_size > QUERY(id, size_t, CL_DEVICE_MAX_WORK_GROUP_SIZE))
        t.group_size /= 2;
    return t;
}

static hardware describe(cl_platform_id platform, cl_device_id id, const bool *goes_without) {
    bool is_gpu = QUERY(id, cl_device_type, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU;
    hardware h = {
        .id = id,
        .is_gpu = is_gpu,
        .rounds_division =
            QUERY(id, cl_device_fp_config, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT,
        .may_use_onednn = !goes_without[FEATURE_ONEDNN],
        .traits = traits_of(id, is_gpu, goes_without),
        .memory_bytes = QUERY(id, cl_ulong, CL_DEVICE_GLOBAL_MEM_SIZE),
        .largest_buffer = QUERY(id, cl_ulong, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
        .alignment = (size_t)larger(QUERY(id, cl_uint, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8, CACHE_LINE),
    };
    char name[NAME_BYTES] = "", vendor[NAME_BYTES] = "", driver[NAME_BYTES] = "";
    cl.GetDeviceInfo(id, CL_DEVICE_NAME, NAME_BYTES - 1, name, NULL);
    cl.GetPlatformInfo(platform, CL_PLATFORM_NAME, NAME_BYTES - 1, vendor, NULL);
    cl.GetDeviceInfo(id, CL_DRIVER_VERSION, NAME_BYTES - 1, driver, NULL);
    (void)snprintf(h.description, sizeof h.description, "%s (%s %s)", name, vendor, driver);
    return h;
}

int hardware_list(hardware list[MAX_OPENCL_DEVICES]) {
    cl_platform_id platforms[MAX_OPENCL_DEVICES];
    cl_uint platform_count = 0;
    if (!opencl_load() || cl.GetPlatformIDs(MAX_OPENCL_DEVICES, platforms, &platform_count) != CL_SUCCESS) return 0;
    settings given = read_settings();
    int count = 0;
    for (int p = 0; p < smaller(platform_count, MAX_OPENCL_DEVICES); p++) {
        cl_device_id ids[MAX_OPENCL_DEVICES];
        cl_uint found = 0;
        if (cl.GetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MAX_OPENCL_DEVICES, ids, &found) != CL_SUCCESS) continue;
        for (cl_uint d = 0; d < found && count < MAX_OPENCL_DEVICES; d++)
            if (QUERY(ids[d], cl_bool, CL_DEVICE_COMPILER_AVAILABLE))
                list[count++] = describe(platforms[p], ids[d], given.opencl_goes_without);
    }
    return count;
}

bool hardware_open(hardware *h, failure *f) {
    cl_int status;
    cl_context context = cl.CreateContext(NULL, 1, &h->id, NULL, NULL, &status);
    if (!opencl_check(status, "open the device", f)) return false;
    cl_command_queue queue = cl.CreateCommandQueue(context, h->id, 0, &status);
    if (!opencl_check(status, "make a queue", f)) {
        cl.ReleaseContext(context);
        return false;
    }
    h->context = context;
    h->queue = queue;
    return true;
}
