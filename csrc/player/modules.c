#include "player/modules.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* Past this many unused modules on a device, the older half is unloaded. */
#define UNUSED_LIMIT 256

struct module {
    module *next; /* most recently acquired first */
    const device *device;
    void *loaded;
    atomic_size_t users;
    size_t size;
    alignas(16) unsigned char image[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static module *modules;

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void after_fork(void)
{
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork, after_fork);
}

static bool is_unused(module *self, const device *on)
{
    return self->device == on && atomic_load(&self->users) == 0;
}

static void unload_oldest(const device *on)
{
    size_t unused = 0;
    for (module *entry = modules; entry; entry = entry->next)
        unused += is_unused(entry, on);
    if (unused <= UNUSED_LIMIT)
        return;
    module *doomed = NULL;
    unused = 0;
    for (module **link = &modules; *link;) {
        module *entry = *link;
        if (is_unused(entry, on) && ++unused > UNUSED_LIMIT / 2) {
            *link = entry->next;
            entry->next = doomed;
            doomed = entry;
        } else {
            link = &entry->next;
        }
    }
    /* Their last launches may still be running. If waiting fails, they are left loaded. */
    bool is_idle = on->runtime->synchronize() == 0;
    while (doomed) {
        module *entry = doomed;
        doomed = entry->next;
        if (is_idle) {
            on->runtime->unload_module(entry->loaded);
            free(entry);
        } else {
            entry->next = modules;
            modules = entry;
        }
    }
}

/* Takes the module with these bytes out of the list, or loads it. */
static module *detach_or_load(const device *on, const void *image, size_t size, char *error)
{
    for (module **link = &modules; *link; link = &(*link)->next) {
        module *entry = *link;
        if (entry->device == on && entry->size == size && !memcmp(entry->image, image, size)) {
            *link = entry->next;
            return entry;
        }
    }
    unload_oldest(on);
    module *entry = allocate(1, sizeof *entry + size + 1);
    if (!entry) {
        player_fail(error, "out of memory");
        return NULL;
    }
    entry->device = on;
    entry->size = size;
    memcpy(entry->image, image, size);
    if (!on->runtime->load_module(entry->image, size, &entry->loaded, error)) {
        free(entry);
        return NULL;
    }
    return entry;
}

module *module_acquire(const device *on, const void *image, size_t size, char *error)
{
    pthread_mutex_lock(&lock);
    module *entry = detach_or_load(on, image, size, error);
    if (entry) {
        atomic_fetch_add(&entry->users, 1);
        entry->next = modules;
        modules = entry;
    }
    pthread_mutex_unlock(&lock);
    return entry;
}

bool module_find_function(module *self, kernel *entry, char *error)
{
    return self->device->runtime->find_function(self->device, self->loaded, entry, error);
}

void module_release(module *self)
{
    if (self)
        atomic_fetch_sub(&self->users, 1);
}
