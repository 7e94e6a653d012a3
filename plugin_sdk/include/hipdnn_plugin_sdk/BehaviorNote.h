/* What an engine can say about itself in its EngineDetails. */
#pragma once

#include <HipdnnBackendBehaviorNote.h>
