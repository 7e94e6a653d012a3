/* Fails each allocation of a whole life cycle in turn, first alone and then with all that follow.
 * Every call must return a status, and LeakSanitizer must find nothing at exit.
 *
 *   allocation_faults PROVIDER PLAN */
#include <limits.h>
#include <string.h>

#include "scenario.h"

static void ignore(hipdnnUserLogCallbackHandle_t user, hipdnnSeverity_t level, const char *text)
{
    (void)user;
    (void)level;
    (void)text;
}

static hipdnnStatus_t live(struct pool *pool)
{
    /* Some of these are rejected, whole or in part, which allocates too. */
    const char *const names[] = {
        "good", "knob_constraint_validation", "mismatched_name", "incomplete_api", "absent", NULL};
    hipdnnStatus_t status = use_fixtures(names);
    if (!status)
        status =
            hipdnnSetUserLogCallback_ext(ignore, HIPDNN_SEV_INFO, HIPDNN_LOG_CALLBACK_SYNC, pool);
    if (status)
        return status;
    if (!(status = build_and_execute(pool)))
        status = save_and_reload(pool);
    EXPECT(!hipdnnSetUserLogCallback_ext(ignore, HIPDNN_SEV_OFF, HIPDNN_LOG_CALLBACK_SYNC, pool));
    return status;
}

static hipdnnStatus_t live_with_failures(long first, long last)
{
    first_failure = 0;
    last_failure = 0;
    EXPECT(!hipdnnSetEnginePluginPaths_ext(0, NULL, HIPDNN_PLUGIN_LOADING_ABSOLUTE));
    EXPECT(!hipdnnSetHeuristicPluginPaths_ext(0, NULL, HIPDNN_PLUGIN_LOADING_ABSOLUTE));
    allocation_count = 0;
    first_failure = first;
    last_failure = last;
    struct pool pool = {0};
    hipdnnStatus_t status = live(&pool);
    if (!status) {
        long before = allocation_count;
        EXPECT(!hipdnnBackendExecute(pool.handle, pool.plan, pool.pack));
        EXPECT(allocation_count == before);
    }
    empty_pool(&pool);
    return status;
}

/* The bridge and the player: a provider with a manifest, and a plan of its engine. */
static hipdnnStatus_t reload(const char *provider, const uint8_t *bytes, size_t size, long failure)
{
    allocation_count = 0;
    first_failure = last_failure = failure;
    struct pool pool = {.count = 1};
    hipdnnStatus_t status = pyhipdnnCreateWithPlugins(&pool.handle, "gfx942", 1, &provider,
                                                      HIPDNN_PLUGIN_LOADING_ABSOLUTE);
    if (!status)
        status =
            hipdnnBackendCreateAndDeserializeExecutionPlan_ext(pool.handle, pool.all, bytes, size);
    if (!status)
        status = hipdnnBackendGetSerializedExecutionPlan_ext(pool.all[0], 0, &size, NULL);
    empty_pool(&pool);
    return status;
}

static long fail_reloading(const char *provider, const char *plan)
{
    static uint8_t bytes[1 << 16];
    FILE *file = fopen(plan, "rb");
    EXPECT(file);
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    EXPECT(!reload(provider, bytes, size, 0));
    EXPECT(!reload(provider, bytes, size, 0));
    long total = allocation_count;
    for (long number = 1; number <= total; number++)
        EXPECT(reload(provider, bytes, size, number) != HIPDNN_STATUS_SUCCESS);
    return total;
}

int main(int argc, char **argv)
{
    EXPECT(argc == 3);
    /* The first run also opens the device, which is done only once. */
    EXPECT(!live_with_failures(0, 0));
    EXPECT(!live_with_failures(0, 0));
    long total = allocation_count;
    for (long number = 1; number <= total; number++) {
        EXPECT(live_with_failures(number, number) == HIPDNN_STATUS_ALLOC_FAILED);
        EXPECT(live_with_failures(number, LONG_MAX) == HIPDNN_STATUS_ALLOC_FAILED);
        char message[HIPDNN_ERROR_STRING_MAX_LENGTH];
        hipdnnGetLastErrorString(message, sizeof message);
        EXPECT(strstr(message, "out of memory"));
    }
    EXPECT(!live_with_failures(0, 0));
    printf("%ld %ld\n", total, fail_reloading(argv[1], argv[2]));
    return 0;
}
