/* Runs a saved GPU plan, with no Python in the process.
 *
 *     hipdnn compile graph.json --target gfx942 -o relu.plan
 *     run_plan relu.plan --in 1 x.bin --out 2 4096 y.bin
 *
 * "--in UID FILE" fills a tensor's buffer from a file, and "--out UID BYTES FILE" saves one.
 *
 * Compile with the header folders of hipdnn_backend.include_dirs() and of ROCm or CUDA, and with
 *     -D__HIP_PLATFORM_AMD__ -lhipdnn_backend -lamdhip64    for AMD
 *     -DUSE_CUDA -lhipdnn_backend -lcuda                    for NVIDIA
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <hipdnn_backend.h>

#define MAX_TENSORS 64

static void require(int condition, const char *what)
{
    if (!condition) {
        char reason[HIPDNN_ERROR_STRING_MAX_LENGTH] = "";
        hipdnnGetLastErrorString(reason, sizeof reason);
        fprintf(stderr, "run_plan: %s failed. %s\n", what, reason);
        exit(1);
    }
}

/* hipDNN, HIP and CUDA all give 0 for success. */
#define CHECK(call) require((call) == 0, #call)

#ifdef USE_CUDA
#include <cuda.h>

static void start_gpu(void)
{
    CUdevice device;
    CUcontext context;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
}

static void *gpu_allocate(size_t size)
{
    CUdeviceptr address;
    CHECK(cuMemAlloc(&address, size));
    return (void *)address;
}

static void gpu_copy(void *to, const void *from, size_t size)
{
    CHECK(cuMemcpy((CUdeviceptr)to, (CUdeviceptr)from, size));
}
#else
#include <hip/hip_runtime_api.h>

static void start_gpu(void)
{
    CHECK(hipSetDevice(0));
}

static void *gpu_allocate(size_t size)
{
    void *address;
    CHECK(hipMalloc(&address, size));
    return address;
}

static void gpu_copy(void *to, const void *from, size_t size)
{
    CHECK(hipMemcpy(to, from, size, hipMemcpyDefault));
}
#endif

static void *read_file(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rb");
    require(file && fseek(file, 0, SEEK_END) == 0 && ftell(file) > 0, path);
    *size = (size_t)ftell(file);
    rewind(file);
    void *content = malloc(*size);
    require(content && fread(content, 1, *size, file) == *size, path);
    fclose(file);
    return content;
}

static void save_output(const char *path, const void *address, size_t size)
{
    void *content = malloc(size);
    require(content != NULL, "malloc");
    gpu_copy(content, address, size);
    FILE *file = fopen(path, "wb");
    require(file && fwrite(content, 1, size, file) == size && fclose(file) == 0, path);
    free(content);
}

static void execute(hipdnnHandle_t handle, hipdnnBackendDescriptor_t plan, int count,
                    const int64_t *uids, void *const *addresses)
{
    int64_t workspace_size;
    CHECK(hipdnnBackendGetAttribute(plan, HIPDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                    HIPDNN_TYPE_INT64, 1, NULL, &workspace_size));
    void *workspace = workspace_size ? gpu_allocate((size_t)workspace_size) : NULL;
    hipdnnBackendDescriptor_t pack;
    CHECK(hipdnnBackendCreateDescriptor(HIPDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack));
    CHECK(hipdnnBackendSetAttribute(pack, HIPDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, HIPDNN_TYPE_INT64,
                                    count, uids));
    CHECK(hipdnnBackendSetAttribute(pack, HIPDNN_ATTR_VARIANT_PACK_DATA_POINTERS,
                                    HIPDNN_TYPE_VOID_PTR, count, addresses));
    CHECK(hipdnnBackendSetAttribute(pack, HIPDNN_ATTR_VARIANT_PACK_WORKSPACE, HIPDNN_TYPE_VOID_PTR,
                                    1, &workspace));
    CHECK(hipdnnBackendFinalize(pack));
    CHECK(hipdnnBackendExecute(handle, plan, pack));
    CHECK(hipdnnBackendDestroyDescriptor(pack));
}

static int usage(void)
{
    fprintf(stderr, "usage: run_plan PLAN [--in UID FILE]... [--out UID BYTES FILE]...\n");
    return 2;
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return usage();
    start_gpu();
    hipdnnHandle_t handle;
    CHECK(hipdnnCreate(&handle));

    size_t size;
    void *content = read_file(argv[1], &size);
    hipdnnBackendDescriptor_t plan;
    CHECK(hipdnnBackendCreateAndDeserializeExecutionPlan_ext(handle, &plan, content, size));
    free(content);

    int64_t uids[MAX_TENSORS];
    void *addresses[MAX_TENSORS];
    size_t sizes[MAX_TENSORS];
    const char *outputs[MAX_TENSORS] = {NULL};
    int count = 0;
    for (int at = 2; at < argc; count++) {
        int is_input = strcmp(argv[at], "--in") == 0;
        int words = is_input ? 3 : 4;
        if ((!is_input && strcmp(argv[at], "--out")) || at + words > argc || count == MAX_TENSORS)
            return usage();
        uids[count] = atoll(argv[at + 1]);
        if (is_input) {
            content = read_file(argv[at + 2], &sizes[count]);
            addresses[count] = gpu_allocate(sizes[count]);
            gpu_copy(addresses[count], content, sizes[count]);
            free(content);
        } else {
            sizes[count] = (size_t)atoll(argv[at + 2]);
            addresses[count] = gpu_allocate(sizes[count]);
            outputs[count] = argv[at + 3];
        }
        at += words;
    }

    execute(handle, plan, count, uids, addresses);

    /* These copies are on the default stream, as the plan was, and so wait for it. */
    for (int i = 0; i < count; i++)
        if (outputs[i])
            save_output(outputs[i], addresses[i], sizes[i]);
    CHECK(hipdnnBackendDestroyDescriptor(plan));
    CHECK(hipdnnDestroy(handle));
    return 0;
}
