/* The log: a file or stderr, and the callbacks that clients register. */
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "backend/support.h"

enum { QUEUE_CAPACITY = 8192 };

struct listener {
    struct listener *next;
    hipdnnUserLogCallback_t callback;
    void *user;
    hipdnnSeverity_t level; /* OFF once removed */
    hipdnnLogCallbackMode_t mode;
    int users; /* threads that are calling it or waiting to */
};

struct queued {
    struct queued *next;
    struct listener *listener;
    hipdnnSeverity_t severity;
    char text[];
};

static const char *const level_names[] = {"info", "warn", "error", "fatal", "off"};

static pthread_once_t configured = PTHREAD_ONCE_INIT;
static _Atomic hipdnnSeverity_t global_level = HIPDNN_SEV_OFF;
static FILE *output;

/* The lock guards everything below, and is never held while a callback runs. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct listener *listeners;
static struct queued *queue;
static struct queued **queue_end = &queue;
static size_t queue_length;
static bool worker_running;

/* The listener whose callback this thread is in. What it logs is not fed back to callbacks. */
static _Thread_local struct listener *inside;

static void lock_before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_in_parent(void)
{
    pthread_mutex_unlock(&lock);
}

static void reset_in_child(void)
{
    worker_running = false;
    for (struct listener *listener = listeners; listener; listener = listener->next)
        listener->users = listener == inside;
    pthread_cond_init(&changed, NULL);
    pthread_mutex_unlock(&lock);
}

static void configure(void)
{
    const char *name = getenv("HIPDNN_LOG_LEVEL");
    for (size_t level = 0; name && level < COUNT_OF(level_names); level++)
        if (strcasecmp(name, level_names[level]) == 0)
            global_level = (hipdnnSeverity_t)level;
    const char *path = setting("HIPDNN_LOG_FILE");
    if (path && !(output = fopen(path, "ae")))
        fprintf(stderr, "hipdnn: cannot append to HIPDNN_LOG_FILE '%s'; using stderr\n", path);
    if (!output)
        output = stderr;
    pthread_atfork(lock_before_fork, unlock_in_parent, reset_in_child);
}

hipdnnSeverity_t log_level(void)
{
    pthread_once(&configured, configure);
    return global_level;
}

void store_log_level(hipdnnSeverity_t level)
{
    pthread_once(&configured, configure);
    global_level = level;
}

/* Ends one thread's use of a listener, and frees a removed one that nobody uses. */
static void let_go(struct listener *listener)
{
    if (--listener->users == 0 && listener->level == HIPDNN_SEV_OFF) {
        struct listener **link = &listeners;
        while (*link != listener)
            link = &(*link)->next;
        *link = listener->next;
        free(listener);
    }
    pthread_cond_broadcast(&changed);
}

static void call(struct listener *listener, hipdnnSeverity_t severity, const char *text)
{
    inside = listener;
    pthread_mutex_unlock(&lock);
    listener->callback(listener->user, severity, text);
    pthread_mutex_lock(&lock);
    inside = NULL;
}

static struct queued *unlink_message(struct queued **link)
{
    struct queued *message = *link;
    *link = message->next;
    if (!*link)
        queue_end = link;
    queue_length--;
    return message;
}

/* Ends when the queue is empty, so an idle process has no thread of ours. */
static void *drain_queue(void *unused)
{
    pthread_mutex_lock(&lock);
    while (queue) {
        struct queued *message = unlink_message(&queue);
        message->listener->users++;
        call(message->listener, message->severity, message->text);
        let_go(message->listener);
        free(message);
    }
    worker_running = false;
    pthread_mutex_unlock(&lock);
    return unused;
}

static void enqueue(struct listener *listener, hipdnnSeverity_t severity, const char *text)
{
    /* Its removal ends the wait too: the remover may be the worker, which would make the room. */
    while (queue_length >= QUEUE_CAPACITY && worker_running && listener->level != HIPDNN_SEV_OFF)
        pthread_cond_wait(&changed, &lock);
    if (listener->level == HIPDNN_SEV_OFF)
        return;
    struct queued *message = allocate(1, sizeof *message + strlen(text) + 1);
    if (!message)
        return;
    message->listener = listener;
    message->severity = severity;
    strcpy(message->text, text);
    *queue_end = message;
    queue_end = &message->next;
    queue_length++;
    pthread_t worker;
    if (!worker_running && pthread_create(&worker, NULL, drain_queue, NULL) == 0) {
        pthread_detach(worker);
        worker_running = true;
    }
}

static void tell_listeners(hipdnnSeverity_t severity, const char *text)
{
    pthread_mutex_lock(&lock);
    struct listener *next;
    for (struct listener *listener = listeners; listener; listener = next) {
        listener->users++;
        if (severity >= listener->level) {
            if (listener->mode == HIPDNN_LOG_CALLBACK_SYNC)
                call(listener, severity, text);
            else
                enqueue(listener, severity, text);
        }
        next = listener->next;
        let_go(listener);
    }
    pthread_mutex_unlock(&lock);
}

void log_message(hipdnnSeverity_t severity, const char *format, ...)
{
    if ((unsigned)severity >= HIPDNN_SEV_OFF || severity < log_level())
        return;
    char text[2 * HIPDNN_ERROR_STRING_MAX_LENGTH];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    /* Names come from graphs, and must not forge log lines or drive the terminal. */
    for (char *letter = text; *letter; letter++)
        if ((unsigned char)*letter < ' ' || *letter == '\x7f')
            *letter = ' ';

    char stamp[32];
    time_t now = time(NULL);
    struct tm parts;
    strftime(stamp, sizeof stamp, "%FT%TZ", gmtime_r(&now, &parts));
    fprintf(output, "%s hipdnn %s: %s\n", stamp, level_names[severity], text);
    fflush(output);
    if (!inside)
        tell_listeners(severity, text);
}

void hipdnnLoggingCallback_ext(hipdnnSeverity_t severity, const char *msg)
{
    if (msg)
        log_message(severity, "%s", msg);
}

static void remove_listener(struct listener *listener)
{
    listener->level = HIPDNN_SEV_OFF;
    for (struct queued **link = &queue; *link;)
        if ((*link)->listener == listener)
            free(unlink_message(link));
        else
            link = &(*link)->next;
    listener->users++;
    pthread_cond_broadcast(&changed);
    /* A callback that removes itself cannot wait for its own return. */
    while (listener->users > 1 + (inside == listener))
        pthread_cond_wait(&changed, &lock);
    let_go(listener);
}

hipdnnStatus_t hipdnnSetUserLogCallback_ext(hipdnnUserLogCallback_t callback,
                                            hipdnnSeverity_t minLevel, hipdnnLogCallbackMode_t mode,
                                            hipdnnUserLogCallbackHandle_t userHandle)
{
    if (!callback || !userHandle)
        return fail(HIPDNN_STATUS_BAD_PARAM, "a log callback and its userHandle must not be null");
    if ((unsigned)mode > HIPDNN_LOG_CALLBACK_ASYNC || (unsigned)minLevel > HIPDNN_SEV_OFF)
        return fail(HIPDNN_STATUS_BAD_PARAM, "unknown log callback mode %d or level %d", mode,
                    minLevel);
    pthread_once(&configured, configure);
    pthread_mutex_lock(&lock);
    struct listener *found = listeners;
    while (found && (found->callback != callback || found->user != userHandle ||
                     found->level == HIPDNN_SEV_OFF))
        found = found->next;
    if (!found && minLevel != HIPDNN_SEV_OFF && (found = allocate(1, sizeof *found))) {
        *found = (struct listener){.next = listeners, .callback = callback, .user = userHandle};
        listeners = found;
    }
    bool done = found != NULL;
    if (found && minLevel == HIPDNN_SEV_OFF) {
        remove_listener(found);
    } else if (found) {
        found->level = minLevel;
        found->mode = mode;
    }
    pthread_mutex_unlock(&lock);
    if (!done && minLevel == HIPDNN_SEV_OFF)
        return fail(HIPDNN_STATUS_BAD_PARAM, "no such log callback is registered");
    return done ? HIPDNN_STATUS_SUCCESS : OUT_OF_MEMORY;
}

hipdnnStatus_t hipdnnBackendGetGlobalLogLevel_ext(hipdnnSeverity_t *level)
{
    if (!level)
        return fail(HIPDNN_STATUS_BAD_PARAM, "%s: level is null", __func__);
    *level = log_level();
    return HIPDNN_STATUS_SUCCESS;
}
