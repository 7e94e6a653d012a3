/* hipDNN's C interface. A pointer must not be NULL unless its function says so. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "HipdnnAttentionImplementation.h"
#include "HipdnnBackendAttributeName.h"
#include "HipdnnBackendAttributeType.h"
#include "HipdnnBackendBehaviorNote.h"
#include "HipdnnBackendCallbackTypes.h"
#include "HipdnnBackendDescriptorType.h"
#include "HipdnnBackendFlatbufferData.h"
#include "HipdnnBackendHeuristicType.h"
#include "HipdnnBackendLimits.h"
#include "HipdnnBackendPluginLoadingMode.h"
#include "HipdnnBackendPluginUnloadingMode.h"
#include "HipdnnConvolutionMode.h"
#include "HipdnnDataType.h"
#include "HipdnnDiagonalAlignment.h"
#include "HipdnnMoeGroupedMatmulMode.h"
#include "HipdnnNormFwdPhase.h"
#include "HipdnnOperationType.h"
#include "HipdnnPaddingMode.h"
#include "HipdnnPointwiseMode.h"
#include "HipdnnReduceTensorOp.h"
#include "HipdnnResampleMode.h"
#include "HipdnnStatus.h"
#include "HipdnnStream.h"
#include "hipdnn_backend_export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hipdnnHandle *hipdnnHandle_t;
typedef struct HipdnnBackendDescriptor *hipdnnBackendDescriptor_t;

enum {
    HIPDNN_SERIALIZED_CONTENT_GRAPH = 1,
    HIPDNN_SERIALIZED_CONTENT_EXECUTION_PLAN = 2,
};

typedef enum {
    HIPDNN_AUTOTUNE_CACHE_WRITE_WRITTEN = 0,
    HIPDNN_AUTOTUNE_CACHE_WRITE_DECLINED_UNKEYABLE_OR_UNFINALIZED = 1,
    HIPDNN_AUTOTUNE_CACHE_WRITE_DECLINED_DISABLED = 2,
} hipdnnAutotuneCacheWriteOutcome_ext_t;

/* Makes a handle on the device that HIPDNN_DEVICE names, else the current AMD GPU, else the current
 * NVIDIA GPU, else the CPU. The first handle loads the plugins; one that fails to load is skipped.
 * A handle is for one thread at a time. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnCreate(hipdnnHandle_t *handle);

/* Descriptors made with the handle stay valid and may be destroyed later. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnDestroy(hipdnnHandle_t handle);

/* Later executions go to this stream, which stays the caller's. NULL is the default stream. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnSetStream(hipdnnHandle_t handle, hipStream_t streamId);

HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnGetStream(hipdnnHandle_t handle, hipStream_t *streamId);

/* Makes an empty descriptor, which the caller destroys. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendCreateDescriptor(
    hipdnnBackendDescriptorType_t descriptorType, hipdnnBackendDescriptor_t *descriptor);

/* Descriptors that refer to this one keep its contents alive, so any order is safe. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendDestroyDescriptor(
    hipdnnBackendDescriptor_t descriptor);

/* Queues a finalized plan on the handle's stream with the addresses of a finalized variant pack. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendExecute(
    hipdnnHandle_t handle, hipdnnBackendDescriptor_t executionPlan,
    hipdnnBackendDescriptor_t variantPack);

/* Checks a descriptor and makes it read-only. After a failure it can be corrected and retried. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendFinalize(hipdnnBackendDescriptor_t descriptor);

/* Reads an attribute. For most, a NULL array or a request of 0 asks for the count, and elementCount
 * may be NULL otherwise. Descriptors that come back are new, and the caller destroys them; only
 * HIPDNN_ATTR_ENGINEHEUR_RESULTS fills descriptors that the caller made. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendGetAttribute(
    hipdnnBackendDescriptor_t descriptor, hipdnnBackendAttributeName_t attributeName,
    hipdnnBackendAttributeType_t attributeType, int64_t requestedElementCount,
    int64_t *elementCount, void *arrayOfElements);

/* Writes an attribute. Values are copied and descriptors shared, so the caller may free either at
 * once. A handle, descriptor or pointer is passed by its address. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendSetAttribute(
    hipdnnBackendDescriptor_t descriptor, hipdnnBackendAttributeName_t attributeName,
    hipdnnBackendAttributeType_t attributeType, int64_t elementCount, const void *arrayOfElements);

/* The enumerator's name, in static storage. */
HIPDNN_BACKEND_EXPORT const char *hipdnnGetErrorString(hipdnnStatus_t status);

/* Copies the calling thread's last error, cut to fit and terminated, then clears it. */
HIPDNN_BACKEND_EXPORT void hipdnnGetLastErrorString(char *message, size_t maxSize);

/* The same, without clearing it. */
HIPDNN_BACKEND_EXPORT void hipdnnPeekLastErrorString_ext(char *message, size_t maxSize);

/* Reads a graph, or the graph of a graph-and-plan container. The bytes need no alignment. The
 * result is unfinalized: set its handle, then finalize it. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendCreateAndDeserializeGraph_ext(
    hipdnnBackendDescriptor_t *descriptor, const uint8_t *serializedGraph, size_t graphByteSize);

/* The same from JSON; the size may count the NUL. Starts Python in a process that has none. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendCreateAndDeserializeJsonGraph_ext(
    hipdnnBackendDescriptor_t *descriptor, const char *jsonGraph, size_t jsonByteSize);

/* Every serializer writes the size, and copies the bytes only if the buffer is not NULL. A graph
 * need not be finalized. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendGetSerializedBinaryGraph_ext(
    hipdnnBackendDescriptor_t descriptor, size_t requestedByteSize, size_t *graphByteSize,
    uint8_t *serializedGraph);

/* The size counts the NUL. Starts Python in a process that has none. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendGetSerializedJsonGraph_ext(
    hipdnnBackendDescriptor_t descriptor, size_t requestedByteSize, size_t *graphByteSize,
    char *serializedJsonGraph);

HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendGetSerializedExecutionPlan_ext(
    hipdnnBackendDescriptor_t descriptor, size_t requestedByteSize, size_t *planByteSize,
    uint8_t *serializedPlan);

/* Reads a plan, or the plan of a container, into a finalized descriptor. A plan holds machine code:
 * trust it as you would a library. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendCreateAndDeserializeExecutionPlan_ext(
    hipdnnHandle_t handle, hipdnnBackendDescriptor_t *descriptor, const uint8_t *serializedPlan,
    size_t planByteSize);

/* Writes a container. The plan may be NULL. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendGetSerializedBinaryGraphAndPlan_ext(
    hipdnnBackendDescriptor_t graphDescriptor, hipdnnBackendDescriptor_t executionPlanDescriptor,
    size_t requestedByteSize, size_t *blobByteSize, uint8_t *serializedBlob);

/* Gives HIPDNN_SERIALIZED_CONTENT_* bits. Anything but a container is reported as a graph. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendGetSerializedBinaryContents_ext(
    const uint8_t *serializedBlob, size_t blobByteSize, int *contentFlags);

/* Writes a message to the backend's log. */
HIPDNN_BACKEND_EXPORT void hipdnnLoggingCallback_ext(hipdnnSeverity_t severity, const char *msg);

/* Adds or updates the registration of (callback, userHandle), neither of which may be NULL.
 * HIPDNN_SEV_OFF removes it, and no call follows the return. The global level also applies. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnSetUserLogCallback_ext(
    hipdnnUserLogCallback_t callback, hipdnnSeverity_t minLevel, hipdnnLogCallbackMode_t mode,
    hipdnnUserLogCallbackHandle_t userHandle);

/* The level starts as HIPDNN_LOG_LEVEL, else off. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendSetGlobalLogLevel_ext(hipdnnSeverity_t level);

HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendGetGlobalLogLevel_ext(hipdnnSeverity_t *level);

/* Names plugin files (.so or .py) and folders for the next hipdnnCreate. A relative path starts at
 * this library's folder. Refused while a handle, engine or plan is alive, unless nothing
 * changes. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnSetEnginePluginPaths_ext(
    size_t numPaths, const char *const *pluginPaths, hipdnnPluginLoadingMode_ext_t loadingMode);

/* The same for heuristic plugins. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnSetHeuristicPluginPaths_ext(
    size_t numPaths, const char *const *pluginPaths, hipdnnPluginLoadingMode_ext_t loadingMode);

HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnSetPluginUnloadMode_ext(
    hipdnnPluginUnloadingMode_ext_t unloadingMode);

/* With NULL pluginPaths, gives the count and the longest length with its NUL. Otherwise fills
 * *numPluginPaths buffers of *maxStringLen bytes, in sorted order. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnGetLoadedEnginePluginPaths_ext(
    hipdnnHandle_t handle, size_t *numPluginPaths, char **pluginPaths, size_t *maxStringLen);

HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnGetEngineCount_ext(
    hipdnnHandle_t handle, size_t *numEngines);

/* Engines are sorted by name. With any text buffer NULL, gives only the id and the four lengths,
 * with their NULs. engineId may be NULL. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnGetEngineInfo_ext(
    hipdnnHandle_t handle, size_t engineIndex, int64_t *engineId, char *engineName,
    size_t *engineNameLen, char *pluginName, size_t *pluginNameLen, char *version,
    size_t *versionLen, char *type, size_t *typeLen);

/* With NULL engineName, gives only the length with its NUL. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnGetEngineNameById_ext(
    hipdnnHandle_t handle, int64_t engineId, char *engineName, size_t *engineNameLen);

HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnGetEngineIdByName_ext(
    hipdnnHandle_t handle, const char *engineName, int64_t *engineId);

HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnGetHeuristicPolicyCount_ext(
    hipdnnHandle_t handle, size_t *numPolicies);

/* Follows hipdnnGetEngineInfo_ext's conventions. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnGetHeuristicPolicyInfo_ext(
    hipdnnHandle_t handle, size_t policyIndex, int64_t *policyId, char *policyName,
    size_t *policyNameLen, char *pluginName, size_t *pluginNameLen, char *pluginVersion,
    size_t *pluginVersionLen, char *apiVersion, size_t *apiVersionLen);

/* Stores a measured engine order for later heuristics on this graph and device. outcome may be
 * NULL. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendWriteEngineRankingResults_ext(
    hipdnnHandle_t handle, hipdnnBackendDescriptor_t graphDescriptor,
    const int64_t *engineIdsInRankOrder, size_t engineIdCount,
    hipdnnAutotuneCacheWriteOutcome_ext_t *outcome);

/* Use hipdnnVersionString_ext. */
HIPDNN_BACKEND_DEPRECATED_EXPORT hipdnnStatus_t hipdnnGetVersion_ext(const char **version);

/* MAJOR.MINOR.PATCH.TWEAK, in static storage. */
HIPDNN_BACKEND_EXPORT const char *hipdnnVersionString_ext(void);

#ifdef __cplusplus
}
#endif
