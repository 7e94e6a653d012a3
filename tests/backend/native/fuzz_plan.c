/* The plan loader: any bytes, as a plan or a container. What is accepted must execute, or be
 * refused with a status, and must save to bytes that load. */
#include "scenario.h"

static struct pool pool;

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    if (!pool.handle) {
        EXPECT(!use_fixtures((const char *const[]){"good", "second_override", NULL}));
        EXPECT(!build_and_execute(&pool));
    }
    int contents;
    hipdnnBackendDescriptor_t plan;
    hipdnnBackendGetSerializedBinaryContents_ext(bytes, size, &contents);
    if (hipdnnBackendCreateAndDeserializeExecutionPlan_ext(pool.handle, &plan, bytes, size))
        return 0;
    hipdnnStatus_t status = hipdnnBackendExecute(pool.handle, plan, pool.pack);
    EXPECT(status == HIPDNN_STATUS_SUCCESS || status == HIPDNN_STATUS_BAD_PARAM);

    size_t saved_size;
    EXPECT(!hipdnnBackendGetSerializedExecutionPlan_ext(plan, 0, &saved_size, NULL));
    uint8_t *saved = malloc(saved_size);
    EXPECT(!hipdnnBackendGetSerializedExecutionPlan_ext(plan, saved_size, &saved_size, saved));
    hipdnnBackendDestroyDescriptor(plan);
    EXPECT(
        !hipdnnBackendCreateAndDeserializeExecutionPlan_ext(pool.handle, &plan, saved, saved_size));
    EXPECT(hipdnnBackendExecute(pool.handle, plan, pool.pack) == status);
    hipdnnBackendDestroyDescriptor(plan);
    free(saved);
    return 0;
}
