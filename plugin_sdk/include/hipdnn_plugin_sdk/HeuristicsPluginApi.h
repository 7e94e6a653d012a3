/* What a heuristic plugin exports, beside the functions of PluginApi.h. */
#pragma once

#include <hipdnn_plugin_sdk/PluginApi.h>
#include <hipdnn_plugin_sdk/heuristic_api_version.h>

#ifndef HIPDNN_HEURISTIC_PLUGIN_EXPORT
#define HIPDNN_HEURISTIC_PLUGIN_EXPORT HIPDNN_PLUGIN_EXPORT
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hipdnnHeuristicHandle_opaque *hipdnnHeuristicHandle_t;
typedef struct hipdnnHeuristicPolicyDescriptor_opaque *hipdnnHeuristicPolicyDescriptor_t;

/* With max_policies 0, gives only the count. An id is the 64-bit FNV-1a hash of the policy's
 * name. */
HIPDNN_HEURISTIC_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnHeuristicPluginGetAllPolicyIds(
    int64_t *policy_ids, uint32_t max_policies, uint32_t *num_policies);

HIPDNN_HEURISTIC_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnHeuristicPluginGetPolicyName(
    int64_t policy_id, const char **name);

/* Called once for each hipDNN handle. */
HIPDNN_HEURISTIC_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnHeuristicHandleCreate(
    hipdnnHeuristicHandle_t *out_handle);

HIPDNN_HEURISTIC_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnHeuristicHandleDestroy(
    hipdnnHeuristicHandle_t handle);

/* Gives a serialized DeviceProperties, valid only during the call. */
HIPDNN_HEURISTIC_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnHeuristicHandleSetDeviceProperties(
    hipdnnHeuristicHandle_t handle, const hipdnnPluginConstData_t *device_props_serialized);

/* Starts one ranking. The functions below are then called in their order here, and Destroy last. */
HIPDNN_HEURISTIC_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnHeuristicPolicyDescriptorCreate(
    hipdnnHeuristicHandle_t plugin_handle, int64_t policy_id,
    hipdnnHeuristicPolicyDescriptor_t *out_desc);

HIPDNN_HEURISTIC_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnHeuristicPolicyDescriptorDestroy(
    hipdnnHeuristicPolicyDescriptor_t desc);

/* The candidates, in the default order. */
HIPDNN_HEURISTIC_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnHeuristicPolicySetEngineIds(
    hipdnnHeuristicPolicyDescriptor_t desc, const int64_t *engine_ids, size_t engine_id_count);

HIPDNN_HEURISTIC_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnHeuristicPolicySetSerializedGraph(
    hipdnnHeuristicPolicyDescriptor_t desc, const hipdnnPluginConstData_t *serialized_graph);

/* Writes 1 to decide the order, or 0 to leave it to the next policy. */
HIPDNN_HEURISTIC_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnHeuristicPolicyFinalize(
    hipdnnHeuristicPolicyDescriptor_t desc, int32_t *out_applied);

/* A subset of the candidates, best first. With NULL engine_ids, gives only the count. */
HIPDNN_HEURISTIC_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnHeuristicPolicyGetSortedEngineIds(
    hipdnnHeuristicPolicyDescriptor_t desc, int64_t *engine_ids, size_t *num_engines);

#ifdef __cplusplus
}
#endif
