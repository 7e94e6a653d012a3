#include "bridge/locate.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bridge/bridge.h"
#include "player/runtime.h"

#define MARK "pyhipdnn-python\n"

/* The mark sets the answer apart from anything that start-up files print. */
static const char QUESTION[] =
    "import os, sys, sysconfig\n"
    "assert sys.version_info >= (3, 12), 'this Python is too old for pyhipdnn'\n"
    "folder, name = sysconfig.get_config_vars('LIBDIR', 'INSTSONAME')\n"
    "if name.endswith('.a'):\n"
    "    name = name[:-1] + 'so.1.0'\n"
    "paths = [os.path.join(root, name) for root in (folder, sys.base_prefix + '/lib')]\n"
    "library = next(filter(os.path.exists, paths), name)\n"
    "sys.stdout.flush()\n"
    "os.write(1, os.fsencode(f'pyhipdnn-python\\n{sys.executable}\\n{library}\\n'))\n";

/* An installed library is in PREFIX/lib/python3.X/site-packages/hipdnn_backend/lib. */
static void choose_executable(char *path, size_t size)
{
    const char *chosen = setting("HIPDNN_PYTHON");
    const char *folder = library_folder();
    const char *name = NULL;
    for (const char *at = folder; (at = strstr(at, "/python3")); at++)
        name = at + 1;
    if (chosen || !name) {
        snprintf(path, size, "%s", chosen ? chosen : "python3");
        return;
    }
    int length = (int)strcspn(name, "/");
    snprintf(path, size, "%.*s../bin/%.*s", (int)(name - folder), folder, length, name);
    char resolved[PATH_MAX];
    *strrchr(path, '/') = '\0';
    if (realpath(path, resolved) && snprintf(path, size, "%s/%.*s", resolved, length, name) > 0 &&
        access(path, X_OK) == 0) {
        return;
    }
    /* A user-site install has no interpreter of its own. */
    snprintf(path, size, "%.*s", length, name);
}

/* Runs QUESTION, keeping the start of its output and its error messages. Returns 0 or an errno. */
static int ask(const char *executable, char *output, size_t size)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    /* -P keeps the working directory off the module path. */
    char *arguments[] = {(char *)executable, "-P", "-c", (char *)QUESTION, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    pid_t child;
    int failure = posix_spawnp(&child, executable, &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    size_t used = 0;
    while (!failure && used + 1 < size) {
        ssize_t count = read(ends[0], output + used, size - used - 1);
        if (count == 0 || (count < 0 && errno != EINTR))
            break;
        used += count > 0 ? (size_t)count : 0;
    }
    output[used] = '\0';
    close(ends[0]);
    while (!failure && waitpid(child, NULL, 0) < 0 && errno == EINTR) {
    }
    return failure;
}

bool locate_python(python_location *found, char *error)
{
    _Static_assert(PATH_MAX == 4096, "the widths given to sscanf");
    char executable[2 * PATH_MAX];
    char output[4 * PATH_MAX];
    choose_executable(executable, sizeof executable);
    int failure = ask(executable, output, sizeof output);
    const char *answer = failure ? NULL : strstr(output, MARK);
    if (answer && sscanf(answer + strlen(MARK), "%4095[^\n]\n%4095[^\n]", found->executable,
                         found->library) == 2) {
        return true;
    }
    return player_fail(error,
                       "this needs Python, and '%.400s' does not run (HIPDNN_PYTHON names another "
                       "interpreter): %.1400s",
                       executable, failure ? strerror(failure) : output);
}

static bool declares_providers(const char *path)
{
    FILE *file = fopen(path, "re");
    char line[256];
    bool found = false;
    while (file && !found && fgets(line, sizeof line, file))
        found = strstr(line, "[hipdnn.providers]") != NULL;
    if (file)
        fclose(file);
    return found;
}

/* Whether a distribution installed beside this one has an entry point for us. */
static bool has_neighbouring_providers(void)
{
    char pattern[2 * PATH_MAX + 64];
    char *end = pattern;
    for (const char *at = library_folder(); *at; at++) {
        if (strchr("*?[\\", *at))
            *end++ = '\\';
        *end++ = *at;
    }
    strcpy(end, "/../../*-info/entry_points.txt");
    glob_t files = {0};
    bool found = false;
    if (glob(pattern, GLOB_NOSORT, NULL, &files) == 0)
        for (size_t i = 0; i < files.gl_pathc && !found; i++)
            found = declares_providers(files.gl_pathv[i]);
    globfree(&files);
    return found;
}

char *bridge_entry_points(char *error)
{
    byte_span lines = {0};
    if (bridge_has_interpreter() || has_neighbouring_providers())
        bridge_call("hipdnn_plugin_sdk.host:list_entry_points", NULL, 0, &lines, error);
    else if (!(lines.ptr = copy_text("")))
        player_fail(error, "out of memory");
    return (char *)lines.ptr;
}
