/* Reads an encoded launch list. The bytes may come from a file, so nothing in them is assumed. */
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "player/program.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void *) == 8,
               "the format's words are little-endian, and an address fills one");

#define MAGIC "HDNNPLAN"
#define FORMAT_VERSION 1
#define WORD sizeof(int64_t)
#define HEADER_BYTES (3 * WORD)
#define MAX_RANK 64

static uint32_t crc_tables[8][256];

static void fill_crc_tables(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8 * 8; bit++) {
            crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320u : 0);
            if (bit % 8 == 7)
                crc_tables[bit / 8][byte] = crc;
        }
    }
}

/* zlib's CRC-32, a word at a time. `size` is a multiple of the word. */
static uint32_t checksum(const unsigned char *bytes, size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_crc_tables);
    uint32_t crc = ~0u;
    for (size_t at = 0; at < size; at += WORD) {
        uint64_t word;
        memcpy(&word, bytes + at, WORD);
        word ^= crc;
        crc = 0;
        for (int byte = 0; byte < 8; byte++)
            crc ^= crc_tables[7 - byte][word >> 8 * byte & 0xFF];
    }
    return ~crc;
}

/* After its first fault a reader gives zeros and empty lists. Callers check `fault` before they use
 * an index. */
typedef struct {
    const unsigned char *at;
    const unsigned char *end;
    const char *fault; /* the field that was wrong */
    bool is_out_of_memory;
} reader;

static void reject(reader *in, const char *field)
{
    if (!in->fault)
        in->fault = field;
}

static size_t words_left(const reader *in)
{
    return (size_t)(in->end - in->at) / WORD;
}

static int64_t read_word(reader *in)
{
    int64_t word = 0;
    if (words_left(in) == 0)
        reject(in, "length");
    if (!in->fault) {
        memcpy(&word, in->at, WORD);
        in->at += WORD;
    }
    return word;
}

static size_t read_below(reader *in, uint64_t limit, const char *field)
{
    uint64_t word = (uint64_t)read_word(in);
    if (word >= limit)
        reject(in, field);
    return in->fault ? 0 : word;
}

/* A length, the bytes, and at least one NUL up to the next word. */
static byte_span read_bytes(reader *in)
{
    size_t size = read_below(in, INT64_MAX, "length");
    if (size / WORD >= words_left(in) || in->at[size] != '\0')
        reject(in, "length");
    if (in->fault)
        return (byte_span){"", 0};
    byte_span bytes = {in->at, size};
    in->at += (size / WORD + 1) * WORD;
    return bytes;
}

static void *reserve(reader *in, size_t count, size_t size)
{
    void *memory = in->fault ? NULL : allocate(count + 1, size);
    if (!memory && !in->fault) {
        in->is_out_of_memory = true;
        reject(in, "size");
    }
    return memory;
}

/* Room for a list. An item takes two words or more, which bounds memory by the input's size. */
static void *read_list(reader *in, size_t *count, size_t item_size)
{
    size_t wanted = read_below(in, words_left(in) / 2 + 1, "count");
    void *items = reserve(in, wanted, item_size);
    *count = items ? wanted : 0;
    return items;
}

static void read_tensors(reader *in, program *self)
{
    self->tensors = read_list(in, &self->tensor_count, sizeof *self->tensors);
    if (self->tensor_count >= UINT32_MAX / 4)
        reject(in, "count");
    self->bucket_bits = 2;
    while ((size_t)1 << self->bucket_bits < 2 * self->tensor_count)
        self->bucket_bits++;
    self->buckets = reserve(in, (size_t)1 << self->bucket_bits, sizeof *self->buckets);
    for (size_t i = 0; i < self->tensor_count && !in->fault; i++) {
        program_tensor *tensor = &self->tensors[i];
        tensor->uid = read_word(in);
        tensor->name = read_bytes(in).ptr;
        tensor->alignment = read_below(in, INT64_MAX, "alignment");
        if (tensor->alignment == 0)
            reject(in, "alignment");
        tensor->rank = read_below(in, MAX_RANK + 1, "rank");
        tensor->shape = self->shape_count;
        self->shape_count += 2 * tensor->rank;
        uint32_t *bucket = program_bucket(self, tensor->uid);
        if (*bucket)
            reject(in, "uid");
        *bucket = (uint32_t)i + 1;
    }
    if (self->shape_count > words_left(in))
        reject(in, "length");
    self->shapes = reserve(in, self->shape_count, sizeof *self->shapes);
    self->is_variable = reserve(in, self->shape_count, sizeof *self->is_variable);
    for (size_t i = 0; i < self->shape_count && !in->fault; i++)
        self->shapes[i] = read_word(in);
}

static void read_shape_value(reader *in, program *self, program_value *value)
{
    const program_tensor *tensor = &self->tensors[read_below(in, self->tensor_count, "tensor")];
    size_t axis = read_below(in, tensor->rank, "axis");
    size_t place = tensor->shape + axis + (value->operation == VALUE_STRIDE ? tensor->rank : 0);
    if (!in->fault) {
        value->left = (int64_t)place;
        self->is_variable[place] = true;
    }
}

static void read_values(reader *in, program *self)
{
    self->values = read_list(in, &self->value_count, sizeof *self->values);
    self->declared_values = reserve(in, self->value_count, sizeof *self->declared_values);
    for (size_t i = 0; i < self->value_count && !in->fault; i++) {
        program_value *value = &self->values[i];
        value->operation = (value_operator)read_below(in, VALUE_OPERATOR_COUNT, "operator");
        value->least = INT64_MIN;
        value->greatest = INT64_MAX;
        if (value->operation == VALUE_CONSTANT) {
            value->left = read_word(in);
        } else if (value->operation == VALUE_DIM || value->operation == VALUE_STRIDE) {
            read_shape_value(in, self, value);
        } else {
            value->left = (int64_t)read_below(in, i, "operand");
            value->right = (int64_t)read_below(in, i, "operand");
        }
    }
    self->guards = read_list(in, &self->guard_count, sizeof *self->guards);
    for (size_t i = 0; i < self->guard_count && !in->fault; i++) {
        self->guards[i].condition = read_below(in, self->value_count, "guard");
        self->guards[i].message = read_bytes(in).ptr;
    }
}

static void narrow(program_value *value, int64_t least, int64_t greatest)
{
    value->least = value->least > least ? value->least : least;
    value->greatest = value->greatest < greatest ? value->greatest : greatest;
}

static void read_kernels(reader *in, program *self)
{
    self->images = read_list(in, &self->image_count, sizeof *self->images);
    for (size_t i = 0; i < self->image_count && !in->fault; i++)
        self->images[i].bytes = read_bytes(in);
    self->kernels = read_list(in, &self->kernel_count, sizeof *self->kernels);
    for (size_t i = 0; i < self->kernel_count && !in->fault; i++) {
        program_kernel *entry = &self->kernels[i];
        entry->image = read_below(in, self->image_count, "image");
        entry->kernel.symbol = read_bytes(in).ptr;
        entry->kernel.threads = (uint32_t)read_below(in, INT32_MAX, "thread count");
        entry->kernel.shared_bytes = (uint32_t)read_below(in, INT32_MAX, "shared memory size");
    }
}

static void read_integer(reader *in, program *self, program_argument *argument)
{
    argument->operand = read_below(in, self->value_count, "integer");
    int64_t bits = read_word(in);
    if (bits != 32 && bits != 64)
        reject(in, "integer width");
    if (!in->fault && bits == 32) {
        /* A size that grew past 2^31 would reach the kernel as a negative number. */
        program_value *value = &self->values[argument->operand];
        bool may_be_unsigned =
            value->operation == VALUE_CONSTANT || value->operation == VALUE_DIVISION_MULTIPLIER;
        narrow(value, INT32_MIN, may_be_unsigned ? (int64_t)UINT32_MAX : INT32_MAX);
    }
}

/* Only checks the words of a program_tensor_map, which execution reads where they are. */
static void check_tensor_map(reader *in, const program *self)
{
    bool is_workspace = read_below(in, ARGUMENT_WORKSPACE + 1, "map base") == ARGUMENT_WORKSPACE;
    read_below(in, is_workspace ? self->workspace_bytes + 1 : self->tensor_count, "map base");
    read_below(in, INT64_MAX, "map offset");
    if (__builtin_popcountll(read_below(in, WORD + 1, "map element size")) != 1)
        reject(in, "map element size");
    read_below(in, 4, "map swizzle");
    size_t rank = read_below(in, TENSOR_MAP_MAX_RANK + 1, "map rank");
    if (rank == 0 || !self->device->runtime->encode_tensor_map)
        reject(in, "tensor map");
    for (size_t dim = 0; dim < rank; dim++) {
        read_below(in, self->value_count, "map size");
        read_below(in, self->value_count, "map stride");
        read_below(in, INT32_MAX, "map box");
    }
}

static void read_argument(reader *in, program *self, program_argument *argument)
{
    argument->kind = (argument_kind)read_below(in, ARGUMENT_KIND_COUNT, "argument kind");
    switch (argument->kind) {
    case ARGUMENT_WORKSPACE:
        argument->operand = read_below(in, self->workspace_bytes + 1, "workspace offset");
        break;
    case ARGUMENT_CONSTANT:
        argument->operand = (size_t)(in->at - self->encoded) + WORD;
        read_bytes(in);
        break;
    case ARGUMENT_INTEGER:
        read_integer(in, self, argument);
        break;
    case ARGUMENT_TENSOR_MAP:
        argument->operand = (size_t)(in->at - self->encoded);
        check_tensor_map(in, self);
        break;
    case ARGUMENT_HOST_SCALAR:
        argument->operand = read_below(in, self->tensor_count, "tensor");
        argument->size = (uint32_t)read_below(in, WORD + 1, "scalar size");
        break;
    default:
        argument->operand = read_below(in, self->tensor_count, "tensor");
    }
}

static void read_launches(reader *in, program *self)
{
    self->launches = read_list(in, &self->launch_count, sizeof *self->launches);
    for (size_t i = 0; i < self->launch_count && !in->fault; i++) {
        program_launch *launch = &self->launches[i];
        launch->kernel = &self->kernels[read_below(in, self->kernel_count, "kernel")].kernel;
        launch->starts_early = read_below(in, 2, "launch flag");
        for (int axis = 0; axis < 3; axis++) {
            launch->grid[axis] = read_below(in, self->value_count, "grid");
            narrow(&self->values[launch->grid[axis]], 0, self->device->runtime->max_grid[axis]);
        }
        launch->arguments = read_list(in, &launch->argument_count, sizeof *launch->arguments);
        if (launch->argument_count > PROGRAM_MAX_ARGUMENTS)
            reject(in, "argument count");
        size_t maps = 0;
        for (size_t j = 0; j < launch->argument_count && !in->fault; j++) {
            read_argument(in, self, &launch->arguments[j]);
            maps += launch->arguments[j].kind == ARGUMENT_TENSOR_MAP;
        }
        if (maps > PROGRAM_MAX_TENSOR_MAPS)
            reject(in, "tensor map count");
    }
}

static void read_program(reader *in, program *self)
{
    read_tensors(in, self);
    self->workspace_bytes = read_below(in, INT64_MAX, "workspace size");
    self->workspace_alignment = read_below(in, INT32_MAX, "workspace alignment");
    if (__builtin_popcountll(self->workspace_alignment) != 1)
        reject(in, "workspace alignment");
    self->recipe = read_bytes(in);
    read_values(in, self);
    read_kernels(in, self);
    read_launches(in, self);
    self->report = read_bytes(in).ptr;
    if (in->at != in->end)
        reject(in, "length");
    if (program_frame_words(self) > PROGRAM_STACK_WORDS)
        atomic_init(&self->spare_frame, reserve(in, program_frame_words(self), WORD));
}

static bool check_header(byte_span encoded, char *error)
{
    const unsigned char *bytes = encoded.ptr;
    if (encoded.size < HEADER_BYTES || memcmp(bytes, MAGIC, WORD) != 0)
        return player_fail(error, "the plan is not one that this engine wrote");
    reader in = {bytes + WORD, bytes + HEADER_BYTES, NULL, false};
    int64_t version = read_word(&in);
    if (version != FORMAT_VERSION) {
        return player_fail(error,
                           "the plan has format version %" PRId64 ", and this release reads "
                           "version %d; build it again from its graph",
                           version, FORMAT_VERSION);
    }
    if (encoded.size % WORD != 0 ||
        read_word(&in) != checksum(bytes + HEADER_BYTES, encoded.size - HEADER_BYTES)) {
        return player_fail(error, "the plan is damaged: its checksum does not match");
    }
    return true;
}

static bool load_kernel(program *self, program_kernel *entry, char *error)
{
    const device *on = self->device;
    kernel *wanted = &entry->kernel;
    if (wanted->threads < 1 || wanted->threads > (uint32_t)on->max_threads) {
        return player_fail(error, "it has %u threads a block, and the device allows 1 to %d",
                           wanted->threads, on->max_threads);
    }
    if (wanted->shared_bytes > (uint32_t)on->shared_bytes) {
        return player_fail(error, "it needs %u bytes of shared memory, and the device has %d",
                           wanted->shared_bytes, on->shared_bytes);
    }
    program_image *image = &self->images[entry->image];
    if (!image->module)
        image->module = module_acquire(on, image->bytes.ptr, image->bytes.size, error);
    return image->module && module_find_function(image->module, wanted, error);
}

/* Done here and not at the first execute, which may be inside a stream capture. */
static bool load_kernels(program *self, char *error)
{
    if (self->device->is_offline || self->kernel_count == 0)
        return true;
    device_scope scope;
    if (!device_enter(self->device, &scope, error))
        return false;
    bool loaded = true;
    for (size_t i = 0; loaded && i < self->kernel_count; i++) {
        char cause[ERROR_SIZE];
        loaded = load_kernel(self, &self->kernels[i], cause) ||
                 player_fail(error, "cannot load kernel '%.200s' on %s: %.1500s",
                             self->kernels[i].kernel.symbol, self->device->name, cause);
    }
    self->device->runtime->leave(&scope);
    return loaded;
}

static hipdnnPluginStatus_t out_of_memory(char *error)
{
    player_fail(error, "out of memory while loading the plan");
    return HIPDNN_PLUGIN_STATUS_ALLOC_FAILED;
}

static hipdnnPluginStatus_t fill(program *self, byte_span encoded, char *error)
{
    self->encoded = copy_bytes(encoded.ptr, encoded.size);
    if (!self->encoded)
        return out_of_memory(error);
    self->encoded_size = encoded.size;
    reader in = {self->encoded + HEADER_BYTES, self->encoded + encoded.size, NULL, false};
    const char *arch = read_bytes(&in).ptr;
    if (!in.fault && strcmp(arch, self->device->arch) != 0) {
        player_fail(error, "the plan was built for %.40s, and device '%s' is %s", arch,
                    self->device->name, self->device->arch);
        return HIPDNN_PLUGIN_STATUS_BAD_PARAM;
    }
    read_program(&in, self);
    if (in.is_out_of_memory)
        return out_of_memory(error);
    if (in.fault) {
        player_fail(error, "the plan is malformed: it has a bad %s", in.fault);
        return HIPDNN_PLUGIN_STATUS_BAD_PARAM;
    }
    if (!program_evaluate(self, self->shapes, self->declared_values, error))
        return HIPDNN_PLUGIN_STATUS_BAD_PARAM;
    return load_kernels(self, error) ? HIPDNN_PLUGIN_STATUS_SUCCESS
                                     : HIPDNN_PLUGIN_STATUS_INTERNAL_ERROR;
}

hipdnnPluginStatus_t program_load(byte_span encoded, const device *on, program **result,
                                  char *error)
{
    *result = NULL;
    if (!check_header(encoded, error))
        return HIPDNN_PLUGIN_STATUS_BAD_PARAM;
    program *self = allocate(1, sizeof *self);
    if (!self)
        return out_of_memory(error);
    self->device = on;
    hipdnnPluginStatus_t status = fill(self, encoded, error);
    if (status == HIPDNN_PLUGIN_STATUS_SUCCESS)
        *result = self;
    else
        program_destroy(self);
    return status;
}

void program_destroy(program *self)
{
    if (!self)
        return;
    for (size_t i = 0; i < self->image_count; i++)
        module_release(self->images[i].module);
    for (size_t i = 0; i < self->launch_count; i++)
        free(self->launches[i].arguments);
    void *owned[] = {self->encoded,         self->tensors,     self->buckets,
                     self->shapes,          self->is_variable, self->values,
                     self->declared_values, self->guards,      self->images,
                     self->kernels,         self->launches,    atomic_load(&self->spare_frame)};
    for (size_t i = 0; i < COUNT_OF(owned); i++)
        free(owned[i]);
    free(self);
}

byte_span program_encoded(const program *self)
{
    return (byte_span){self->encoded, self->encoded_size};
}

byte_span program_recipe(const program *self)
{
    return self->recipe;
}

const char *program_report(const program *self)
{
    return self->report;
}

size_t program_workspace_bytes(const program *self)
{
    return self->workspace_bytes;
}
