/* The profiling control: two device events around work on a handle's stream. */
#include "backend/handle.h"

enum {
    PROFILING_HANDLE,
    PROFILING_START,
    PROFILING_STOP,
    PROFILING_ELAPSED,
    PROFILING_VALUE_COUNT
};

struct profiling {
    struct object base;
    const struct device *device;
    hipStream_t stream;
    void *start;
    void *stop;
};

static hipdnnStatus_t device_result(bool is_done, const char *error)
{
    return is_done ? HIPDNN_STATUS_SUCCESS : fail(HIPDNN_STATUS_INTERNAL_ERROR, "%s", error);
}

static void release_events(struct object *self)
{
    struct profiling *profiling = (struct profiling *)self;
    if (profiling->device) {
        device_event_destroy(profiling->device, profiling->start);
        device_event_destroy(profiling->device, profiling->stop);
    }
    profiling->start = NULL;
    profiling->stop = NULL;
}

static hipdnnStatus_t out_of_order(const struct attribute *row, const char *rule)
{
    return fail(HIPDNN_STATUS_BAD_PARAM, "%s %s", attribute_name(row->name), rule);
}

static hipdnnStatus_t set_handle(struct object *self, const struct attribute *row, size_t count,
                                 const void *elements)
{
    struct profiling *profiling = (struct profiling *)self;
    if (self->values[PROFILING_START].is_set)
        return out_of_order(row, "cannot change after the start");
    TRY(attribute_store(self, row, count, elements));
    hipdnnHandle_t handle = (hipdnnHandle_t)value_object(&self->values[row->index]);
    release_events(self);
    profiling->device = handle->device;
    profiling->stream = handle->stream;
    char error[ERROR_SIZE];
    bool is_done = device_event_create(handle->device, &profiling->start, error) &&
                   device_event_create(handle->device, &profiling->stop, error);
    if (!is_done)
        value_clear(&self->values[row->index]);
    return device_result(is_done, error);
}

static hipdnnStatus_t record(struct object *self, const struct attribute *row, size_t count,
                             const void *elements)
{
    struct profiling *profiling = (struct profiling *)self;
    bool is_start = row->index == PROFILING_START;
    if (!self->values[is_start ? PROFILING_HANDLE : PROFILING_START].is_set)
        return out_of_order(row, is_start ? "needs the handle first" : "needs the start first");
    if (self->values[row->index].is_set)
        return out_of_order(row, "can be set only once");
    char error[ERROR_SIZE];
    void *event = is_start ? profiling->start : profiling->stop;
    TRY(device_result(device_event_record(profiling->device, event, profiling->stream, error),
                      error));
    return attribute_store(self, row, count, elements);
}

static hipdnnStatus_t synchronize(struct object *self, const struct attribute *row, size_t count,
                                  const void *elements)
{
    (void)row;
    (void)count;
    (void)elements;
    char error[ERROR_SIZE];
    const struct device *device = ((struct profiling *)self)->device;
    if (!device)
        device = device_open(NULL, error);
    return device_result(device && device_synchronize(device, error), error);
}

static hipdnnStatus_t finalize_profiling(struct object *self)
{
    struct profiling *profiling = (struct profiling *)self;
    struct value *elapsed = &self->values[PROFILING_ELAPSED];
    char error[ERROR_SIZE];
    elapsed->is_set = device_event_elapsed(profiling->device, profiling->start, profiling->stop,
                                           &elapsed->single, error);
    return device_result(elapsed->is_set, error);
}

static const struct attribute profiling_rows[] = {
    {ROW(PROFILING_HANDLE_EXT, HANDLE, EXACT, SET | REQUIRED, PROFILING_HANDLE), .set = set_handle},
    {ROW(PROFILING_START_EXT, BOOLEAN, ONE, SET | REQUIRED, PROFILING_START), .set = record},
    {ROW(PROFILING_STOP_EXT, BOOLEAN, ONE, SET | REQUIRED, PROFILING_STOP), .set = record},
    {ROW(PROFILING_DEVICE_SYNC_EXT, BOOLEAN, ONE, SET, PROFILING_HANDLE), .set = synchronize},
    {ROW(PROFILING_ELAPSED_MS_EXT, FLOAT, ONE, GET, PROFILING_ELAPSED)},
};

const struct kind profiling_kind = {
    .type = HIPDNN_BACKEND_PROFILING_CONTROL_EXT,
    .name = "profiling control",
    ROWS(profiling_rows),
    .value_count = PROFILING_VALUE_COUNT,
    .size = sizeof(struct profiling),
    .finalizes_once = true,
    .finalize = finalize_profiling,
    .release = release_events,
};
