/* Fixture plugins compute nothing. Each is base.c, some optional entry points, and one row of
 * fixtures.c. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include <hipdnn_plugin_sdk/EnginePluginApi.h>

enum { MAX_FIXTURE_ENGINES = 6, MAX_RECORDED = 64 };

/* A knob's kind is that of the first of `text` and `is_real` that is set, else integer. */
struct fixture_knob {
    const char *id;
    const char *text;
    const char *valid_texts[4];
    int max_length;
    bool is_real;
    double number;
    double minimum;
    double maximum;
    int64_t step;
    int64_t valid_numbers[5]; /* up to the first 0 */
    bool is_deprecated;
    bool is_unconstrained;
};

enum failure { NEVER_FAILS, ALWAYS_FAILS, FAILS_IN_PRIMING };

struct fixture_engine {
    int64_t id;
    const char *name;
    bool name_fails;
    enum failure failure;
    size_t plan_workspace;               /* 0 for the usual size */
    const struct fixture_knob *knobs[8]; /* up to the first NULL */
};

struct fixture {
    const char *name;
    const char *api_version;
    struct fixture_engine engines[MAX_FIXTURE_ENGINES]; /* up to the first with id 0 */
    bool declines;
    bool records;     /* what it is given; such a plugin is for one thread */
    bool obeys_fault; /* misbehaves as the variable TEST_PLUGIN_FAULT says */
};

extern const struct fixture *const fixture;

struct HipdnnEnginePluginHandle {
    hipStream_t stream;
};

/* Also its serialized form. */
struct HipdnnEnginePluginExecutionContext {
    int64_t engine_id;
    int64_t scalar_uid; /* of a runtime FLOAT scalar, if has_scalar */
    int32_t has_scalar;
    int32_t is_priming;
};

/* What tests read back. */
struct fixture_record {
    atomic_long live_objects; /* handles, details, contexts and serialized contexts */
    atomic_long log_level;
    int64_t executions;
    hipStream_t stream;
    void *workspace;
    double scalar;
    int64_t buffer_count;
    hipdnnPluginDeviceBuffer_t buffers[MAX_RECORDED];
    int64_t override_size;
    int64_t overrides[MAX_RECORDED]; /* for each: the uid, the dims, the strides */
    int64_t config_size;
    uint8_t config[4096];
};

HIPDNN_PLUGIN_EXPORT extern struct fixture_record test_plugin_record;

hipdnnPluginStatus_t fixture_fail(const char *message);
bool has_fault(const char *name);
/* NULL if it has no such engine. */
const struct fixture_engine *find_engine(int64_t id);

/* A counted copy, for the backend to give back to free_counted. NULL when out of memory. */
void *copy_counted(const void *bytes, size_t size);
hipdnnPluginStatus_t free_counted(const void *memory);
