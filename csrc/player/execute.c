/* Replays a loaded launch list. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "player/program.h"

static int64_t division_shift(int64_t divisor)
{
    return divisor > 1 ? 64 - __builtin_clzll((uint64_t)divisor - 1) : 0;
}

/* The table of hipdnn_plugin_sdk/sizes.py. False if the result is undefined or overflows. */
static bool apply(value_operator operation, int64_t left, int64_t right, int64_t *result)
{
    switch (operation) {
    case VALUE_ADD:
        return !__builtin_add_overflow(left, right, result);
    case VALUE_MUL:
        return !__builtin_mul_overflow(left, right, result);
    case VALUE_FLOORDIV:
        if (right == 0 || (left == INT64_MIN && right == -1))
            return false;
        *result = left / right - (left % right != 0 && (left < 0) != (right < 0));
        return true;
    case VALUE_MIN:
        *result = left < right ? left : right;
        return true;
    case VALUE_MAX:
        *result = left > right ? left : right;
        return true;
    case VALUE_EQ:
        *result = left == right;
        return true;
    case VALUE_LE:
        *result = left <= right;
        return true;
    case VALUE_DIVISION_SHIFT:
        *result = division_shift(left);
        return left > 0;
    default: { /* VALUE_DIVISION_MULTIPLIER */
        if (left <= 0)
            return false;
        __extension__ unsigned __int128 excess =
            ((uint64_t)1 << division_shift(left)) - (uint64_t)left;
        *result = (int64_t)((excess << 32) / (uint64_t)left) + 1;
        return true;
    }
    }
}

bool program_evaluate(const program *self, const int64_t *shapes, int64_t *values, char *error)
{
    bool is_defined = true;
    const program_value *misfit = NULL;
    for (size_t i = 0; i < self->value_count; i++) {
        const program_value *value = &self->values[i];
        int64_t result = 0;
        if (value->operation == VALUE_CONSTANT) {
            result = value->left;
        } else if (value->operation == VALUE_DIM || value->operation == VALUE_STRIDE) {
            result = shapes[value->left];
        } else {
            is_defined &=
                apply(value->operation, values[value->left], values[value->right], &result);
        }
        if (!misfit && (result < value->least || result > value->greatest))
            misfit = value;
        values[i] = result;
    }
    /* A guard's message says more than the faults that follow from breaking it. */
    for (size_t i = 0; i < self->guard_count; i++)
        if (!values[self->guards[i].condition])
            return player_fail(error, "%s", self->guards[i].message);
    if (!is_defined)
        return player_fail(error, "with these shapes a size of the plan overflows or divides by 0");
    if (misfit) {
        return player_fail(error,
                           "with these shapes a grid or an argument of the plan is %" PRId64
                           ", outside its range of %" PRId64 " to %" PRId64,
                           values[misfit - self->values], misfit->least, misfit->greatest);
    }
    return true;
}

static bool refuse_tensor(const program_tensor *tensor, const char *fault, char *error)
{
    return player_fail(error, "tensor '%.200s' (uid %" PRId64 ") %s", tensor->name, tensor->uid,
                       fault);
}

static bool is_aligned(const void *pointer, size_t alignment)
{
    uintptr_t address = (uintptr_t)pointer;
    bool is_power_of_two = !(alignment & (alignment - 1));
    return (is_power_of_two ? address & (alignment - 1) : address % alignment) == 0;
}

/* Uids that the plan does not need are ignored, such as a scalar's whose value is in the graph. */
static bool bind_addresses(const program *self, const execution *call, int64_t *addresses,
                           char *error)
{
    memset(addresses, 0, self->tensor_count * sizeof *addresses);
    size_t bound = 0;
    for (uint32_t i = 0; i < call->buffer_count; i++) {
        const hipdnnPluginDeviceBuffer_t *buffer = &call->buffers[i];
        uint32_t found = *program_bucket(self, buffer->uid);
        if (!found)
            continue;
        if (!buffer->ptr || addresses[found - 1]) {
            const char *fault = buffer->ptr ? "is in the variant pack twice" : "has a null pointer";
            return refuse_tensor(&self->tensors[found - 1], fault, error);
        }
        const program_tensor *tensor = &self->tensors[found - 1];
        if (!is_aligned(buffer->ptr, tensor->alignment)) {
            return player_fail(error,
                               "tensor '%.200s' (uid %" PRId64 ") is at %p, which breaks its "
                               "alignment of %zu bytes",
                               tensor->name, tensor->uid, buffer->ptr, tensor->alignment);
        }
        addresses[found - 1] = (intptr_t)buffer->ptr;
        bound++;
    }
    for (size_t i = 0; bound < self->tensor_count; i++)
        if (!addresses[i])
            return refuse_tensor(&self->tensors[i], "is missing from the variant pack", error);
    return true;
}

static bool check_workspace(const program *self, const void *workspace, char *error)
{
    if (self->workspace_bytes == 0)
        return true;
    if (!workspace) {
        return player_fail(error,
                           "the plan needs a workspace of %zu bytes, and its pointer is null",
                           self->workspace_bytes);
    }
    if (!is_aligned(workspace, self->workspace_alignment)) {
        return player_fail(error, "the workspace at %p is not aligned to %zu bytes", workspace,
                           self->workspace_alignment);
    }
    return true;
}

static bool refuse_override(const program_tensor *tensor, const char *what, size_t axis,
                            int64_t given, const char *rule, int64_t limit, char *error)
{
    return player_fail(error,
                       "tensor '%.200s' (uid %" PRId64 "): %s %zu is overridden with %" PRId64
                       ", and %s %" PRId64,
                       tensor->name, tensor->uid, what, axis, given, rule, limit);
}

static bool override_axis(const program *self, const program_tensor *tensor, size_t axis,
                          int64_t dim, int64_t stride, int64_t *shapes, char *error)
{
    size_t dim_at = tensor->shape + axis;
    size_t stride_at = dim_at + tensor->rank;
    int64_t declared_dim = self->shapes[dim_at];
    int64_t declared_stride = self->shapes[stride_at];
    if (dim < 1 || dim > declared_dim) {
        return refuse_override(tensor, "dim", axis, dim, "must be from 1 to the declared",
                               declared_dim, error);
    }
    if (stride < 0 && declared_stride >= 0)
        return refuse_override(tensor, "stride", axis, stride, "must be at least", 0, error);
    /* Launches that never read a size have it built in, and would ignore the override. */
    bool has_launches = self->recipe.size == 0;
    const char *fixed = "the plan was built for";
    if (has_launches && !self->is_variable[dim_at] && dim != declared_dim)
        return refuse_override(tensor, "dim", axis, dim, fixed, declared_dim, error);
    if (has_launches && !self->is_variable[stride_at] && stride != declared_stride && dim > 1)
        return refuse_override(tensor, "stride", axis, stride, fixed, declared_stride, error);
    shapes[dim_at] = dim;
    shapes[stride_at] = stride;
    return true;
}

static bool bind_shapes(const program *self, const execution *call, int64_t *shapes, char *error)
{
    memcpy(shapes, self->shapes, self->shape_count * sizeof *shapes);
    for (uint32_t i = 0; i < call->overrides->count; i++) {
        uint32_t found = *program_bucket(self, call->overrides->uids[i]);
        if (!found) {
            return player_fail(error,
                               "uid %" PRId64 " is overridden, and the plan has no such buffer",
                               call->overrides->uids[i]);
        }
        const program_tensor *tensor = &self->tensors[found - 1];
        if (call->overrides->lengths[i] != tensor->rank) {
            return player_fail(error,
                               "tensor '%.200s' (uid %" PRId64 ") has rank %zu, and its override "
                               "has rank %u",
                               tensor->name, tensor->uid, tensor->rank,
                               call->overrides->lengths[i]);
        }
        for (size_t axis = 0; axis < tensor->rank; axis++) {
            if (!override_axis(self, tensor, axis, call->overrides->shapes[i][axis],
                               call->overrides->strides[i][axis], shapes, error)) {
                return false;
            }
        }
    }
    return true;
}

static bool encode_map(const program *self, const program_argument *argument, const execution *call,
                       const int64_t *addresses, const int64_t *values, tensor_map *map,
                       char *error)
{
    const program_tensor_map *spec = (const void *)(self->encoded + argument->operand);
    uintptr_t base = spec->base_kind == ARGUMENT_WORKSPACE ? (uintptr_t)call->workspace + spec->base
                                                           : (uintptr_t)addresses[spec->base];
    boxed_tensor tensor = {
        .address = (void *)(base + spec->offset_bytes),
        .element_bytes = (uint32_t)spec->element_bytes,
        .swizzle = (uint32_t)spec->swizzle,
        .rank = (uint32_t)spec->rank,
    };
    for (size_t dim = 0; dim < spec->rank; dim++) {
        tensor.sizes[dim] = (uint64_t)values[spec->dims[dim].size];
        tensor.stride_bytes[dim] = (uint64_t)values[spec->dims[dim].stride_bytes];
        tensor.box[dim] = (uint32_t)spec->dims[dim].box;
    }
    return self->device->runtime->encode_tensor_map(&tensor, map, error);
}

static bool play(const program *self, const program_launch *launch, const execution *call,
                 int64_t *addresses, int64_t *values, char *error)
{
    const uint32_t grid[3] = {(uint32_t)values[launch->grid[0]], (uint32_t)values[launch->grid[1]],
                              (uint32_t)values[launch->grid[2]]};
    if (!grid[0] || !grid[1] || !grid[2])
        return true;
    void *parameters[PROGRAM_MAX_ARGUMENTS];
    uint64_t computed[PROGRAM_MAX_ARGUMENTS];
    tensor_map maps[PROGRAM_MAX_TENSOR_MAPS];
    tensor_map *next_map = maps;
    for (size_t i = 0; i < launch->argument_count; i++) {
        const program_argument *argument = &launch->arguments[i];
        switch (argument->kind) {
        case ARGUMENT_POINTER:
            parameters[i] = &addresses[argument->operand];
            break;
        case ARGUMENT_CONSTANT:
            parameters[i] = self->encoded + argument->operand;
            break;
        case ARGUMENT_INTEGER:
            /* A 32-bit parameter reads the low half, which comes first. */
            parameters[i] = &values[argument->operand];
            break;
        case ARGUMENT_WORKSPACE:
            computed[i] = (uintptr_t)call->workspace + argument->operand;
            parameters[i] = &computed[i];
            break;
        case ARGUMENT_TENSOR_MAP:
            if (!encode_map(self, argument, call, addresses, values, next_map, error))
                return false;
            parameters[i] = next_map++;
            break;
        default: /* ARGUMENT_HOST_SCALAR */
            computed[i] = 0;
            memcpy(&computed[i], (void *)(intptr_t)addresses[argument->operand], argument->size);
            parameters[i] = &computed[i];
        }
    }
    char cause[ERROR_SIZE];
    return self->device->runtime->launch(launch->kernel, grid, parameters, launch->starts_early,
                                         call->stream, cause) ||
           player_fail(error, "kernel '%.200s': %.1500s", launch->kernel->symbol, cause);
}

static hipdnnPluginStatus_t run(const program *self, const execution *call, int64_t *frame,
                                program_delegate delegate, void *user, char *error)
{
    int64_t *shapes = frame + self->tensor_count;
    int64_t *values = call->overrides ? shapes + self->shape_count : self->declared_values;
    if (!bind_addresses(self, call, frame, error) || !check_workspace(self, call->workspace, error))
        return HIPDNN_PLUGIN_STATUS_BAD_PARAM;
    if (call->overrides && !(bind_shapes(self, call, shapes, error) &&
                             program_evaluate(self, shapes, values, error))) {
        return HIPDNN_PLUGIN_STATUS_BAD_PARAM;
    }
    device_scope scope;
    if (!device_enter(self->device, &scope, error))
        return HIPDNN_PLUGIN_STATUS_INTERNAL_ERROR;
    hipdnnPluginStatus_t status = HIPDNN_PLUGIN_STATUS_SUCCESS;
    if (self->recipe.size) {
        size_t words = self->tensor_count + (call->overrides ? self->shape_count : 0);
        status = delegate(user, call, (byte_span){frame, words * sizeof *frame}, error);
    }
    for (size_t i = 0; i < self->launch_count && status == HIPDNN_PLUGIN_STATUS_SUCCESS; i++)
        if (!play(self, &self->launches[i], call, frame, values, error))
            status = HIPDNN_PLUGIN_STATUS_INTERNAL_ERROR;
    self->device->runtime->leave(&scope);
    return status;
}

hipdnnPluginStatus_t program_execute(program *self, const execution *call,
                                     program_delegate delegate, void *user, char *error)
{
    if (program_frame_words(self) <= PROGRAM_STACK_WORDS) {
        int64_t frame[PROGRAM_STACK_WORDS];
        return run(self, call, frame, delegate, user, error);
    }
    int64_t *frame = atomic_exchange(&self->spare_frame, NULL);
    if (!frame)
        frame = allocate(program_frame_words(self), sizeof *frame);
    if (!frame) {
        player_fail(error, "out of memory");
        return HIPDNN_PLUGIN_STATUS_ALLOC_FAILED;
    }
    hipdnnPluginStatus_t status = run(self, call, frame, delegate, user, error);
    free(atomic_exchange(&self->spare_frame, frame));
    return status;
}
