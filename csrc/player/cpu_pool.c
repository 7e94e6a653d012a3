/* Each thread starts on its own range of the tasks, so that repeated launches find their data in
 * the same core's cache, and then helps with the others'. The caller never waits for a worker that
 * has not begun, so a launch on a busy machine costs little more than it would on one thread. */
#include "player/cpu_pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "player/runtime.h"

#define MOST_THREADS 1024
/* Long enough to bridge the Python between two executes, and short beside a time slice. */
#define SPIN_NANOSECONDS 200000
#define SPINS_PER_CLOCK_READ 64
#define CACHE_LINE 128
#define GATE_OPEN 0x80000000u

typedef struct {
    alignas(CACHE_LINE) _Atomic int64_t next;
    int64_t end;
} task_range;

static struct {
    /* Held by the one caller whose launch the workers serve. It guards what is not atomic. */
    alignas(CACHE_LINE) atomic_bool is_taken;
    int thread_count;
    int worker_count;
    cpu_kernel function;
    void **parameters;
    int range_count;
    /* GATE_OPEN while workers may join, plus the number that have. */
    alignas(CACHE_LINE) atomic_uint gate;
    alignas(CACHE_LINE) atomic_uint launch_number;
    atomic_int sleepers;
    task_range ranges[MOST_THREADS];
} pool;

static pthread_key_t scratch_key;
static bool has_scratch_key;

/* ---- What differs between processors. Kernels round to nearest and keep subnormal numbers,
 * whatever another library has set on the thread. */

#if defined(__x86_64__)
static void relax(void)
{
    __builtin_ia32_pause();
}

static uint64_t exchange_float_mode(uint64_t wanted)
{
    const unsigned flags = 0x3F;
    const unsigned standard = 0x1F80;
    unsigned found = (__builtin_ia32_stmxcsr() & ~flags) ^ standard;
    if (found != wanted)
        __builtin_ia32_ldmxcsr((unsigned)wanted ^ standard);
    return found;
}
#elif defined(__aarch64__)
static void relax(void)
{
    __asm__ volatile("isb");
}

static uint64_t exchange_float_mode(uint64_t wanted)
{
    uint64_t found;
    __asm__ volatile("mrs %0, fpcr" : "=r"(found));
    if (found != wanted)
        __asm__ volatile("msr fpcr, %0" : : "r"(wanted));
    return found;
}
#else
static void relax(void)
{
}

static uint64_t exchange_float_mode(uint64_t wanted)
{
    return wanted;
}
#endif

/* ---- The number of threads */

static long read_number(const char *path, const char *format)
{
    long number = 0;
    FILE *file = fopen(path, "re");
    if (file) {
        if (fscanf(file, format, &number) != 1)
            number = 0;
        fclose(file);
    }
    return number;
}

/* The cores' worth of time that a container grants, or 0 if there is no limit. */
static long quota_in_cores(void)
{
    long quota = read_number("/sys/fs/cgroup/cpu.max", "%ld");
    long period = read_number("/sys/fs/cgroup/cpu.max", "%*s %ld");
    if (period <= 0) {
        quota = read_number("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "%ld");
        period = read_number("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "%ld");
    }
    return quota > 0 && period > 0 ? (quota + period - 1) / period : 0;
}

static int allowed_cores(void)
{
    cpu_set_t allowed;
    long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    long quota = quota_in_cores();
    if (quota && quota < cores)
        cores = quota;
    return cores < 1 ? 1 : cores > MOST_THREADS ? MOST_THREADS : (int)cores;
}

bool cpu_pool_size(int *count, char *error)
{
    if (!pool.thread_count) {
        const char *text = setting("HIPDNN_NUM_THREADS");
        char *end = NULL;
        long wanted = text ? strtol(text, &end, 10) : allowed_cores();
        if ((end && *end) || wanted < 1 || wanted > MOST_THREADS) {
            return player_fail(error, "HIPDNN_NUM_THREADS is '%.40s', not a number from 1 to %d",
                               text, MOST_THREADS);
        }
        pool.thread_count = (int)wanted;
    }
    *count = pool.thread_count;
    return true;
}

/* ---- Scratch memory. Only the pages that kernels touch take up room. */

static void unmap_scratch(void *scratch)
{
    munmap(scratch, CPU_SCRATCH_BYTES);
}

static void *own_scratch(void)
{
    if (!has_scratch_key)
        return NULL;
    void *scratch = pthread_getspecific(scratch_key);
    if (scratch)
        return scratch;
    scratch = mmap(NULL, CPU_SCRATCH_BYTES, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (scratch == MAP_FAILED)
        return NULL;
    if (pthread_setspecific(scratch_key, scratch) != 0) {
        unmap_scratch(scratch);
        return NULL;
    }
    return scratch;
}

/* ---- Workers */

static int64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Whether the word changed from `old` within a short time. */
static bool spin_while(atomic_uint *word, unsigned old)
{
    int64_t deadline = 0;
    for (;;) {
        for (int spin = 0; spin < SPINS_PER_CLOCK_READ; spin++) {
            if (atomic_load(word) != old)
                return true;
            relax();
        }
        int64_t now = nanoseconds();
        if (!deadline)
            deadline = now + SPIN_NANOSECONDS;
        else if (now > deadline)
            return false;
    }
}

static void sleep_while(atomic_uint *word, unsigned old)
{
    atomic_fetch_add(&pool.sleepers, 1);
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, old, NULL, NULL, 0);
    atomic_fetch_sub(&pool.sleepers, 1);
}

static void wake(atomic_uint *word, int count)
{
    if (atomic_load(&pool.sleepers))
        syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, count, NULL, NULL, 0);
}

static void take_tasks(int thread, void *scratch)
{
    for (int step = 0; step < pool.range_count; step++) {
        task_range *range = &pool.ranges[(thread + step) % pool.range_count];
        while (atomic_load_explicit(&range->next, memory_order_relaxed) < range->end) {
            int64_t task = atomic_fetch_add_explicit(&range->next, 1, memory_order_relaxed);
            if (task < range->end)
                pool.function(pool.parameters, task, scratch);
        }
    }
}

static void *work(void *argument)
{
    int thread = (int)(intptr_t)argument;
    void *scratch = own_scratch();
    exchange_float_mode(0);
    while (scratch) {
        unsigned seen = atomic_load(&pool.launch_number);
        if (atomic_fetch_add(&pool.gate, 1) & GATE_OPEN)
            take_tasks(thread, scratch);
        if (atomic_fetch_sub(&pool.gate, 1) == 1 && atomic_load(&pool.is_taken))
            wake(&pool.gate, 1);
        if (!spin_while(&pool.launch_number, seen))
            sleep_while(&pool.launch_number, seen);
    }
    return NULL;
}

/* If the system refuses a thread, the others take over its tasks. */
static void start_workers(int wanted)
{
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    while (pool.worker_count < wanted) {
        pthread_t thread;
        pool.worker_count++;
        if (pthread_create(&thread, NULL, work, (void *)(intptr_t)pool.worker_count) == 0) {
            pthread_setname_np(thread, "hipdnn");
            pthread_detach(thread);
        }
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static void share_out(cpu_kernel function, void **parameters, int64_t first, int64_t end,
                      void *scratch)
{
    int64_t count = end - first;
    int threads = count < pool.thread_count ? (int)count : pool.thread_count;
    if (pool.worker_count < threads - 1)
        start_workers(threads - 1);
    pool.function = function;
    pool.parameters = parameters;
    pool.range_count = threads;
    for (int thread = 0; thread < threads; thread++) {
        task_range *range = &pool.ranges[thread];
        atomic_store_explicit(&range->next, first + count * thread / threads, memory_order_relaxed);
        range->end = first + count * (thread + 1) / threads;
    }
    atomic_fetch_or(&pool.gate, GATE_OPEN);
    atomic_fetch_add(&pool.launch_number, 1);
    wake(&pool.launch_number, threads - 1);
    take_tasks(0, scratch);
    atomic_fetch_and(&pool.gate, ~GATE_OPEN);
    for (unsigned inside; (inside = atomic_load(&pool.gate)) != 0;)
        if (!spin_while(&pool.gate, inside))
            sleep_while(&pool.gate, inside);
}

bool cpu_pool_run(cpu_kernel function, void **parameters, int64_t task_count, char *error)
{
    void *scratch = own_scratch();
    if (!scratch)
        return player_fail(error, "cannot map this thread's scratch memory");
    uint64_t float_mode = exchange_float_mode(0);
    /* While another caller has the workers, this one goes on alone. */
    for (int64_t task = 0; task < task_count; task++) {
        bool can_share = pool.thread_count > 1 && task_count - task > 1;
        if (can_share && !atomic_exchange(&pool.is_taken, true)) {
            share_out(function, parameters, task, task_count, scratch);
            atomic_store(&pool.is_taken, false);
            break;
        }
        function(parameters, task, scratch);
    }
    if (float_mode)
        exchange_float_mode(float_mode);
    return true;
}

/* A child has none of its parent's threads, and starts its own when it needs them. */
static void forget_workers(void)
{
    pool.worker_count = 0;
    atomic_store(&pool.gate, 0);
    atomic_store(&pool.sleepers, 0);
    atomic_store(&pool.is_taken, false);
}

__attribute__((constructor)) static void prepare(void)
{
    has_scratch_key = pthread_key_create(&scratch_key, unmap_scratch) == 0;
    pthread_atfork(NULL, NULL, forget_workers);
}
