// The behaviour of the stub libraries. cuda_placement_stubs.py describes it, and generates the
// exported functions: each calls `intercept`, and then its `stub_` function if it has one.
// Numeric constants are those of NVIDIA's public headers, which are not needed to build this.
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LENGTH(array) (sizeof(array) / sizeof(*(array)))

// Fault injection and the call log

static int current_device, sticky_status, last_cudnn_status, has_run_convolution;

static const char *get_variable(const char *name, const char *default_value) {
    const char *value = getenv(name);
    return value ? value : default_value;
}

static void log_call(const char *function, const char *detail) {
    FILE *log = fopen(get_variable("CUDA_STUB_LOG", "/dev/null"), "a");
    fprintf(log, "%d\t%d\t%s\t%s\t%s\n", getpid(), current_device,
            get_variable("NVIDIA_TF32_OVERRIDE", ""), function, detail);
    fclose(log);
}

static int get_injected_status(const char *function) {
    if (!has_run_convolution) return 0;
    size_t length = strlen(function);
    for (const char *entry = getenv("CUDA_STUB_FAULTS"); entry; entry = strchr(entry, ',')) {
        entry += *entry == ',';
        if (!strncmp(entry, function, length) && entry[length] == '=') {
            int status = atoi(entry + length + 1);
            if (!strncmp(function, "cudnn", 5)) last_cudnn_status = status;
            return status;
        }
    }
    return 0;
}

int intercept(const char *function) {
    if (strstr(function, "GetError")) return 0;
    return sticky_status && !strncmp(function, "cuda", 4) ? sticky_status
                                                          : get_injected_status(function);
}

static const struct { int status; const char *name, *text; } CUDA_ERRORS[] = {
    {2, "cudaErrorMemoryAllocation", "out of memory"},
    {700, "cudaErrorIllegalAddress", "an illegal memory access was encountered"},
    {717, "cudaErrorInvalidAddressSpace", "operation not supported on global/shared address space"},
    {801, "cudaErrorNotSupported", "operation not supported"},
};

const char *stub_cudaGetErrorName(int status) {
    for (size_t i = 0; i < LENGTH(CUDA_ERRORS); i++)
        if (CUDA_ERRORS[i].status == status) return CUDA_ERRORS[i].name;
    return "cudaErrorUnknown";
}

const char *stub_cudaGetErrorString(int status) {
    for (size_t i = 0; i < LENGTH(CUDA_ERRORS); i++)
        if (CUDA_ERRORS[i].status == status) return CUDA_ERRORS[i].text;
    return "unknown error";
}

const char *stub_cublasGetStatusString(int status) {
    switch (status) {
    case 3: return "the resource allocation failed";
    case 15: return "the requested functionality is not supported";
    default: return "an internal operation failed";
    }
}

const char *stub_cudnnGetErrorString(int status) {
    switch (status) {
    case 0: return "CUDNN_STATUS_SUCCESS";
    case 2000: return "CUDNN_STATUS_BAD_PARAM";
    case 3000: return "CUDNN_STATUS_NOT_SUPPORTED";
    case 3002: return "CUDNN_STATUS_NOT_SUPPORTED_SHAPE";
    case 3009: return "CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE";
    case 4004: return "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED";
    default: return "CUDNN_STATUS_INTERNAL_ERROR";
    }
}

int stub_cudnnGetLastErrorString(char *message, size_t size) {
    snprintf(message, size, "%s", last_cudnn_status ? stub_cudnnGetErrorString(last_cudnn_status) : "");
    return last_cudnn_status = 0;
}

// Devices

// The free memory of a GPU in GiB, or -1 if there is no GPU with this index.
static long get_free_gib(int device) {
    const char *entry = get_variable("CUDA_STUB_FREE_GIB", "16");
    for (; device > 0 && (entry = strchr(entry, ',')); device--) entry++;
    return entry ? atol(entry) : -1;
}

int stub_cudaGetDeviceCount(int *count) {
    for (*count = 0; get_free_gib(*count) >= 0; ++*count) {}
    return 0;
}

int stub_cudaGetDeviceProperties(int *properties) {
    // Offsets in cudaDeviceProp, in ints. The multiprocessor count moved between CUDA 12 and 13.
    enum { SHARED_MEMORY = 74, WARP_SIZE = 77, MAX_THREADS = 80, MAJOR = 90, SM_COUNT = 96 };
    memset(properties, 0, 1000);
    properties[SHARED_MEMORY] = 48 << 10;
    properties[WARP_SIZE] = 32;
    // Threads per block, then the limits of a block's and a grid's three dimensions.
    for (int i = 0; i < 7; i++) properties[MAX_THREADS + i] = i < 4 ? 1024 : 65535;
    properties[MAJOR] = 8;
    properties[SM_COUNT] = properties[SM_COUNT + 1] = 100;
    return 0;
}

int stub_cudaSetDevice(int device) { current_device = device; return 0; }
int stub_cudaGetDevice(int *device) { *device = current_device; return 0; }
int stub_cudaDriverGetVersion(int *version) { *version = 99000; return 0; }
int stub_cudaRuntimeGetVersion(int *version) { *version = 13000; return 0; }
int stub_cudaMemGetInfo(size_t *free, size_t *total) { *free = *total = 1ul << 34; return 0; }

static long context_device;

int stub_cuDeviceGetCount(int *count) { return stub_cudaGetDeviceCount(count); }
int stub_cuDeviceGet(int *device, int index) { *device = index; return 0; }
int stub_cuDeviceGetName(char *name) { strcpy(name, "stub libraries"); return 0; }
int stub_cuDevicePrimaryCtxRetain(long *context, int device) { *context = device + 1; return 0; }
int stub_cuCtxPushCurrent_v2(long context) { context_device = context - 1; return 0; }

int stub_cuMemGetInfo_v2(size_t *free, size_t *total) {
    *free = *total = get_free_gib(context_device) << 30;
    return 0;
}

// Memory. A page that is never written costs nothing, so a tensor can be large.

int stub_cudaMalloc(void **pointer, size_t size) { return (*pointer = calloc(size + 4, 1)) ? 0 : 2; }
int stub_cudaMallocHost(void **pointer, size_t size) { return stub_cudaMalloc(pointer, size); }
int stub_cudaFree(void *pointer) { free(pointer); return 0; }
int stub_cudaFreeHost(void *pointer) { return stub_cudaFree(pointer); }
int stub_cudaMemcpy(void *to, void *from, size_t size) { memmove(to, from, size); return 0; }
int stub_cudaMemcpyAsync(void *to, void *from, size_t size) { return stub_cudaMemcpy(to, from, size); }

// Kernels. A launch is logged, and computes nothing.

static struct { const void *address; const char *name; } kernels[1 << 17];
static size_t kernel_count;

int stub___cudaRegisterFunction(void *module, const void *address, void *unused, const char *name) {
    if (kernel_count < LENGTH(kernels)) {
        kernels[kernel_count].address = address;
        kernels[kernel_count++].name = name;
    }
    return 0;
}

int stub___cudaGetKernel(const void **kernel, const void *address) { *kernel = address; return 0; }

int stub_cudaLaunchKernel(const void *address) {
    size_t index = 0;
    while (index < kernel_count && kernels[index].address != address) index++;
    log_call("kernel", index < kernel_count ? kernels[index].name : "");
    // As on a GPU, the launch succeeds and every later call reports the kernel's error.
    sticky_status = get_injected_status("kernel");
    return 0;
}

int stub___cudaLaunchKernel(const void *address) { return stub_cudaLaunchKernel(address); }

// cuBLAS

static int math_mode;

int stub_cublasCreate_v2(void **handle) { *handle = &math_mode; return 0; }
int stub_cublasGetMathMode(void *handle, int *mode) { *mode = math_mode; return 0; }
int stub_cublasSetMathMode(void *handle, int mode) { math_mode = mode; return 0; }

int stub_cublasSgemm_v2(void) {
    enum { TF32_TENSOR_OP_MATH = 3 };
    log_call("cublasSgemm", math_mode == TF32_TENSOR_OP_MATH ? "tf32" : "default");
    return 0;
}

// cuDNN's graph API. Heuristics offer two engines, and the first uses tensor cores.

enum { ENGINE_HEURISTICS = 4, EXECUTION_PLAN = 5 };
enum {
    HEURISTICS_RESULTS = 202, CONFIG_ENGINE = 300, CONFIG_SHARED_MEMORY = 304, PLAN_CONFIG = 401,
    PACK_UNIQUE_IDS = 1000, PACK_POINTERS = 1001, ENGINE_NUMERICAL_NOTE = 1303,
};
enum { TYPE_INT64 = 3, NOTE_TENSOR_CORE = 0 };

typedef struct {
    int type, uses_tensor_cores;
    int64_t tensor_count, unique_ids[8];
    float *pointers[8];
} Descriptor;

long stub_cudnnGetVersion(void) { return 90900; }
int stub_cudnnCreate(void **handle) { *handle = &last_cudnn_status; return 0; }
int stub_cudnnBackendDestroyDescriptor(Descriptor *descriptor) { free(descriptor); return 0; }

int stub_cudnnBackendCreateDescriptor(int type, Descriptor **descriptor) {
    *descriptor = calloc(1, sizeof(Descriptor));
    (*descriptor)->type = type;
    return 0;
}

int stub_cudnnBackendSetAttribute(Descriptor *descriptor, int name, int type, int64_t count,
                                  void *values) {
    if (name == PLAN_CONFIG)
        descriptor->uses_tensor_cores = (*(Descriptor **)values)->uses_tensor_cores;
    if ((name == PACK_UNIQUE_IDS || name == PACK_POINTERS) && count <= 8) {
        descriptor->tensor_count = count;
        void *target = name == PACK_POINTERS ? (void *)descriptor->pointers : descriptor->unique_ids;
        memcpy(target, values, count * 8);
    }
    return 0;
}

int stub_cudnnBackendGetAttribute(Descriptor *descriptor, int name, int type,
                                  int64_t requested_count, int64_t *count, void *values) {
    int64_t available_count = 0;
    if (name == HEURISTICS_RESULTS) {
        available_count = 2;
        if (requested_count) (*(Descriptor **)values)->uses_tensor_cores = 1;
    } else if (name == CONFIG_ENGINE) {
        available_count = 1;
        (*(Descriptor **)values)->uses_tensor_cores = descriptor->uses_tensor_cores;
    } else if (name == ENGINE_NUMERICAL_NOTE) {
        available_count = descriptor->uses_tensor_cores;
        if (values && available_count) *(int *)values = NOTE_TENSOR_CORE;
    } else if (values && (type == TYPE_INT64 || name == CONFIG_SHARED_MEMORY)) {
        available_count = 1;
        memset(values, 0, type == TYPE_INT64 ? 8 : 4);
    }
    if (count) *count = available_count;
    return 0;
}

int stub_cudnnBackendFinalize(Descriptor *descriptor) {
    if (descriptor->type == ENGINE_HEURISTICS) return get_injected_status("cudnn.heuristics");
    if (descriptor->type != EXECUTION_PLAN) return 0;
    int status = get_injected_status("cudnn.plan");
    return status || descriptor->uses_tensor_cores ? status
                                                   : get_injected_status("cudnn.fma_plan");
}

// Computes a float32 convolution of one element. The output has the greatest unique id.
int stub_cudnnBackendExecute(void *handle, Descriptor *plan, Descriptor *pack) {
    log_call("cudnnBackendExecute", plan->uses_tensor_cores ? "tensor cores" : "fma");
    int output_index = 0;
    for (int i = 0; i < pack->tensor_count; i++)
        if (pack->unique_ids[i] > pack->unique_ids[output_index]) output_index = i;
    float product = 1;
    for (int i = 0; i < pack->tensor_count; i++)
        if (i != output_index) product *= *pack->pointers[i];
    *pack->pointers[output_index] = product;
    has_run_convolution = 1;
    return 0;
}

// A recurrent node's constant weights are copied when its session is created. These sizes are 0.

int stub_cudnnDropoutGetStatesSize(void *handle, size_t *size) { *size = 0; return 0; }

int stub_cudnnGetTensorNdDescriptor(void *descriptor, int requested_rank, int *type, int *rank,
                                    int *dimensions, int *strides) {
    *rank = requested_rank;
    memset(dimensions, 0, requested_rank * sizeof(int));
    memset(strides, 0, requested_rank * sizeof(int));
    return 0;
}

// TensorRT. Its objects are a virtual table and an implementation object. The builder's methods
// return the builder and the parser's return 0, so the parser accepts no node.

typedef struct Object { void **methods; struct Object *implementation; } Object;

static void *return_self(void *self) { return self; }
static void *return_zero(void) { return 0; }

static Object *create_object(void *method) {
    enum { METHOD_COUNT = 256 };
    Object *object = malloc(sizeof(Object));
    *object = (Object){malloc(METHOD_COUNT * sizeof(void *)), object};
    for (int i = 0; i < METHOD_COUNT; i++) object->methods[i] = method;
    return object;
}

Object *stub_createInferBuilder_INTERNAL(void) { return create_object(return_self); }
Object *stub_createInferRuntime_INTERNAL(void) { return create_object(return_self); }
Object *stub_getPluginRegistry(void) { return create_object(return_zero); }

Object *stub_createNvOnnxParser_INTERNAL(void) {
    log_call("createNvOnnxParser", "");
    return create_object(return_zero);
}
