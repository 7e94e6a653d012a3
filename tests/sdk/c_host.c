/* A C program that runs a ReLU graph on a Python engine: from racing threads, then in forked
 * children while those threads are busy, and then exits under them. Usage: c_host GRAPH */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <hipdnn_backend.h>

#define THREADS 8
#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            char reason[2048];                                                                     \
            hipdnnGetLastErrorString(reason, sizeof reason);                                       \
            fprintf(stderr, "%s is false. %s\n", #condition, reason);                              \
            _exit(1);                                                                              \
        }                                                                                          \
    } while (0)
#define CHECK(call) REQUIRE((call) == HIPDNN_STATUS_SUCCESS)
#define SET(descriptor, attribute, type, count, values)                                            \
    CHECK(hipdnnBackendSetAttribute(descriptor, HIPDNN_ATTR_##attribute, HIPDNN_TYPE_##type,       \
                                    count, values))

typedef hipdnnBackendDescriptor_t descriptor;

static uint8_t graph_bytes[65536];
static size_t graph_size;
static atomic_int threads_done;

static descriptor create(hipdnnBackendDescriptorType_t type)
{
    descriptor made;
    CHECK(hipdnnBackendCreateDescriptor(type, &made));
    return made;
}

static void run_relu(float scale)
{
    hipdnnHandle_t handle;
    CHECK(hipdnnCreate(&handle));
    descriptor graph;
    CHECK(hipdnnBackendCreateAndDeserializeGraph_ext(&graph, graph_bytes, graph_size));
    SET(graph, OPERATIONGRAPH_HANDLE, HANDLE, 1, &handle);
    CHECK(hipdnnBackendFinalize(graph));

    int64_t id;
    CHECK(hipdnnGetEngineIdByName_ext(handle, "ACTIVATION_ENGINE", &id));
    descriptor engine = create(HIPDNN_BACKEND_ENGINE_DESCRIPTOR);
    SET(engine, ENGINE_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &graph);
    SET(engine, ENGINE_GLOBAL_INDEX, INT64, 1, &id);
    CHECK(hipdnnBackendFinalize(engine));
    descriptor config = create(HIPDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    SET(config, ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, 1, &engine);
    CHECK(hipdnnBackendFinalize(config));
    descriptor plan = create(HIPDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    SET(plan, EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, 1, &config);
    CHECK(hipdnnBackendFinalize(plan));

    _Alignas(16) float x[4] = {-scale, 0, scale, 2 * scale};
    _Alignas(16) float y[4] = {9, 9, 9, 9};
    const int64_t uids[] = {1, 2};
    void *addresses[] = {x, y};
    descriptor pack = create(HIPDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    SET(pack, VARIANT_PACK_UNIQUE_IDS, INT64, 2, uids);
    SET(pack, VARIANT_PACK_DATA_POINTERS, VOID_PTR, 2, addresses);
    CHECK(hipdnnBackendFinalize(pack));
    CHECK(hipdnnBackendExecute(handle, plan, pack));
    REQUIRE(y[0] == 0 && y[1] == 0 && y[2] == scale && y[3] == 2 * scale);

    CHECK(hipdnnDestroy(handle));
    const descriptor all[] = {graph, engine, config, plan, pack};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        CHECK(hipdnnBackendDestroyDescriptor(all[i]));
}

static void *run_forever(void *number)
{
    run_relu((float)(intptr_t)number);
    threads_done++;
    for (;;)
        run_relu((float)(intptr_t)number);
    return NULL;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    FILE *file = fopen(argv[1], "rb");
    graph_size = fread(graph_bytes, 1, sizeof graph_bytes, file);
    fclose(file);
    signal(SIGINT, SIG_DFL);

    hipdnnHandle_t handle;
    CHECK(hipdnnCreate(&handle));
    REQUIRE(dlsym(RTLD_DEFAULT, "Py_IsInitialized") == NULL);

    for (intptr_t number = 1; number <= THREADS; number++) {
        pthread_t thread;
        REQUIRE(pthread_create(&thread, NULL, run_forever, (void *)number) == 0);
    }
    while (threads_done < THREADS)
        usleep(1000);
    REQUIRE(signal(SIGINT, SIG_DFL) == SIG_DFL);
    REQUIRE(strcmp(setlocale(LC_CTYPE, NULL), "C") == 0);

    for (int round = 0; round < 5; round++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(60);
            run_relu(0.5f);
            _exit(0);
        }
        int status;
        REQUIRE(waitpid(child, &status, 0) == child && status == 0);
    }
    puts("done");
    return 0;
}
