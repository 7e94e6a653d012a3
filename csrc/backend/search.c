/* From the paths that the user gave to the plugin files that they name. */
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "backend/plugin_set.h"

struct searcher {
    bool takes_python;
    text_list *files;
    rejection_list *rejections;
    bool is_relative; /* the path in hand, as the user gave it */
};

hipdnnStatus_t text_list_add(text_list *list, const char *text)
{
    size_t place = 0;
    while (place < list->count && strcmp(list->items[place], text) < 0)
        place++;
    if (place < list->count && strcmp(list->items[place], text) == 0)
        return HIPDNN_STATUS_SUCCESS;
    char *copy = copy_text(text);
    if (!copy || !LIST_PUSH(list, copy)) {
        free(copy);
        return OUT_OF_MEMORY;
    }
    memmove(&list->items[place + 1], &list->items[place], (list->count - 1 - place) * sizeof copy);
    list->items[place] = copy;
    return HIPDNN_STATUS_SUCCESS;
}

void text_list_free(text_list *list)
{
    for (size_t index = 0; index < list->count; index++)
        free(list->items[index]);
    free(list->items);
    *list = (text_list){0};
}

hipdnnStatus_t search_path_add(struct search_path *search, size_t count, const char *const *paths)
{
    for (size_t index = 0; index < count; index++)
        TRY(text_list_add(&search->paths, paths[index]));
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t reject(rejection_list *rejections, const char *path)
{
    struct rejection rejection = {.reason = copy_text(last_error())};
    rejection.path = copy_text(path);
    if (!rejection.path || !rejection.reason || !LIST_PUSH(rejections, rejection)) {
        free(rejection.path);
        free(rejection.reason);
        return OUT_OF_MEMORY;
    }
    set_last_error("skipping plugin %s: %s", path, rejection.reason);
    return HIPDNN_STATUS_SUCCESS;
}

void rejections_free(rejection_list *rejections)
{
    for (size_t index = 0; index < rejections->count; index++) {
        free(rejections->items[index].path);
        free(rejections->items[index].reason);
    }
    free(rejections->items);
}

bool has_suffix(const char *path, const char *suffix)
{
    const char *dot = strrchr(path, '.');
    return dot && strcmp(dot, suffix) == 0;
}

static bool is_plugin_name(const struct searcher *searcher, const char *name)
{
    return has_suffix(name, ".so") || (searcher->takes_python && has_suffix(name, ".py"));
}

static const char *origin_note(const struct searcher *searcher)
{
    return searcher->is_relative
               ? " (a relative path starts at the library's folder, not the working directory)"
               : "";
}

static hipdnnStatus_t reject_errno(const struct searcher *searcher, const char *path)
{
    set_last_error("%s%s", strerror(errno), origin_note(searcher));
    return reject(searcher->rejections, path);
}

static hipdnnStatus_t add_file(const struct searcher *searcher, const char *path)
{
    char canonical[PATH_MAX];
    struct stat status;
    if (!realpath(path, canonical) || stat(canonical, &status) != 0)
        return reject_errno(searcher, path);
    return S_ISREG(status.st_mode) ? text_list_add(searcher->files, canonical)
                                   : HIPDNN_STATUS_SUCCESS;
}

/* Takes the text over. */
static hipdnnStatus_t add_made_path(const struct searcher *searcher, char *path)
{
    hipdnnStatus_t status = path ? add_file(searcher, path) : OUT_OF_MEMORY;
    free(path);
    return status;
}

static hipdnnStatus_t add_folder(const struct searcher *searcher, const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        return reject_errno(searcher, path);
    hipdnnStatus_t status = HIPDNN_STATUS_SUCCESS;
    for (struct dirent *entry; !status && (entry = readdir(folder));) {
        /* Editors' lock files, and the helper modules of providers, are no plugins. */
        const char *name = entry->d_name;
        bool is_private = name[0] == '.' || (name[0] == '_' && has_suffix(name, ".py"));
        if (!is_private && is_plugin_name(searcher, name))
            status = add_made_path(searcher, format_text("%s/%s", path, name));
    }
    closedir(folder);
    return status;
}

/* "folder/name", where that is no folder, stands for "folder/libname.so". */
static hipdnnStatus_t add_bare_name(const struct searcher *searcher, const char *path,
                                    const char *name)
{
    struct stat status;
    char *library = format_text("%.*slib%s.so", (int)(name - path), path, name);
    if (!library || stat(library, &status) == 0 || errno != ENOENT)
        return add_made_path(searcher, library);
    free(library);
    set_last_error("it is no folder, and there is no lib%s.so in its place%s", name,
                   origin_note(searcher));
    return reject(searcher->rejections, path);
}

static hipdnnStatus_t add_resolved(const struct searcher *searcher, const char *path,
                                   bool may_be_absent)
{
    struct stat status;
    bool exists = stat(path, &status) == 0;
    const char *name = strrchr(path, '/') + 1;
    if (exists && S_ISDIR(status.st_mode))
        return add_folder(searcher, path);
    if (!exists && may_be_absent)
        return HIPDNN_STATUS_SUCCESS;
    if (is_plugin_name(searcher, name) || !*name)
        return add_file(searcher, path);
    if (!strchr(name, '.'))
        return add_bare_name(searcher, path, name);
    set_last_error("it is no folder, and a plugin's name must end in %s%s",
                   searcher->takes_python ? ".so or .py" : ".so", origin_note(searcher));
    return reject(searcher->rejections, path);
}

/* A relative path starts at the library, so the working directory never supplies code. */
static hipdnnStatus_t add_path(const struct searcher *searcher, const char *path,
                               bool may_be_absent)
{
    if (!*path) {
        set_last_error("the path is empty");
        return reject(searcher->rejections, path);
    }
    if (path[0] == '/')
        return add_resolved(searcher, path, may_be_absent);
    char *resolved = format_text("%s/%s", library_folder(), path);
    struct searcher relative = *searcher;
    relative.is_relative = true;
    hipdnnStatus_t status =
        resolved ? add_resolved(&relative, resolved, may_be_absent) : OUT_OF_MEMORY;
    free(resolved);
    return status;
}

static hipdnnStatus_t search_all(const struct searcher *searcher, const struct search_path *search,
                                 const char *variable, const char *default_folder)
{
    for (size_t index = 0; index < search->paths.count; index++)
        TRY(add_path(searcher, search->paths.items[index], false));
    if (search->is_absolute)
        return HIPDNN_STATUS_SUCCESS;
    const char *folder = setting(variable);
    return folder ? add_path(searcher, folder, false) : add_path(searcher, default_folder, true);
}

hipdnnStatus_t search_engines(const struct search_path *search, text_list *files,
                              rejection_list *rejections)
{
    struct searcher searcher = {true, files, rejections, false};
    return search_all(&searcher, search, "HIPDNN_PLUGIN_DIR", "hipdnn_plugins/engines");
}

hipdnnStatus_t search_heuristics(const struct search_path *search, text_list *files,
                                 rejection_list *rejections)
{
    struct searcher searcher = {false, files, rejections, false};
    return search_all(&searcher, search, "HIPDNN_HEURISTIC_PLUGIN_DIR",
                      "hipdnn_plugins/heuristics");
}
