/* What this implementation adds to hipDNN's C interface. */
#pragma once

#include <hipdnn_plugin_sdk/PluginApiDataTypes.h>

#include "hipdnn_backend.h"

#ifdef __cplusplus
extern "C" {
#endif

/* hipdnnCreate on "cpu", "hip[:n]" or "cuda[:n]", or on an architecture such as "gfx942", where
 * plans build and serialize but do not run. NULL chooses as hipdnnCreate does. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t pyhipdnnCreateOnDevice(hipdnnHandle_t *handle,
                                                            const char *device);

/* The same, with engine plugins of its own: the paths of hipdnnSetEnginePluginPaths_ext are neither
 * used nor changed, and other handles may be alive. Its plans run on no other handle. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t pyhipdnnCreateWithPlugins(
    hipdnnHandle_t *handle, const char *device, size_t numPaths, const char *const *pluginPaths,
    hipdnnPluginLoadingMode_ext_t loadingMode);

/* The handle's device, such as "cpu" or "hip:0". The text lives as long as the handle. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t pyhipdnnGetDevice(hipdnnHandle_t handle, const char **device);

/* Writes a device's name, architecture and limits as a JSON object. NULL is the default device. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t pyhipdnnDescribeDevice(const char *device, char *json,
                                                            size_t maxSize);

/* The plugins and engines that were found but that this handle cannot use. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t pyhipdnnGetRejectedPluginCount(hipdnnHandle_t handle,
                                                                    size_t *count);

/* Both texts live as long as the handle. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t pyhipdnnGetRejectedPlugin(hipdnnHandle_t handle, size_t index,
                                                               const char **path,
                                                               const char **reason);

/* Why a heuristic would not offer an engine for a finalized graph, cut to fit and terminated.
 * The text is empty if the engine applies. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t pyhipdnnGetDeclineReason(hipdnnBackendDescriptor_t graph,
                                                              int64_t engineId, char *reason,
                                                              size_t maxSize);

/* A new descriptor for a config's engine. Unlike HIPDNN_ATTR_ENGINECFG_ENGINE, this works before
 * the config is finalized, which may cost an engine as much as planning. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t pyhipdnnGetConfigEngine(hipdnnBackendDescriptor_t config,
                                                             hipdnnBackendDescriptor_t *engine);

/* JSON that describes a finalized plan's kernels, living as long as the plan. NOT_SUPPORTED if
 * the engine gives none. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t pyhipdnnGetPlanReport(hipdnnBackendDescriptor_t plan,
                                                           const char **report);

/* Other dims and strides for `count` tensors; lengths holds their ranks. */
typedef struct {
    uint32_t count;
    const int64_t *uids;
    const uint32_t *lengths;
    const int64_t *const *shapes;
    const int64_t *const *strides;
} pyhipdnnOverrides_t;

/* hipdnnBackendExecute, with the same checks, for callers whose addresses change at every call:
 * it needs no variant pack. workspace and overrides may be NULL. stream points to the stream for
 * this call alone, or is NULL for the handle's. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t pyhipdnnExecute(hipdnnHandle_t handle,
                                                     hipdnnBackendDescriptor_t plan,
                                                     const hipdnnPluginDeviceBuffer_t *buffers,
                                                     uint32_t bufferCount, void *workspace,
                                                     const pyhipdnnOverrides_t *overrides,
                                                     const hipStream_t *stream);

#ifdef __cplusplus
}
#endif
