/* A native engine plugin: adds two dense float32 tensors on the CPU.
 *
 *   cc -shared -fPIC -I HEADERS... native_plugin.c -o libexample_add.so
 *
 * hipdnn_backend.include_dirs() gives the header folders. Put the result on the plugin path. */
#include <stdlib.h>

#include <hipdnn_plugin_sdk/EnginePluginApi.h>
#include <hipdnn_plugin_sdk/GraphReader.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define SUCCESS HIPDNN_PLUGIN_STATUS_SUCCESS
#define ENGINE_NAME "EXAMPLE_ADD_ENGINE"

enum { LEFT, RIGHT, SUM, OPERANDS };

struct HipdnnEnginePluginExecutionContext {
    int64_t uids[OPERANDS];
    int64_t length;
};

static _Thread_local const char *last_error = "";

static hipdnnPluginStatus_t fail(hipdnnPluginStatus_t status, const char *message)
{
    last_error = message;
    return status;
}

/* An engine's id is the FNV-1a hash of its name. */
static int64_t own_id(void)
{
    uint64_t hash = 0xCBF29CE484222325u;
    for (const char *letter = ENGINE_NAME; *letter; letter++)
        hash = (hash ^ (uint8_t)*letter) * 0x100000001B3u;
    return (int64_t)hash;
}

static pyhipdnn_TensorAttributes_t find_tensor(pyhipdnn_Graph_t graph, int64_t uid)
{
    for (uint32_t index = 0; index < pyhipdnn_Graph_tensors_count(graph); index++)
        if (pyhipdnn_TensorAttributes_uid(pyhipdnn_Graph_tensors_at(graph, index)) == uid)
            return pyhipdnn_Graph_tensors_at(graph, index);
    return NULL;
}

/* The element count of a row-major float32 tensor in memory with the dims of `like`, else 0. */
static int64_t dense_length(pyhipdnn_TensorAttributes_t tensor, pyhipdnn_TensorAttributes_t like)
{
    uint32_t rank = pyhipdnn_TensorAttributes_dims_count(tensor);
    if (pyhipdnn_TensorAttributes_data_type(tensor) != pyhipdnn_DataType_FLOAT ||
        pyhipdnn_TensorAttributes_virtual(tensor) || pyhipdnn_TensorAttributes_value_type(tensor) ||
        rank != pyhipdnn_TensorAttributes_dims_count(like))
        return 0;
    int64_t length = 1;
    while (rank--) {
        int64_t size = pyhipdnn_TensorAttributes_dims(tensor)[rank];
        if (size < 1 || size != pyhipdnn_TensorAttributes_dims(like)[rank] ||
            (size > 1 && pyhipdnn_TensorAttributes_strides(tensor)[rank] != length) ||
            __builtin_mul_overflow(length, size, &length))
            return 0;
    }
    return length;
}

/* Fills in the plan and gives NULL, or gives the reason for declining. */
static const char *make_plan(const hipdnnPluginConstData_t *bytes,
                             struct HipdnnEnginePluginExecutionContext *plan)
{
    pyhipdnn_Graph_t graph = pyhipdnn_Graph_root(bytes->ptr);
    pyhipdnn_PointwiseAttributes_t node =
        pyhipdnn_Node_attributes_as_PointwiseAttributes(pyhipdnn_Graph_nodes_at(graph, 0));
    if (pyhipdnn_Graph_nodes_count(graph) != 1 ||
        pyhipdnn_PointwiseAttributes_operation(node) != pyhipdnn_PointwiseMode_ADD ||
        !pyhipdnn_PointwiseAttributes_has_in_1_tensor_uid(node))
        return "the graph must be one pointwise ADD";
    plan->uids[LEFT] = pyhipdnn_PointwiseAttributes_in_0_tensor_uid(node);
    plan->uids[RIGHT] = pyhipdnn_PointwiseAttributes_in_1_tensor_uid(node);
    plan->uids[SUM] = pyhipdnn_PointwiseAttributes_out_0_tensor_uid(node);
    for (int operand = 0; operand < OPERANDS; operand++) {
        plan->length = dense_length(find_tensor(graph, plan->uids[operand]),
                                    find_tensor(graph, plan->uids[SUM]));
        if (!plan->length)
            return "all three tensors must be row-major float32 with the same dims";
    }
    return NULL;
}

/* ---- Who it is */

hipdnnPluginStatus_t hipdnnPluginGetName(const char **name)
{
    *name = "example_add";
    return SUCCESS;
}

hipdnnPluginStatus_t hipdnnPluginGetVersion(const char **version)
{
    *version = "1.0.0";
    return SUCCESS;
}

hipdnnPluginStatus_t hipdnnPluginGetType(hipdnnPluginType_t *type)
{
    *type = HIPDNN_PLUGIN_TYPE_ENGINE;
    return SUCCESS;
}

hipdnnPluginStatus_t pyhipdnnPluginGetDevices(uint32_t *devices)
{
    *devices = PYHIPDNN_DEVICE_CPU;
    return SUCCESS;
}

void hipdnnPluginGetLastErrorString(const char **error_str)
{
    *error_str = last_error;
}

hipdnnPluginStatus_t hipdnnEnginePluginGetAllEngineIds(int64_t *engine_ids, uint32_t max_engines,
                                                       uint32_t *num_engines)
{
    if (max_engines)
        engine_ids[0] = own_id();
    *num_engines = 1;
    return SUCCESS;
}

hipdnnPluginStatus_t hipdnnEnginePluginGetEngineName(int64_t engine_id, const char **name)
{
    *name = ENGINE_NAME;
    return SUCCESS;
}

/* ---- Handles. This engine keeps nothing in them. */

hipdnnPluginStatus_t hipdnnEnginePluginCreate(hipdnnEnginePluginHandle_t *handle)
{
    static char nothing;
    *handle = (hipdnnEnginePluginHandle_t)&nothing;
    return SUCCESS;
}

hipdnnPluginStatus_t hipdnnEnginePluginDestroy(hipdnnEnginePluginHandle_t handle)
{
    return SUCCESS;
}

hipdnnPluginStatus_t hipdnnEnginePluginSetStream(hipdnnEnginePluginHandle_t handle,
                                                 hipStream_t stream)
{
    return SUCCESS;
}

/* ---- Which graphs it takes */

hipdnnPluginStatus_t hipdnnEnginePluginGetApplicableEngineIds(
    hipdnnEnginePluginHandle_t handle, const hipdnnPluginConstData_t *op_graph, int64_t *engine_ids,
    uint32_t max_engines, uint32_t *num_engines)
{
    struct HipdnnEnginePluginExecutionContext plan;
    engine_ids[0] = own_id();
    *num_engines = make_plan(op_graph, &plan) ? 0 : 1;
    return SUCCESS;
}

hipdnnPluginStatus_t pyhipdnnEnginePluginGetDeclineReason(hipdnnEnginePluginHandle_t handle,
                                                          int64_t engine_id,
                                                          const hipdnnPluginConstData_t *op_graph,
                                                          const char **reason)
{
    struct HipdnnEnginePluginExecutionContext plan;
    *reason = make_plan(op_graph, &plan);
    return SUCCESS;
}

hipdnnPluginStatus_t hipdnnEnginePluginGetEngineDetails(hipdnnEnginePluginHandle_t handle,
                                                        int64_t engine_id,
                                                        const hipdnnPluginConstData_t *op_graph,
                                                        hipdnnPluginConstData_t *engine_details)
{
    pyhipdnnBareEngineDetails_t *details = malloc(sizeof *details);
    if (!details)
        return fail(HIPDNN_PLUGIN_STATUS_ALLOC_FAILED, "out of memory");
    *details = pyhipdnn_bare_engine_details(engine_id);
    *engine_details = (hipdnnPluginConstData_t){details, sizeof *details};
    return SUCCESS;
}

hipdnnPluginStatus_t hipdnnEnginePluginDestroyEngineDetails(hipdnnEnginePluginHandle_t handle,
                                                            hipdnnPluginConstData_t *engine_details)
{
    free((void *)engine_details->ptr);
    return SUCCESS;
}

/* ---- Plans */

hipdnnPluginStatus_t
hipdnnEnginePluginGetWorkspaceSize(hipdnnEnginePluginHandle_t handle,
                                   const hipdnnPluginConstData_t *engine_config,
                                   const hipdnnPluginConstData_t *op_graph, size_t *workspace_size)
{
    *workspace_size = 0;
    return SUCCESS;
}

hipdnnPluginStatus_t
hipdnnEnginePluginCreateExecutionContext(hipdnnEnginePluginHandle_t handle,
                                         const hipdnnPluginConstData_t *engine_config,
                                         const hipdnnPluginConstData_t *op_graph,
                                         hipdnnEnginePluginExecutionContext_t *execution_context)
{
    struct HipdnnEnginePluginExecutionContext plan;
    const char *reason = make_plan(op_graph, &plan);
    if (reason)
        return fail(HIPDNN_PLUGIN_STATUS_NOT_APPLICABLE, reason);
    if (!(*execution_context = malloc(sizeof plan)))
        return fail(HIPDNN_PLUGIN_STATUS_ALLOC_FAILED, "out of memory");
    **execution_context = plan;
    return SUCCESS;
}

hipdnnPluginStatus_t
hipdnnEnginePluginDestroyExecutionContext(hipdnnEnginePluginHandle_t handle,
                                          hipdnnEnginePluginExecutionContext_t execution_context)
{
    free(execution_context);
    return SUCCESS;
}

hipdnnPluginStatus_t hipdnnEnginePluginGetWorkspaceSizeFromExecutionContext(
    hipdnnEnginePluginHandle_t handle, hipdnnEnginePluginExecutionContext_t execution_context,
    size_t *workspace_size)
{
    *workspace_size = 0;
    return SUCCESS;
}

hipdnnPluginStatus_t hipdnnEnginePluginExecuteOpGraph(
    hipdnnEnginePluginHandle_t handle, hipdnnEnginePluginExecutionContext_t execution_context,
    void *workspace, const hipdnnPluginDeviceBuffer_t *device_buffers, uint32_t num_device_buffers)
{
    float *operands[OPERANDS] = {NULL};
    for (int operand = 0; operand < OPERANDS; operand++) {
        for (uint32_t index = 0; index < num_device_buffers; index++)
            if (device_buffers[index].uid == execution_context->uids[operand])
                operands[operand] = device_buffers[index].ptr;
        if (!operands[operand])
            return fail(HIPDNN_PLUGIN_STATUS_BAD_PARAM, "the variant pack lacks a tensor");
    }
    for (int64_t index = 0; index < execution_context->length; index++)
        operands[SUM][index] = operands[LEFT][index] + operands[RIGHT][index];
    return SUCCESS;
}
