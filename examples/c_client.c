/* Builds c = a + b from descriptors and runs it on the CPU, on the best engine.
 *
 *   c_client [PLUGIN]
 *
 * With a plugin's absolute path, only that plugin is loaded. */
#include <stdio.h>
#include <stdlib.h>

#include <pyhipdnn.h>

enum { LENGTH = 4 };

static void check(hipdnnStatus_t status)
{
    if (status == HIPDNN_STATUS_SUCCESS)
        return;
    char message[HIPDNN_ERROR_STRING_MAX_LENGTH];
    hipdnnGetLastErrorString(message, sizeof message);
    fprintf(stderr, "%s: %s\n", hipdnnGetErrorString(status), message);
    exit(1);
}

#define SET(descriptor, name, type, count, elements)                                               \
    check(hipdnnBackendSetAttribute(descriptor, HIPDNN_ATTR_##name, HIPDNN_TYPE_##type, count,     \
                                    elements))

static hipdnnBackendDescriptor_t create(hipdnnBackendDescriptorType_t type)
{
    hipdnnBackendDescriptor_t descriptor;
    check(hipdnnBackendCreateDescriptor(type, &descriptor));
    return descriptor;
}

/* A parent keeps its children alive, so each is destroyed as soon as it is set. */
static void hand_over(hipdnnBackendDescriptor_t parent, hipdnnBackendAttributeName_t name,
                      hipdnnBackendDescriptor_t child)
{
    check(hipdnnBackendFinalize(child));
    check(hipdnnBackendSetAttribute(parent, name, HIPDNN_TYPE_BACKEND_DESCRIPTOR, 1, &child));
    check(hipdnnBackendDestroyDescriptor(child));
}

static hipdnnBackendDescriptor_t describe_vector(int64_t uid)
{
    hipdnnBackendDescriptor_t tensor = create(HIPDNN_BACKEND_TENSOR_DESCRIPTOR);
    SET(tensor, TENSOR_UNIQUE_ID, INT64, 1, &uid);
    SET(tensor, TENSOR_DATA_TYPE, DATA_TYPE, 1, &(hipdnnDataType_t){HIPDNN_DATA_FLOAT});
    SET(tensor, TENSOR_DIMENSIONS, INT64, 1, &(int64_t){LENGTH});
    SET(tensor, TENSOR_STRIDES, INT64, 1, &(int64_t){1});
    return tensor;
}

static hipdnnBackendDescriptor_t describe_graph(hipdnnHandle_t handle, const int64_t *uids)
{
    hipdnnBackendDescriptor_t add = create(HIPDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    SET(add, POINTWISE_MODE, POINTWISE_MODE, 1, &(hipdnnPointwiseMode_t){HIPDNN_POINTWISE_ADD});
    SET(add, POINTWISE_MATH_PREC, DATA_TYPE, 1, &(hipdnnDataType_t){HIPDNN_DATA_FLOAT});
    hand_over(add, HIPDNN_ATTR_OPERATION_POINTWISE_IN_0_EXT, describe_vector(uids[0]));
    hand_over(add, HIPDNN_ATTR_OPERATION_POINTWISE_IN_1_EXT, describe_vector(uids[1]));
    hand_over(add, HIPDNN_ATTR_OPERATION_POINTWISE_OUT_0_EXT, describe_vector(uids[2]));
    hipdnnBackendDescriptor_t graph = create(HIPDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    SET(graph, OPERATIONGRAPH_HANDLE, HANDLE, 1, &handle);
    hand_over(graph, HIPDNN_ATTR_OPERATIONGRAPH_OPS, add);
    return graph;
}

static hipdnnBackendDescriptor_t build_plan(hipdnnBackendDescriptor_t graph)
{
    hipdnnBackendDescriptor_t heuristic = create(HIPDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    SET(heuristic, ENGINEHEUR_MODE, HEUR_MODE, 1,
        &(hipdnnBackendHeurMode_t){HIPDNN_HEUR_MODE_FALLBACK});
    hand_over(heuristic, HIPDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    check(hipdnnBackendFinalize(heuristic));

    hipdnnBackendDescriptor_t config = create(HIPDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    int64_t found;
    check(hipdnnBackendGetAttribute(heuristic, HIPDNN_ATTR_ENGINEHEUR_RESULTS,
                                    HIPDNN_TYPE_BACKEND_DESCRIPTOR, 1, &found, &config));
    check(hipdnnBackendDestroyDescriptor(heuristic));
    if (!found) {
        fprintf(stderr, "no engine applies\n");
        exit(1);
    }
    hipdnnBackendDescriptor_t plan = create(HIPDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    hand_over(plan, HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
    check(hipdnnBackendFinalize(plan));
    return plan;
}

static int64_t get_integer(hipdnnBackendDescriptor_t descriptor, hipdnnBackendAttributeName_t name)
{
    int64_t number;
    check(hipdnnBackendGetAttribute(descriptor, name, HIPDNN_TYPE_INT64, 1, NULL, &number));
    return number;
}

int main(int argc, char **argv)
{
    if (argc > 1)
        check(hipdnnSetEnginePluginPaths_ext(1, (const char *const *)&argv[1],
                                             HIPDNN_PLUGIN_LOADING_ABSOLUTE));
    /* hipdnnCreate would choose a GPU if there is one, and these arrays are in host memory. */
    hipdnnHandle_t handle;
    check(pyhipdnnCreateOnDevice(&handle, "cpu"));
    const int64_t uids[] = {1, 2, 3};
    hipdnnBackendDescriptor_t plan = build_plan(describe_graph(handle, uids));

    _Alignas(16) float a[LENGTH] = {1, 2, 3, 4};
    _Alignas(16) float b[LENGTH] = {10, 20, 30, 40};
    _Alignas(16) float c[LENGTH];
    void *pointers[] = {a, b, c};
    void *workspace = malloc((size_t)get_integer(plan, HIPDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE));
    hipdnnBackendDescriptor_t pack = create(HIPDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    SET(pack, VARIANT_PACK_UNIQUE_IDS, INT64, 3, uids);
    SET(pack, VARIANT_PACK_DATA_POINTERS, VOID_PTR, 3, pointers);
    SET(pack, VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &workspace);
    check(hipdnnBackendFinalize(pack));
    check(hipdnnBackendExecute(handle, plan, pack));

    char engine[256];
    int64_t id = get_integer(plan, HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_GLOBAL_INDEX_EXT);
    check(hipdnnGetEngineNameById_ext(handle, id, engine, &(size_t){sizeof engine}));
    printf("%s: %g %g %g %g\n", engine, c[0], c[1], c[2], c[3]);

    free(workspace);
    check(hipdnnBackendDestroyDescriptor(pack));
    check(hipdnnBackendDestroyDescriptor(plan));
    check(hipdnnDestroy(handle));
    return 0;
}
