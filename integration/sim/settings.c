/* Reads the SIM_ variables. */
#include "library.h"

/* With no profile, the limits are those of a large adapter. */
struct settings settings = {
    .max_qp_wr = 32768, .max_sge = MAX_SGE, .max_sge_rd = MAX_SGE, .max_inline = 828, .max_cqe = (1 << 22) - 1,
    .max_rd_atomic = 16, .max_message = 1 << 30, .atomics = true,
};

static int number(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

/* NAME_HOST, or else NAME. */
static const char *variable(const char *name, int host, const char *usual) {
    char own[64];
    snprintf(own, sizeof own, "%s_%d", name, host);
    return getenv(own) ?: getenv(name) ?: usual;
}

static void read_devices(const char *text) {
    for (char *rest = (char *)text; *rest; settings.devices++) {
        if (settings.devices == DEVICES) die("too many devices", text);
        int *ports = &settings.ports[settings.devices];
        do {
            if (*ports == PORTS || *rest < '0' || *rest > '9') die("not a list of devices", text);
            settings.networks[settings.devices][(*ports)++] = strtol(rest, &rest, 10);
        } while (*rest && *rest++ == ',');
    }
}

static void apply_profile(const char *name) {
    struct settings *s = &settings;
    if (!strcmp(name, "few-sges")) s->max_sge = 2, s->max_sge_rd = 1;
    else if (!strcmp(name, "no-inline")) s->max_inline = 0;
    else if (!strcmp(name, "little-inline")) s->max_inline = 32, s->cuts_inline = true;
    else if (!strcmp(name, "no-atomics")) s->atomics = false;
    else if (!strcmp(name, "short-queues")) s->max_qp_wr = 32, s->max_cqe = 127, s->max_rd_atomic = 1;
    else if (!strcmp(name, "short-messages")) s->max_message = 1 << 20;
    else if (!strcmp(name, "relaxed-only")) s->relaxed_only = true;
    else if (!strcmp(name, "roce")) s->roce = true;
    else die("no such profile", name);
}

void read_settings(void) {
    int ranks_per_host = number("SIM_RANKS_PER_HOST");
    int host = ranks_per_host ? number("PMI_RANK") / ranks_per_host : number("SIM_HOST");
    if (host < 0 || host >= HOSTS) die("the host's number", "it is out of range");
    settings.first_device = host * DEVICES;
    read_devices(variable("SIM_DEVICES", host, "1"));
    settings.pkeys = variable("SIM_PKEYS", host, "ffff");
    settings.limits_locked_memory = number("SIM_MEMLOCK");

    char *profiles = strdup(variable("SIM_PROFILE", host, "")), *rest = profiles;
    for (char *name; (name = strtok_r(rest, " ", &rest));) apply_profile(name);
    free(profiles);
}
