/* The required entry points of an engine plugin, but for its details. */
#include <string.h>

#include <hipdnn_plugin_sdk/GraphReader.h>

#include "fixture.h"

#define SUCCESS HIPDNN_PLUGIN_STATUS_SUCCESS

enum { CONFIG_WORKSPACE = 1024, PLAN_WORKSPACE = 2048 };

static uint32_t list_engines(int64_t *ids, uint32_t capacity)
{
    uint32_t count = 0;
    for (; count < MAX_FIXTURE_ENGINES && fixture->engines[count].id; count++)
        if (count < capacity)
            ids[count] = fixture->engines[count].id;
    return count;
}

const struct fixture_engine *find_engine(int64_t id)
{
    for (uint32_t index = 0; index < list_engines(NULL, 0); index++)
        if (fixture->engines[index].id == id)
            return &fixture->engines[index];
    return NULL;
}

hipdnnPluginStatus_t hipdnnEnginePluginGetAllEngineIds(int64_t *engine_ids, uint32_t max_engines,
                                                       uint32_t *num_engines)
{
    *num_engines = has_fault("no_engines") ? 0 : list_engines(engine_ids, max_engines);
    if (max_engines && has_fault("repeated_id"))
        engine_ids[1] = engine_ids[0];
    if (max_engines && has_fault("changing_count"))
        --*num_engines;
    return SUCCESS;
}

hipdnnPluginStatus_t hipdnnEnginePluginCreate(hipdnnEnginePluginHandle_t *handle)
{
    if (has_fault("create"))
        return fixture_fail("no handle today");
    struct HipdnnEnginePluginHandle fresh = {0};
    *handle = has_fault("null_handle") ? NULL : copy_counted(&fresh, sizeof fresh);
    return SUCCESS;
}

hipdnnPluginStatus_t hipdnnEnginePluginDestroy(hipdnnEnginePluginHandle_t handle)
{
    return free_counted(handle);
}

hipdnnPluginStatus_t hipdnnEnginePluginSetStream(hipdnnEnginePluginHandle_t handle,
                                                 hipStream_t stream)
{
    if (stream && has_fault("stream"))
        return fixture_fail("no stream today");
    handle->stream = stream;
    return SUCCESS;
}

hipdnnPluginStatus_t hipdnnEnginePluginGetApplicableEngineIds(
    hipdnnEnginePluginHandle_t handle, const hipdnnPluginConstData_t *op_graph, int64_t *engine_ids,
    uint32_t max_engines, uint32_t *num_engines)
{
    if (has_fault("query"))
        return fixture_fail("no answer today");
    *num_engines = fixture->declines ? 0 : list_engines(engine_ids, max_engines);
    if (has_fault("too_many_offers"))
        ++*num_engines;
    if (has_fault("repeated_offer"))
        engine_ids[1] = engine_ids[0];
    if (has_fault("foreign_offer"))
        engine_ids[0] = -2;
    return SUCCESS;
}

hipdnnPluginStatus_t
hipdnnEnginePluginGetWorkspaceSize(hipdnnEnginePluginHandle_t handle,
                                   const hipdnnPluginConstData_t *engine_config,
                                   const hipdnnPluginConstData_t *op_graph, size_t *workspace_size)
{
    if (fixture->records && engine_config->size <= sizeof test_plugin_record.config) {
        memcpy(test_plugin_record.config, engine_config->ptr, engine_config->size);
        test_plugin_record.config_size = (int64_t)engine_config->size;
    }
    *workspace_size = has_fault("config_workspace") ? SIZE_MAX : CONFIG_WORKSPACE;
    return SUCCESS;
}

static bool is_priming(pyhipdnn_EngineConfig_t config)
{
    for (uint32_t index = 0; index < pyhipdnn_EngineConfig_knobs_count(config); index++) {
        pyhipdnn_KnobSetting_t knob = pyhipdnn_EngineConfig_knobs_at(config, index);
        if (strcmp(pyhipdnn_KnobSetting_knob_id(knob), "global.benchmarking") == 0)
            return pyhipdnn_IntValue_value(pyhipdnn_KnobSetting_value_as_IntValue(knob)) != 0;
    }
    return false;
}

hipdnnPluginStatus_t
hipdnnEnginePluginCreateExecutionContext(hipdnnEnginePluginHandle_t handle,
                                         const hipdnnPluginConstData_t *engine_config,
                                         const hipdnnPluginConstData_t *op_graph,
                                         hipdnnEnginePluginExecutionContext_t *execution_context)
{
    if (has_fault("context"))
        return fixture_fail("no plan today");
    pyhipdnn_EngineConfig_t config = pyhipdnn_EngineConfig_root(engine_config->ptr);
    pyhipdnn_Graph_t graph = pyhipdnn_Graph_root(op_graph->ptr);
    struct HipdnnEnginePluginExecutionContext context = {
        .engine_id = pyhipdnn_EngineConfig_engine_id(config),
        .is_priming = is_priming(config),
    };
    for (uint32_t index = 0; index < pyhipdnn_Graph_tensors_count(graph); index++) {
        pyhipdnn_TensorAttributes_t tensor = pyhipdnn_Graph_tensors_at(graph, index);
        if (pyhipdnn_TensorAttributes_is_runtime_pass_by_value(tensor) &&
            pyhipdnn_TensorAttributes_data_type(tensor) == pyhipdnn_DataType_FLOAT &&
            pyhipdnn_TensorAttributes_value_type(tensor) == pyhipdnn_TensorValue_NONE) {
            context.scalar_uid = pyhipdnn_TensorAttributes_uid(tensor);
            context.has_scalar = true;
        }
    }
    *execution_context = copy_counted(&context, sizeof context);
    return *execution_context ? SUCCESS : HIPDNN_PLUGIN_STATUS_ALLOC_FAILED;
}

hipdnnPluginStatus_t
hipdnnEnginePluginDestroyExecutionContext(hipdnnEnginePluginHandle_t handle,
                                          hipdnnEnginePluginExecutionContext_t execution_context)
{
    return free_counted(execution_context);
}

hipdnnPluginStatus_t hipdnnEnginePluginGetWorkspaceSizeFromExecutionContext(
    hipdnnEnginePluginHandle_t handle, hipdnnEnginePluginExecutionContext_t execution_context,
    size_t *workspace_size)
{
    size_t own = find_engine(execution_context->engine_id)->plan_workspace;
    *workspace_size = has_fault("plan_workspace") ? SIZE_MAX : own ? own : PLAN_WORKSPACE;
    return SUCCESS;
}

hipdnnPluginStatus_t hipdnnEnginePluginExecuteOpGraph(
    hipdnnEnginePluginHandle_t handle, hipdnnEnginePluginExecutionContext_t execution_context,
    void *workspace, const hipdnnPluginDeviceBuffer_t *device_buffers, uint32_t num_device_buffers)
{
    enum failure failure = find_engine(execution_context->engine_id)->failure;
    if (failure == ALWAYS_FAILS || (failure == FAILS_IN_PRIMING && execution_context->is_priming))
        return fixture_fail("this engine is made to fail");
    if (!fixture->records)
        return SUCCESS;
    struct fixture_record *record = &test_plugin_record;
    record->executions++;
    record->stream = handle->stream;
    record->workspace = workspace;
    record->buffer_count = num_device_buffers;
    record->override_size = 0;
    for (uint32_t index = 0; index < num_device_buffers && index < MAX_RECORDED; index++) {
        hipdnnPluginDeviceBuffer_t buffer = record->buffers[index] = device_buffers[index];
        if (execution_context->has_scalar && buffer.uid == execution_context->scalar_uid)
            record->scalar = *(const float *)buffer.ptr;
    }
    return SUCCESS;
}
