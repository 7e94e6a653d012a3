#include "scenario.h"

#include <limits.h>
#include <string.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        hipdnnStatus_t tried = (call);                                                             \
        if (tried)                                                                                 \
            return tried;                                                                          \
    } while (0)
#define SET(descriptor, name, type, count, elements)                                               \
    TRY(hipdnnBackendSetAttribute(descriptor, HIPDNN_ATTR_##name, HIPDNN_TYPE_##type, count,       \
                                  elements))
#define CREATE(descriptor, type)                                                                   \
    hipdnnBackendDescriptor_t descriptor;                                                          \
    TRY(hipdnnBackendCreateDescriptor(HIPDNN_BACKEND_##type, &descriptor));                        \
    keep(pool, descriptor)

_Thread_local long allocation_count, first_failure, last_failure;

static const hipdnnDataType_t float_type = HIPDNN_DATA_FLOAT;

bool allocation_should_fail(void)
{
    allocation_count++;
    return allocation_count >= first_failure && allocation_count <= last_failure;
}

static void keep(struct pool *pool, hipdnnBackendDescriptor_t descriptor)
{
    EXPECT(pool->count < POOL_SIZE);
    pool->all[pool->count++] = descriptor;
}

void empty_pool(struct pool *pool)
{
    if (pool->handle)
        EXPECT(!hipdnnDestroy(pool->handle));
    for (size_t index = 0; index < pool->count; index++)
        if (pool->all[index])
            EXPECT(!hipdnnBackendDestroyDescriptor(pool->all[index]));
    *pool = (struct pool){0};
}

hipdnnStatus_t use_fixtures(const char *const *names)
{
    const char *folder = getenv("TEST_PLUGINS");
    EXPECT(folder);
    char texts[8][PATH_MAX];
    const char *paths[8];
    size_t count = 0;
    for (; names[count]; count++) {
        snprintf(texts[count], PATH_MAX, "%s/custom/test_%s_plugin", folder, names[count]);
        paths[count] = texts[count];
    }
    TRY(hipdnnSetEnginePluginPaths_ext(count, paths, HIPDNN_PLUGIN_LOADING_ABSOLUTE));
    snprintf(texts[0], PATH_MAX, "%s/heuristics", folder);
    paths[0] = texts[0];
    return hipdnnSetHeuristicPluginPaths_ext(1, paths, HIPDNN_PLUGIN_LOADING_ABSOLUTE);
}

static hipdnnStatus_t make_tensor(struct pool *pool, int64_t uid, hipdnnBackendDescriptor_t *made)
{
    CREATE(tensor, TENSOR_DESCRIPTOR);
    SET(tensor, TENSOR_UNIQUE_ID, INT64, 1, &uid);
    SET(tensor, TENSOR_NAME_EXT, CHAR, 6, "tensor");
    SET(tensor, TENSOR_DATA_TYPE, DATA_TYPE, 1, &float_type);
    SET(tensor, TENSOR_DIMENSIONS, INT64, 2, ((int64_t[]){2, 3}));
    SET(tensor, TENSOR_STRIDES, INT64, 2, ((int64_t[]){3, 1}));
    *made = tensor;
    return hipdnnBackendFinalize(tensor);
}

static hipdnnStatus_t make_graph(struct pool *pool)
{
    hipdnnBackendDescriptor_t tensors[3];
    for (int64_t uid = 0; uid < 3; uid++)
        TRY(make_tensor(pool, uid, &tensors[uid]));
    CREATE(relu, OPERATION_POINTWISE_DESCRIPTOR);
    SET(relu, OPERATION_POINTWISE_IN_0_EXT, BACKEND_DESCRIPTOR, 1, &tensors[0]);
    SET(relu, OPERATION_POINTWISE_OUT_0_EXT, BACKEND_DESCRIPTOR, 1, &tensors[1]);
    SET(relu, POINTWISE_MODE, POINTWISE_MODE, 1, &(int){HIPDNN_POINTWISE_RELU_FWD});
    SET(relu, POINTWISE_MATH_PREC, DATA_TYPE, 1, &float_type);
    TRY(hipdnnBackendFinalize(relu));
    CREATE(custom, OPERATION_CUSTOM_OP_DESCRIPTOR_EXT);
    SET(custom, OPERATION_CUSTOM_OP_ID_EXT, CHAR, 7, "acme.op");
    SET(custom, OPERATION_CUSTOM_OP_INPUTS_EXT, BACKEND_DESCRIPTOR, 2, tensors);
    SET(custom, OPERATION_CUSTOM_OP_OUTPUTS_EXT, BACKEND_DESCRIPTOR, 1, &tensors[2]);
    SET(custom, CUSTOM_OP_COMP_TYPE_EXT, DATA_TYPE, 1, &float_type);
    TRY(hipdnnBackendFinalize(custom));
    CREATE(graph, OPERATIONGRAPH_DESCRIPTOR);
    SET(graph, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 2,
        ((hipdnnBackendDescriptor_t[]){relu, custom}));
    SET(graph, OPERATIONGRAPH_HANDLE, HANDLE, 1, &pool->handle);
    pool->graph = graph;
    return hipdnnBackendFinalize(graph);
}

static hipdnnStatus_t make_plan(struct pool *pool)
{
    const int64_t reverse_policy = (int64_t)0x2330AE87B56DF1F5u; /* Test::Reverse */
    CREATE(heuristic, ENGINEHEUR_DESCRIPTOR);
    SET(heuristic, ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &pool->graph);
    SET(heuristic, ENGINEHEUR_MODE, HEUR_MODE, 1, &(int){HIPDNN_HEUR_MODE_FALLBACK});
    SET(heuristic, ENGINEHEUR_POLICY_ORDER_EXT, INT64, 1, &reverse_policy);
    TRY(hipdnnBackendFinalize(heuristic));
    CREATE(config, ENGINECFG_DESCRIPTOR);
    int64_t count;
    TRY(hipdnnBackendGetAttribute(heuristic, HIPDNN_ATTR_ENGINEHEUR_RESULTS,
                                  HIPDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &config));
    CREATE(choice, KNOB_CHOICE_DESCRIPTOR);
    SET(choice, KNOB_CHOICE_KNOB_TYPE, CHAR, 4, "tile");
    SET(choice, KNOB_CHOICE_KNOB_VALUE, CHAR, 4, "wide");
    TRY(hipdnnBackendFinalize(choice));
    SET(config, ENGINECFG_KNOB_CHOICES, BACKEND_DESCRIPTOR, 1, &choice);
    TRY(hipdnnBackendFinalize(config));

    hipdnnBackendDescriptor_t engine;
    hipdnnBackendDescriptor_t knobs[8];
    TRY(pyhipdnnGetConfigEngine(config, &engine));
    keep(pool, engine);
    TRY(hipdnnBackendGetAttribute(engine, HIPDNN_ATTR_ENGINE_KNOB_INFO,
                                  HIPDNN_TYPE_BACKEND_DESCRIPTOR, 8, &count, knobs));
    for (int64_t index = 0; index < count; index++)
        keep(pool, knobs[index]);

    CREATE(plan, EXECUTION_PLAN_DESCRIPTOR);
    SET(plan, EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, 1, &config);
    pool->plan = plan;
    return hipdnnBackendFinalize(plan);
}

static hipdnnStatus_t make_pack(struct pool *pool, bool has_overrides)
{
    static _Alignas(16) float memory[3][8];
    CREATE(pack, VARIANT_PACK_DESCRIPTOR);
    SET(pack, VARIANT_PACK_UNIQUE_IDS, INT64, 3, ((int64_t[]){0, 1, 2}));
    SET(pack, VARIANT_PACK_DATA_POINTERS, VOID_PTR, 3,
        ((void *[]){memory[0], memory[1], memory[2]}));
    if (has_overrides) {
        SET(pack, VARIANT_PACK_OVERRIDE_UNIQUE_IDS_EXT, INT64, 1, &(int64_t){1});
        SET(pack, VARIANT_PACK_OVERRIDE_LENGTHS_EXT, INT64, 1, &(int64_t){2});
        SET(pack, VARIANT_PACK_OVERRIDE_SHAPES_EXT, INT64, 2, ((int64_t[]){1, 3}));
        SET(pack, VARIANT_PACK_OVERRIDE_STRIDES_EXT, INT64, 2, ((int64_t[]){3, 1}));
    }
    pool->pack = pack;
    return hipdnnBackendFinalize(pack);
}

hipdnnStatus_t build_and_execute(struct pool *pool)
{
    TRY(pyhipdnnCreateOnDevice(&pool->handle, "cpu"));
    TRY(make_graph(pool));
    TRY(make_plan(pool));
    TRY(make_pack(pool, true));
    TRY(make_pack(pool, false));
    return hipdnnBackendExecute(pool->handle, pool->plan, pool->pack);
}

hipdnnStatus_t save_and_reload(struct pool *pool)
{
    uint8_t bytes[4096];
    size_t size;
    TRY(hipdnnBackendGetSerializedBinaryGraphAndPlan_ext(pool->graph, pool->plan, sizeof bytes,
                                                         &size, bytes));
    hipdnnBackendDescriptor_t graph;
    TRY(hipdnnBackendCreateAndDeserializeGraph_ext(&graph, bytes, size));
    keep(pool, graph);
    SET(graph, OPERATIONGRAPH_HANDLE, HANDLE, 1, &pool->handle);
    TRY(hipdnnBackendFinalize(graph));

    int64_t id;
    TRY(hipdnnBackendGetAttribute(pool->plan, HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_GLOBAL_INDEX_EXT,
                                  HIPDNN_TYPE_INT64, 1, NULL, &id));
    CREATE(engine, ENGINE_DESCRIPTOR);
    SET(engine, ENGINE_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &graph);
    SET(engine, ENGINE_GLOBAL_INDEX, INT64, 1, &id);
    TRY(hipdnnBackendFinalize(engine));

    hipdnnBackendDescriptor_t plan;
    TRY(hipdnnBackendCreateAndDeserializeExecutionPlan_ext(pool->handle, &plan, bytes, size));
    keep(pool, plan);
    return hipdnnBackendExecute(pool->handle, plan, pool->pack);
}
