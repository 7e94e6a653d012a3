/* Threads that each use their own handles, share one plan, and change the process's settings. */
#include <pthread.h>
#include <stdatomic.h>

#include "scenario.h"

enum { THREADS = 8, ROUNDS = 40 };

static const char *const names[] = {"good", "knob_constraint_validation", NULL};
static struct pool shared;

/* Written without a lock by whichever thread logs, so that a call after removal is a race. */
struct listener {
    atomic_long messages;
    bool is_removed;
};

static void hear(hipdnnUserLogCallbackHandle_t user, hipdnnSeverity_t level, const char *text)
{
    struct listener *listener = user;
    EXPECT(!listener->is_removed && level < HIPDNN_SEV_OFF && text);
    listener->messages++;
}

static void *work(void *argument)
{
    long number = (long)argument;
    hipdnnLogCallbackMode_t mode = (hipdnnLogCallbackMode_t)(number % 2);
    for (int round = 0; round < ROUNDS; round++) {
        struct listener listener = {0};
        struct pool pool = {0};
        EXPECT(!hipdnnSetUserLogCallback_ext(hear, HIPDNN_SEV_INFO, mode, &listener));
        EXPECT(!use_fixtures(names));
        EXPECT(!hipdnnSetPluginUnloadMode_ext((hipdnnPluginUnloadingMode_ext_t)(round % 3 > 0)));
        EXPECT(!hipdnnBackendSetGlobalLogLevel_ext((hipdnnSeverity_t)(round % 2)));
        EXPECT(!build_and_execute(&pool));
        EXPECT(!save_and_reload(&pool));
        if (shared.plan) {
            hipdnnBackendDescriptor_t operations[2];
            EXPECT(!hipdnnBackendExecute(pool.handle, shared.plan, shared.pack));
            EXPECT(!hipdnnBackendGetAttribute(shared.graph, HIPDNN_ATTR_OPERATIONGRAPH_OPS,
                                              HIPDNN_TYPE_BACKEND_DESCRIPTOR, 2, NULL, operations));
            EXPECT(!hipdnnBackendDestroyDescriptor(operations[0]));
            EXPECT(!hipdnnBackendDestroyDescriptor(operations[1]));
        }
        empty_pool(&pool);
        hipdnnLoggingCallback_ext(HIPDNN_SEV_ERROR, "a round is over");
        EXPECT(!hipdnnSetUserLogCallback_ext(hear, HIPDNN_SEV_OFF, mode, &listener));
        listener.is_removed = true;
        EXPECT(mode == HIPDNN_LOG_CALLBACK_ASYNC || listener.messages > 0);
    }
    return NULL;
}

static void race(void)
{
    pthread_t threads[THREADS];
    for (long number = 0; number < THREADS; number++)
        EXPECT(!pthread_create(&threads[number], NULL, work, (void *)number));
    for (long number = 0; number < THREADS; number++)
        EXPECT(!pthread_join(threads[number], NULL));
}

int main(void)
{
    /* First with nothing held, so that plugins load and unload under the threads. */
    race();
    EXPECT(!build_and_execute(&shared));
    race();
    empty_pool(&shared);
    return 0;
}
