/* Ports: their addresses, partitions and events, and which of them reach each other. */
#include "fabric.h"

enum { FULL_MEMBER = 0x8000 };

struct port *port_at(int device, int port) { return &fabric->devices[device].ports[port - 1]; }

bool port_is_active(int device, int port) { return !port_at(device, port)->down && !fabric->devices[device].failed; }

/* Unique in the fabric, and below the multicast LIDs. */
static uint16_t port_id(int device, int port) {
    return port_at(device, port)->generation % 32 * HOSTS * DEVICES * PORTS + device * PORTS + port;
}

uint16_t port_lid(int device, int port) { return fabric->devices[device].roce ? 0 : port_id(device, port); }

/* InfiniBand networks all keep the default subnet prefix, as real ones mostly do. On RoCE, network
 * N is 10.N.0.0/16. */
union ibv_gid port_gid(int device, int port) {
    uint16_t id = port_id(device, port);
    if (!fabric->devices[device].roce) return (union ibv_gid){{0xfe, 0x80, [8] = 2, [14] = id >> 8, id & 0xff}};
    return (union ibv_gid){{[10] = 0xff, 0xff, 10, port_at(device, port)->network, id >> 8, id & 0xff}};
}

/* `list` is hexadecimal keys with commas between them. */
void set_pkeys(struct port *port, const char *list) {
    char *rest = (char *)list;
    for (int index = 0; index < PKEYS; index++) {
        port->pkeys[index] = strtoul(rest, &rest, 16);
        rest += *rest == ',';
    }
    if (*rest) die("not a partition table", list);
}

/* Tells every process that has the device open. */
void announce(int device, int type, int port) {
    for (uint32_t fifo = 1; fifo <= fabric->last_fifo; fifo++)
        if (fabric->listeners[fifo] == 1 + device) send_event(fifo, type, port);
}

void set_port_down(int device, int port, bool down) {
    if (atomic_exchange(&port_at(device, port)->down, down) != down)
        announce(device, down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE, port);
}

static bool share_partition(const struct pair *from, const struct pair *to) {
    uint16_t ours = port_at(from->device, from->port)->pkeys[from->pkey_index];
    uint16_t theirs = port_at(to->device, to->port)->pkeys[to->pkey_index];
    return ours & ~FULL_MEMBER && !((ours ^ theirs) & ~FULL_MEMBER) && (ours | theirs) & FULL_MEMBER;
}

/* Whether a packet that `from` sends now would arrive at `to`. */
bool reaches(const struct pair *from, const struct pair *to) {
    int network = port_at(from->device, from->port)->network;
    union ibv_gid gid = port_gid(to->device, to->port);
    return from->peer == number_of(to) && port_is_active(from->device, from->port) &&
           port_is_active(to->device, to->port) && network && network == port_at(to->device, to->port)->network &&
           from->path.dlid == port_lid(to->device, to->port) &&
           (!from->path.is_global || !memcmp(&from->path.grh.dgid, &gid, sizeof gid)) && share_partition(from, to);
}
