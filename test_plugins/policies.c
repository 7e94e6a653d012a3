/* A heuristic plugin: one policy that reverses the candidates, and three that are no use. */
#include <string.h>

#include <hipdnn_plugin_sdk/GraphReader.h>
#include <hipdnn_plugin_sdk/HeuristicsPluginApi.h>

#include "fixture.h"

#define SUCCESS HIPDNN_PLUGIN_STATUS_SUCCESS

enum policy { REVERSE, DECLINE, FAIL, INVENT, POLICY_COUNT };

static const struct {
    int64_t id;
    const char *name;
} policies[] = {
    [REVERSE] = {(int64_t)0x2330AE87B56DF1F5u, "Test::Reverse"},
    [DECLINE] = {(int64_t)0x0DB9D2113E0B2389u, "Test::Decline"},
    [FAIL] = {(int64_t)0x6A2D2E0C2BFD1F5Du, "Test::Fail"},
    [INVENT] = {(int64_t)0x1F3EE9497914823Du, "Test::Invent"},
};

struct hipdnnHeuristicHandle_opaque {
    bool knows_device;
};

struct hipdnnHeuristicPolicyDescriptor_opaque {
    hipdnnHeuristicHandle_t handle;
    enum policy policy;
    bool knows_graph;
    size_t count;
    int64_t ids[MAX_RECORDED];
};

static enum policy find_policy(int64_t id)
{
    enum policy policy = REVERSE;
    while (policy < INVENT && policies[policy].id != id)
        policy++;
    return policy;
}

hipdnnPluginStatus_t hipdnnHeuristicPluginGetAllPolicyIds(int64_t *policy_ids,
                                                          uint32_t max_policies,
                                                          uint32_t *num_policies)
{
    for (uint32_t index = 0; index < POLICY_COUNT && index < max_policies; index++)
        policy_ids[index] = policies[index].id;
    *num_policies = POLICY_COUNT;
    return SUCCESS;
}

hipdnnPluginStatus_t hipdnnHeuristicPluginGetPolicyName(int64_t policy_id, const char **name)
{
    enum policy policy = find_policy(policy_id);
    *name = policy == FAIL && has_fault("policy_name") ? "Another" : policies[policy].name;
    return SUCCESS;
}

hipdnnPluginStatus_t hipdnnHeuristicHandleCreate(hipdnnHeuristicHandle_t *out_handle)
{
    struct hipdnnHeuristicHandle_opaque fresh = {0};
    *out_handle = copy_counted(&fresh, sizeof fresh);
    return *out_handle ? SUCCESS : HIPDNN_PLUGIN_STATUS_ALLOC_FAILED;
}

hipdnnPluginStatus_t hipdnnHeuristicHandleDestroy(hipdnnHeuristicHandle_t handle)
{
    return free_counted(handle);
}

hipdnnPluginStatus_t
hipdnnHeuristicHandleSetDeviceProperties(hipdnnHeuristicHandle_t handle,
                                         const hipdnnPluginConstData_t *device_props_serialized)
{
    const char *bytes = device_props_serialized->ptr;
    pyhipdnn_DeviceProperties_t device = pyhipdnn_DeviceProperties_root(bytes);
    handle->knows_device =
        memcmp(bytes + 4, "HDDP", 4) == 0 && *pyhipdnn_DeviceProperties_architecture_name(device);
    return SUCCESS;
}

hipdnnPluginStatus_t
hipdnnHeuristicPolicyDescriptorCreate(hipdnnHeuristicHandle_t plugin_handle, int64_t policy_id,
                                      hipdnnHeuristicPolicyDescriptor_t *out_desc)
{
    struct hipdnnHeuristicPolicyDescriptor_opaque fresh = {plugin_handle, find_policy(policy_id)};
    *out_desc = copy_counted(&fresh, sizeof fresh);
    return *out_desc ? SUCCESS : HIPDNN_PLUGIN_STATUS_ALLOC_FAILED;
}

hipdnnPluginStatus_t hipdnnHeuristicPolicyDescriptorDestroy(hipdnnHeuristicPolicyDescriptor_t desc)
{
    return free_counted(desc);
}

hipdnnPluginStatus_t hipdnnHeuristicPolicySetEngineIds(hipdnnHeuristicPolicyDescriptor_t desc,
                                                       const int64_t *engine_ids,
                                                       size_t engine_id_count)
{
    if (engine_id_count > MAX_RECORDED)
        return fixture_fail("too many candidates");
    desc->count = engine_id_count;
    for (size_t index = 0; index < engine_id_count; index++)
        desc->ids[index] = engine_ids[engine_id_count - 1 - index];
    return SUCCESS;
}

hipdnnPluginStatus_t
hipdnnHeuristicPolicySetSerializedGraph(hipdnnHeuristicPolicyDescriptor_t desc,
                                        const hipdnnPluginConstData_t *serialized_graph)
{
    desc->knows_graph = pyhipdnn_Graph_nodes_count(pyhipdnn_Graph_root(serialized_graph->ptr)) > 0;
    return SUCCESS;
}

hipdnnPluginStatus_t hipdnnHeuristicPolicyFinalize(hipdnnHeuristicPolicyDescriptor_t desc,
                                                   int32_t *out_applied)
{
    if (desc->policy == FAIL || !desc->handle->knows_device || !desc->knows_graph)
        return fixture_fail("no ranking today");
    if (desc->policy == INVENT)
        desc->ids[0] = 12345;
    *out_applied = desc->policy != DECLINE;
    return SUCCESS;
}

hipdnnPluginStatus_t hipdnnHeuristicPolicyGetSortedEngineIds(hipdnnHeuristicPolicyDescriptor_t desc,
                                                             int64_t *engine_ids,
                                                             size_t *num_engines)
{
    if (engine_ids)
        memcpy(engine_ids, desc->ids, desc->count * sizeof *engine_ids);
    *num_engines = desc->count;
    return SUCCESS;
}
