/* Repeats a whole life cycle against the installed library, and prints how far the heap grew. */
#include <malloc.h>

#include "scenario.h"

static size_t heap_after(long cycles)
{
    for (long cycle = 0; cycle < cycles; cycle++) {
        struct pool pool = {0};
        EXPECT(!build_and_execute(&pool));
        empty_pool(&pool);
    }
    return mallinfo2().uordblks;
}

int main(void)
{
    EXPECT(!use_fixtures((const char *const[]){"good", NULL}));
    size_t settled = heap_after(100);
    printf("%td\n", (ptrdiff_t)(heap_after(100000) - settled));
    return 0;
}
