/* The optional entry point that names engines. */
#include "fixture.h"

hipdnnPluginStatus_t hipdnnEnginePluginGetEngineName(int64_t engine_id, const char **name)
{
    const struct fixture_engine *engine = find_engine(engine_id);
    *name = engine->name;
    return engine->name_fails ? fixture_fail("ignore this name") : HIPDNN_PLUGIN_STATUS_SUCCESS;
}
