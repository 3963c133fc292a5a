/* Checks that the simulated adapter refuses, loses and reports what it should. A lax one would let
 * every job pass. It needs SIM_DEVICES="1 1 2", and sim-control in PATH. */
#undef NDEBUG
#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "verbs.h"

struct ibv_device **ibv_get_device_list(int *);
struct ibv_context *ibv_open_device(struct ibv_device *);
int ibv_query_port(struct ibv_context *, uint8_t, struct ibv_port_attr *);
struct ibv_pd *ibv_alloc_pd(struct ibv_context *);
struct ibv_mr *ibv_reg_mr(struct ibv_pd *, void *, size_t, int);
struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *);
struct ibv_cq *ibv_create_cq(struct ibv_context *, int, void *, struct ibv_comp_channel *, int);
struct ibv_qp *ibv_create_qp(struct ibv_pd *, struct ibv_qp_init_attr *);
int ibv_modify_qp(struct ibv_qp *, struct ibv_qp_attr *, int);
int ibv_get_cq_event(struct ibv_comp_channel *, struct ibv_cq **, void **);
int ibv_get_async_event(struct ibv_context *, struct ibv_async_event *);

enum { DEPTH = 4, RETRIES = 6, SHORT_TIMEOUT = 8, LONG_TIMEOUT = 17, PATIENCE_MS = 30000 };
enum { RIGHTS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC };

/* Requests go from `a` to `b`. Each side has one registered word. */
static struct side { struct ibv_context *context; struct ibv_qp *qp; struct ibv_mr *mr; uint64_t word; } a, b;

static void control(int device, const char *command) {
    char line[64];
    snprintf(line, sizeof line, "sim-control 0 %d 1 %s", device, command);
    assert(!system(line));
}

static void open_side(struct side *side, int device, uint64_t word) {
    struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[device]);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, DEPTH, NULL, ibv_create_comp_channel(context), 0);
    struct ibv_qp_init_attr init = {NULL, cq, cq, NULL, {DEPTH, 2 * DEPTH, 1, 1, 0}, IBV_QPT_RC, 0};
    *side = (struct side){context, ibv_create_qp(pd, &init), ibv_reg_mr(pd, &side->word, 8, IBV_ACCESS_LOCAL_WRITE | RIGHTS), word};
}

static void make_ready(struct side *side, struct side *peer, int timeout) {
    struct ibv_port_attr port;
    ibv_query_port(peer->context, 1, &port);
    struct ibv_qp_attr attr = {
        .path_mtu = IBV_MTU_4096, .dest_qp_num = peer->qp->qp_num, .qp_access_flags = RIGHTS, .port_num = 1,
        .ah_attr = {.dlid = port.lid, .port_num = 1}, .max_rd_atomic = 1, .max_dest_rd_atomic = 1, .min_rnr_timer = 12,
        .timeout = timeout, .retry_cnt = RETRIES, .rnr_retry = 7};
    int masks[] = {
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC};
    while (attr.qp_state++ < IBV_QPS_RTS) assert(!ibv_modify_qp(side->qp, &attr, IBV_QP_STATE | masks[attr.qp_state - 1]));
}

static void connect_to(int device, int timeout) {
    open_side(&a, 0, 1), open_side(&b, device, 10);
    make_ready(&a, &b, timeout), make_ready(&b, &a, timeout);
}

/* An atomic adds 5. Returns an errno. */
static int post(int opcode, int offset) {
    struct ibv_sge sge = {(uintptr_t)&a.word, 8, a.mr->lkey};
    struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED,
                                   .wr.atomic = {(uintptr_t)&b.word + offset, 5, 0, b.mr->rkey}};
    if (opcode != IBV_WR_ATOMIC_FETCH_AND_ADD) wr.wr.rdma.rkey = b.mr->rkey;
    return a.context->ops.post_send(a.qp, &wr, &bad);
}

static void post_receive(void) {
    struct ibv_recv_wr *bad, wr = {0};
    assert(!b.context->ops.post_recv(b.qp, &wr, &bad));
}

static int is_readable(int fd, int wait_ms) { return poll(&(struct pollfd){fd, POLLIN, 0}, 1, wait_ms) == 1; }

/* The next completion's status. It sleeps on the channel, so only the adapter's timers can end the wait. */
static int status(struct side *side) {
    struct ibv_cq *cq = side->qp->send_cq;
    struct ibv_wc wc;
    void *unused;
    while (!side->context->ops.req_notify_cq(cq, 0) && !side->context->ops.poll_cq(cq, 1, &wc))
        assert(is_readable(cq->channel->fd, PATIENCE_MS) && !ibv_get_cq_event(cq->channel, &cq, &unused));
    return wc.status;
}

static int is_stalled(void) { return !a.context->ops.poll_cq(a.qp->send_cq, 1, &(struct ibv_wc){0}); }

static int event(struct side *side) {
    struct ibv_async_event event;
    assert(is_readable(side->context->async_fd, 0) && !ibv_get_async_event(side->context, &event));
    return event.event_type;
}

static void assert_unreachable(void) {
    struct timespec from, to;
    clock_gettime(CLOCK_MONOTONIC, &from);
    assert(!post(IBV_WR_RDMA_WRITE, 0) && !post(IBV_WR_RDMA_WRITE, 0));
    assert(status(&a) == IBV_WC_RETRY_EXC_ERR && status(&a) == IBV_WC_WR_FLUSH_ERR && b.word == 10);
    clock_gettime(CLOCK_MONOTONIC, &to);
    assert((to.tv_sec - from.tv_sec) * 1000000000 + to.tv_nsec - from.tv_nsec >= (RETRIES + 1) * (4096 << SHORT_TIMEOUT));
}

static void keys_and_bounds(void) {
    connect_to(1, LONG_TIMEOUT);
    assert(!post(IBV_WR_RDMA_WRITE, 1) && status(&a) == IBV_WC_REM_ACCESS_ERR && event(&b) == IBV_EVENT_QP_ACCESS_ERR);
    connect_to(1, LONG_TIMEOUT);
    b.mr = ibv_reg_mr(b.qp->pd, &b.word, 8, IBV_ACCESS_REMOTE_READ);
    assert(!post(IBV_WR_RDMA_READ, 0) && !status(&a) && a.word == 10);
    assert(!post(IBV_WR_RDMA_WRITE, 0) && status(&a) == IBV_WC_REM_ACCESS_ERR);
    connect_to(1, LONG_TIMEOUT);
    a.mr->lkey++;
    assert(!post(IBV_WR_RDMA_WRITE, 0) && status(&a) == IBV_WC_LOC_PROT_ERR && b.word == 10);
}

static void queues(void) {
    connect_to(1, LONG_TIMEOUT);
    assert(!post(IBV_WR_RDMA_WRITE_WITH_IMM, 0) && is_stalled() && b.word == 10);
    post_receive();
    assert(!status(&b) && !status(&a) && b.word == 1);
    for (int i = 0; i <= DEPTH; i++) post_receive();
    for (int i = 0; i < DEPTH; i++) assert(!post(IBV_WR_RDMA_WRITE_WITH_IMM, 0));
    assert(post(IBV_WR_RDMA_WRITE, 0) == ENOMEM && !status(&a) && !is_readable(b.context->async_fd, 0));
    assert(!post(IBV_WR_RDMA_WRITE_WITH_IMM, 0) && event(&b) == IBV_EVENT_CQ_ERR);
}

static void a_lost_acknowledgement_repeats_nothing(void) {
    connect_to(1, LONG_TIMEOUT);
    control(1, "down-after 8");
    assert(!post(IBV_WR_ATOMIC_FETCH_AND_ADD, 0) && is_stalled() && event(&b) == IBV_EVENT_PORT_ERR);
    control(1, "up");
    assert(event(&b) == IBV_EVENT_PORT_ACTIVE && !status(&a) && a.word == 10 && b.word == 15);
}

static void paths(void) {
    connect_to(2, SHORT_TIMEOUT);
    assert_unreachable();
    connect_to(1, SHORT_TIMEOUT);
    control(1, "readdress");
    assert(event(&b) == IBV_EVENT_LID_CHANGE && event(&b) == IBV_EVENT_GID_CHANGE);
    assert_unreachable();
    connect_to(1, SHORT_TIMEOUT);
    control(0, "pkeys 7fff");
    assert(event(&a) == IBV_EVENT_PKEY_CHANGE && !post(IBV_WR_RDMA_READ, 0) && !status(&a));
    control(1, "pkeys 7fff");
    assert_unreachable();
}

static void failures(void) {
    connect_to(1, SHORT_TIMEOUT);
    post_receive();
    control(1, "fail-pairs");
    assert(event(&b) == IBV_EVENT_QP_FATAL && status(&b) == IBV_WC_WR_FLUSH_ERR);
    control(0, "fail-device");
    assert(event(&a) == IBV_EVENT_DEVICE_FATAL && !post(IBV_WR_RDMA_WRITE, 0) && status(&a) == IBV_WC_WR_FLUSH_ERR);
}

int main(void) {
    keys_and_bounds();
    queues();
    a_lost_acknowledgement_repeats_nothing();
    paths();
    failures();
    return 0;
}
