#include "kernels/cpu/cgroups.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"

enum { NO_QUOTA = INT_MAX };

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* The first two numbers of a file. A missing one is 0, and so is "max" and all that follows it. */
static void read_numbers(const char *folder, const char *name, int64_t numbers[2]) {
    char line[64] = "", *end;
    FILE *file = open_in(folder, name);
    if (file && !fgets(line, sizeof line, file)) line[0] = 0;
    if (file) (void)fclose(file);
    numbers[0] = strtoll(line, &end, 10);
    numbers[1] = strtoll(end, NULL, 10);
}

static int64_t quota_of_group(const char *folder, bool is_version_2) {
    int64_t numbers[3]; /* the microseconds that it may use, in each period of so many */
    read_numbers(folder, is_version_2 ? "cpu.max" : "cpu.cfs_quota_us", numbers);
    if (numbers[0] > 0 && !is_version_2) read_numbers(folder, "cpu.cfs_period_us", numbers + 1);
    return numbers[0] > 0 && numbers[1] > 0 ? (numbers[0] - 1) / numbers[1] + 1 : NO_QUOTA;
}

/* Whether a list with commas has the word. */
static bool lists(const char *list, const char *word) {
    size_t length = strlen(word);
    for (const char *at = list; at; at = strchr(at, ',') ? strchr(at, ',') + 1 : NULL)
        if (strcspn(at, ",") == length && !strncmp(at, word, length)) return true;
    return false;
}

/* Lines are "ID:CONTROLLERS:GROUP", and version 2's has no controllers. */
static bool find_group(const char *process, bool is_version_2, char group[PATH_MAX]) {
    FILE *file = open_in(process, "cgroup");
    bool is_found = false;
    for (char line[PATH_MAX]; file && !is_found && fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        is_found = rest && lists(controllers, is_version_2 ? "" : "cpu");
        if (is_found) (void)snprintf(group, PATH_MAX, "%s", strsep(&rest, "\n"));
    }
    if (file) (void)fclose(file);
    return is_found;
}

/* The table of mounts writes a space as \040. */
static char *unescaped(char *path) {
    char *to = path;
    for (const char *from = path; *from; from++, to++) {
        bool is_escape = *from == '\\' && strspn(from + 1, "01234567") >= 3;
        *to = (char)(is_escape ? (from[1] - '0') * 64 + (from[2] - '0') * 8 + from[3] - '0' : *from);
        from += is_escape ? 3 : 0;
    }
    *to = 0;
    return path;
}

/* A mount shows the groups from `root` down. */
static int64_t quota_in_mount(const char *group, const char *root, const char *mount_point, bool is_version_2) {
    size_t hidden = strcmp(root, "/") ? strlen(root) : 0, top = strlen(mount_point);
    bool is_shown = !strncmp(group, root, hidden) && (group[hidden] == '/' || !group[hidden]) && !strstr(group, "/../");
    char folder[PATH_MAX];
    if (!is_shown || snprintf(folder, sizeof folder, "%s%s", mount_point, group + hidden) >= (int)sizeof folder)
        return NO_QUOTA;
    int64_t least = NO_QUOTA;
    for (char *end = strchr(folder, 0); end; end = strrchr(folder + top, '/')) {
        *end = 0;
        least = smaller(least, quota_of_group(folder, is_version_2));
    }
    return least;
}

/* The line is "ID PARENT DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS". */
static int64_t quota_of_mount(const char *process, char *line) {
    char *tail = strstr(line, " - cgroup"), group[PATH_MAX];
    if (!tail) return NO_QUOTA;
    tail += strlen(" - ");
    bool is_version_2 = !strcmp(strsep(&tail, " "), "cgroup2");
    strsep(&tail, " ");
    bool has_cpu = is_version_2 || lists(strsep(&tail, "\n"), "cpu");
    for (int field = 0; field < 3; field++) strsep(&line, " ");
    char *root = strsep(&line, " "), *mount_point = strsep(&line, " ");
    if (!has_cpu || !mount_point || !find_group(process, is_version_2, group)) return NO_QUOTA;
    return quota_in_mount(group, unescaped(root), unescaped(mount_point), is_version_2);
}

int cgroup_cpu_quota(const char *process) {
    FILE *mounts = open_in(process, "mountinfo");
    int64_t least = NO_QUOTA;
    for (char line[2 * PATH_MAX]; mounts && fgets(line, sizeof line, mounts);)
        least = smaller(least, quota_of_mount(process, line));
    if (mounts) (void)fclose(mounts);
    return least == NO_QUOTA ? 0 : (int)least;
}
