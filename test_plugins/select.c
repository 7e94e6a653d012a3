/* Compiled once for each plugin, with FIXTURE naming its row. */
#include "fixture.h"

extern const struct fixture FIXTURE;

const struct fixture *const fixture = &FIXTURE;
