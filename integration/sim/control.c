/* Changes or reads a fabric, for ../src/sim.rs, which describes the commands.
 * Usage: sim-control HOST DEVICE PORT COMMAND [VALUE] */
#include "fabric.h"

static void fail_pairs(int device, int port, bool with_event) {
    for (uint32_t number = 1; number <= fabric->last_pair; number++) {
        struct pair *pair = &fabric->pairs[number];
        if (!pair->owner || pair->device != device || pair->port != port) continue;
        lock(&pair->lock);
        if (pair->owner && pair->state != IBV_QPS_ERR) {
            fail_pair(pair);
            if (with_event) send_event(pair->event_fifo, IBV_EVENT_QP_FATAL, number);
        }
        unlock(&pair->lock);
    }
}

int main(int count, char **words) {
    if (count < 5) die("usage", "sim-control HOST DEVICE PORT COMMAND [VALUE]");
    unsigned host = atoi(words[1]), local = atoi(words[2]), number = atoi(words[3]);
    if (host >= HOSTS || local >= DEVICES || number < 1 || number > PORTS) die("usage", "there is no such port");
    const char *command = words[4], *value = words[5] ?: "";
    join_fabric();
    int index = host * DEVICES + local;
    struct device *device = &fabric->devices[index];
    struct port *port = port_at(index, number);

    if (!strcmp(command, "down") || !strcmp(command, "up")) {
        set_port_down(index, number, *command == 'd');
    } else if (!strcmp(command, "down-after")) {
        port->bytes_left = atol(value);
    } else if (!strcmp(command, "readdress")) {
        port->generation++;
        if (!device->roce) announce(index, IBV_EVENT_LID_CHANGE, number);
        announce(index, IBV_EVENT_GID_CHANGE, number);
    } else if (!strcmp(command, "pkeys")) {
        set_pkeys(port, value);
        announce(index, IBV_EVENT_PKEY_CHANGE, number);
    } else if (!strcmp(command, "fail-pairs")) {
        fail_pairs(index, number, true);
    } else if (!strcmp(command, "fail-device")) {
        device->failed = true;
        announce(index, IBV_EVENT_DEVICE_FATAL, 0);
        for (int each = 1; each <= PORTS; each++) fail_pairs(index, each, false);
    } else if (!strcmp(command, "counts")) {
        printf("%lu %lu %lu %lu %lu %lu\n", device->requests, device->reads, device->atomic_requests,
               device->immediates, device->bytes, device->registrations);
    } else {
        die("no such command", command);
    }
    return 0;
}
