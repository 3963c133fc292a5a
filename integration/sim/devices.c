/* Lists, opens and describes this host's devices. */
#include <endian.h>
#include <sys/prctl.h>

#include "library.h"

pthread_mutex_t process_lock = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_device devices[DEVICES];

static void before_fork(void) { lock(&process_lock); }
static void in_parent(void) { unlock(&process_lock); }

/* The queue pairs stay the parent's. */
static void in_child(void) {
    all_qps = NULL;
    timer_runs = false;
    unlock(&process_lock);
}

/* Every process of a host sets up the same devices in the same way. */
static void start(void) {
    read_settings();
    join_fabric();
    for (int i = 0; i < settings.devices; i++) {
        int device = settings.first_device + i;
        snprintf(devices[i].name, sizeof devices[i].name, "sim%d", i);
        fabric->devices[device].roce = settings.roce;
        for (int number = 1; number <= settings.ports[i]; number++) {
            struct port *port = port_at(device, number);
            port->network = settings.networks[i][number - 1];
            if (!port->pkeys[0]) set_pkeys(port, settings.pkeys);
        }
    }
    pthread_atfork(before_fork, in_parent, in_child);
    /* Peers copy to and from this process, which Yama otherwise allows only to its ancestors. */
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
}

/* Copies go by address, so a fork moves nothing away from them. */
int ibv_is_fork_initialized(void) { return IBV_FORK_UNNEEDED; }
int ibv_fork_init(void) { return 0; }

struct ibv_device **ibv_get_device_list(int *count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    struct ibv_device **list = calloc(settings.devices + 1, sizeof *list);
    for (int i = 0; i < settings.devices; i++) list[i] = &devices[i];
    if (count) *count = settings.devices;
    return list;
}

void ibv_free_device_list(struct ibv_device **list) { free(list); }

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    int index = settings.first_device + (device - devices);
    if (fabric->devices[index].failed) return refuse(EIO);
    uint32_t fifo;
    int fd = open_fifo(&fifo);
    if (fd < 0) return NULL;
    fabric->listeners[fifo] = 1 + index;
    struct context *context = malloc(sizeof *context);
    struct ibv_context_ops ops = {
        .poll_cq = poll_cq, .req_notify_cq = req_notify_cq, .post_send = post_send, .post_recv = post_recv};
    *context = (struct context){{device, ops, -1, fd}, index, fifo};
    return &context->ibv;
}

int ibv_close_device(struct ibv_context *ibv) {
    struct context *context = (struct context *)ibv;
    fabric->listeners[context->fifo] = 0;
    close_fifo(context->fifo, ibv->async_fd);
    free(context);
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr) {
    uint64_t guid = htobe64(2UL << 56 | device_of(context));
    *attr = (struct ibv_device_attr){
        .node_guid = guid, .sys_image_guid = guid, .max_mr_size = -1, .max_qp = PAIRS, .max_cq = PAIRS,
        .max_mr = REGIONS, .max_qp_wr = settings.max_qp_wr, .max_sge = settings.max_sge,
        .max_sge_rd = settings.max_sge_rd, .max_cqe = settings.max_cqe, .max_qp_rd_atom = settings.max_rd_atomic,
        .max_qp_init_rd_atom = settings.max_rd_atomic, .atomic_cap = settings.atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
        .max_pkeys = PKEYS, .phys_port_cnt = settings.ports[context->device - devices]};
    return 0;
}

static bool has_port(struct ibv_context *context, int port) {
    return port >= 1 && port <= settings.ports[context->device - devices];
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr) {
    enum { FOUR_LANES = 2, EDR = 32 };
    if (!has_port(context, port)) return EINVAL;
    int device = device_of(context);
    *attr = (struct ibv_port_attr){
        .state = port_is_active(device, port) ? IBV_PORT_ACTIVE : IBV_PORT_DOWN, .max_mtu = IBV_MTU_4096,
        .active_mtu = settings.roce ? IBV_MTU_1024 : IBV_MTU_4096, .gid_tbl_len = 1, .pkey_tbl_len = PKEYS,
        .max_msg_sz = settings.max_message, .lid = port_lid(device, port), .active_width = FOUR_LANES,
        .active_speed = EDR, .link_layer = settings.roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND};
    return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
                      uint32_t flags, size_t size) {
    if (!has_port(context, port) || index || flags || size < sizeof *entry) return EINVAL;
    *entry = (struct ibv_gid_entry){.gid = port_gid(device_of(context), port), .port_num = port,
                                    .gid_type = settings.roce ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB};
    return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, uint16_t *key) {
    if (!has_port(context, port) || index < 0 || index >= PKEYS) return errno = EINVAL, -1;
    *key = htobe16(port_at(device_of(context), port)->pkeys[index]);
    return 0;
}
