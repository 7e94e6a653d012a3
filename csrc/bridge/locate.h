/* Which Python a C program gets. */
#pragma once

#include <limits.h>
#include <stdbool.h>

typedef struct {
    char executable[PATH_MAX];
    char library[PATH_MAX];
} python_location;

/* HIPDNN_PYTHON, else the interpreter of the environment that this library is installed in, else
 * python3 on the PATH. It is run once, so a broken one fails there and not inside this process. */
bool locate_python(python_location *found, char *error);
