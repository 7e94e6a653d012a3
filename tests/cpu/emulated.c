/* Plays launches that lie in a file, with the player's own loader and threads, under an emulator.
 *
 * The file is 64-bit words: where the launches start; the data; then for each launch its image's
 * offset and size, its tasks, its number of arguments, and for each argument its offset and whether
 * to pass that place's address. A size of 0 ends the list. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "player/cpu_image.h"
#include "player/cpu_pool.h"

bool player_fail(char *error, const char *format, ...)
{
    (void)error;
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    return false;
}

int main(int count, char **arguments)
{
    int file = open(arguments[count - 1], O_RDWR);
    char *memory = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    int threads;
    if (memory == MAP_FAILED || !cpu_pool_size(&threads, NULL))
        return 1;
    for (int64_t *words = (int64_t *)(memory + *(int64_t *)memory); words[1];) {
        void *module;
        kernel entry = {.symbol = memory + words[0] + 8};
        void *parameters[1024];
        void *addresses[1024];
        for (int64_t i = 0; i < words[3]; i++) {
            addresses[i] = memory + words[4 + 2 * i];
            parameters[i] = words[5 + 2 * i] ? &addresses[i] : addresses[i];
        }
        if (!cpu_image_load(memory + words[0], words[1], &module, NULL) ||
            !cpu_image_find(NULL, module, &entry, NULL) ||
            !cpu_pool_run((cpu_kernel)entry.function, parameters, words[2], NULL)) {
            return 1;
        }
        words += 4 + 2 * words[3];
    }
    return 0;
}
