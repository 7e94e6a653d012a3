/* Engines, their knobs and configs, and the plans built from those. */
#pragma once

#include "backend/handle.h"
#include "backend/uid_map.h"

/* ---- offers.c: which engines apply to a graph */

/* The applicable engines in the default order. The caller frees the array. */
hipdnnStatus_t list_offers(struct graph *graph, bool stops_at_first, int64_t **ids, size_t *count);
/* BAD_PARAM, with the engine's reason, unless it applies. */
hipdnnStatus_t require_offer(struct graph *graph, const struct binding *binding);

/* ---- knob.c */

/* Makes a finalized knob info from a Knob record, or NULL for one with no default. */
hipdnnStatus_t knob_info_load(const struct value *record, struct object **info);
/* Makes a finalized knob choice from a KnobSetting buffer. */
hipdnnStatus_t knob_choice_load(const void *bytes, size_t size, struct object **choice);

struct knob_setting {
    struct value record[KNOB_SETTING_FIELD_COUNT];
    struct value member;
};

void knob_choice_describe(const struct object *choice, struct knob_setting *setting);

/* ---- engine.c */

struct engine {
    struct object base;
    struct binding binding;
    bool is_known_to_apply;
};

struct config {
    struct object base;
    struct buffer bytes;
};

/* Sets a finalized engine, which a heuristic has found to apply, on an unfinalized config. */
hipdnnStatus_t config_take_offer(struct object *config, struct graph *graph, int64_t id);
struct engine *config_engine(const struct config *config);
struct graph *engine_graph(const struct engine *engine);

/* Stores a plugin's workspace size, which must fit an int64_t. */
hipdnnStatus_t store_workspace_size(struct value *value, size_t size,
                                    const struct binding *binding);

/* ---- plan.c */

enum {
    PLAN_HANDLE,
    PLAN_CONFIG,
    PLAN_WORKSPACE_SIZE,
    PLAN_UIDS,
    PLAN_ALIGNMENTS,
    PLAN_ENGINE_ID,
    PLAN_TAKES_OVERRIDES,
    PLAN_VALUE_COUNT,
};

struct plan {
    struct object base;
    hipdnnHandle_t handle; /* the one that built it; set while there is a context */
    struct binding binding;
    plugin_context context;
    struct uid_map alignments;
    /* Addresses with none of these bits meet every alignment, with no look-up. */
    uintptr_t alignment_mask;
};

hipdnnStatus_t plan_save(const struct plan *plan, struct buffer *bytes);
hipdnnStatus_t plan_load(hipdnnHandle_t handle, const void *bytes, size_t size,
                         struct object **plan);
/* NULL for a plan that was read from bytes. */
struct graph *plan_graph(const struct plan *plan);
