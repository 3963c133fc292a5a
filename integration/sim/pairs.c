/* The life of a queue pair, and its receive queue. */
#include <time.h>

#include "library.h"

struct qp *all_qps;

static void add_users(struct ibv_qp *qp, int change) {
    ((struct domain *)qp->pd)->users += change;
    ((struct cq *)qp->send_cq)->users += change;
    ((struct cq *)qp->recv_cq)->users += change;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init) {
    struct ibv_qp_cap *cap = &init->cap;
    struct context *context = (struct context *)pd->context;
    if (fabric->devices[context->device].failed) return refuse(EIO);
    if (init->qp_type != IBV_QPT_RC || init->srq) return refuse(EOPNOTSUPP);
    if (settings.cuts_inline && cap->max_inline_data > settings.max_inline) cap->max_inline_data = settings.max_inline;
    if (cap->max_send_wr > settings.max_qp_wr || cap->max_recv_wr > settings.max_qp_wr ||
        cap->max_send_sge > settings.max_sge || cap->max_recv_sge > settings.max_sge ||
        cap->max_inline_data > settings.max_inline || init->send_cq->context != pd->context ||
        init->recv_cq->context != pd->context)
        return refuse(EINVAL);
    uint32_t number = ++fabric->last_pair;
    if (number >= PAIRS) die("the fabric", "it has too many queue pairs");

    struct pair *pair = &fabric->pairs[number];
    struct qp *qp = malloc(sizeof *qp);
    *qp = (struct qp){.ibv = {pd->context, init->qp_context, pd, init->send_cq, init->recv_cq, NULL, 0, number},
                      .pair = pair, .cap = *cap, .signals_all = init->sq_sig_all};
    qp->requests = malloc(cap->max_send_wr * request_bytes(qp));
    init_lock(&pair->lock);
    pair->pid = getpid(), pair->device = context->device, pair->event_fifo = context->fifo;
    pair->domain = ((struct domain *)pd)->number;
    pair->receive_queue = offset_of(((struct cq *)init->recv_cq)->queue);
    pair->receive_depth = cap->max_recv_wr;
    pair->receives = allocate(cap->max_recv_wr * sizeof(uint64_t));
    pair->owner = &qp->ibv;
    add_users(&qp->ibv, 1);
    lock(&process_lock);
    qp->next = all_qps, all_qps = qp;
    unlock(&process_lock);
    return &qp->ibv;
}

/* Waits for the request that the peer is executing. The wait is bounded, since tests stop ranks. */
void await_peer(struct pair *pair) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 5;
    int error = pthread_mutex_timedlock(&pair->lock, &deadline);
    if (error == EOWNERDEAD) pthread_mutex_consistent(&pair->lock);
    if (error != ETIMEDOUT) unlock(&pair->lock);
}

int ibv_destroy_qp(struct ibv_qp *ibv) {
    struct qp *qp = (struct qp *)ibv, **link = &all_qps;
    lock(&process_lock);
    qp->pair->owner = NULL;
    qp->pair->state = IBV_QPS_RESET;
    await_peer(qp->pair);
    while (*link != qp) link = &(*link)->next;
    *link = qp->next;
    unlock(&process_lock);
    await_acknowledgements(&qp->unacknowledged);
    add_users(ibv, -1);
    free(qp->requests);
    free(qp);
    return 0;
}

static bool to_init(struct qp *qp, const struct ibv_qp_attr *attr, int mask) {
    struct pair *pair = qp->pair;
    if (mask != (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) || attr->pkey_index >= PKEYS ||
        attr->port_num < 1 || attr->port_num > settings.ports[pair->device % DEVICES])
        return false;
    pair->port = attr->port_num, pair->pkey_index = attr->pkey_index, pair->access = attr->qp_access_flags;
    return true;
}

static bool to_rtr(struct qp *qp, const struct ibv_qp_attr *attr, int mask) {
    struct pair *pair = qp->pair;
    const struct ibv_ah_attr *path = &attr->ah_attr;
    if (mask != (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                 IBV_QP_MIN_RNR_TIMER) ||
        attr->path_mtu < IBV_MTU_256 || attr->path_mtu > (settings.roce ? IBV_MTU_1024 : IBV_MTU_4096) ||
        attr->max_dest_rd_atomic > settings.max_rd_atomic || attr->min_rnr_timer > 31 || path->port_num != pair->port ||
        (path->is_global ? path->grh.sgid_index : settings.roce))
        return false;
    pair->path = *path, pair->peer = attr->dest_qp_num, pair->receive_psn = attr->rq_psn;
    pair->responder_reads = attr->max_dest_rd_atomic, pair->rnr_timer = attr->min_rnr_timer;
    return true;
}

static bool to_rts(struct qp *qp, const struct ibv_qp_attr *attr, int mask) {
    if (mask != (IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC) ||
        attr->max_rd_atomic > settings.max_rd_atomic || attr->timeout > 31 || attr->retry_cnt > 7 || attr->rnr_retry > 7)
        return false;
    qp->send_psn = attr->sq_psn, qp->initiator_reads = attr->max_rd_atomic;
    qp->timeout = attr->timeout, qp->retry_cnt = attr->retry_cnt, qp->rnr_retry = attr->rnr_retry;
    return true;
}

/* A pair moves to the next state, with exactly the required attributes, or to the error state. */
static bool move(struct qp *qp, const struct ibv_qp_attr *attr, int mask) {
    int next = attr->qp_state;
    if (next == IBV_QPS_ERR) return fail_pair(qp->pair), true;
    if (next != qp->pair->state + 1 || next > IBV_QPS_RTS) return false;
    if (!(next == IBV_QPS_INIT ? to_init : next == IBV_QPS_RTR ? to_rtr : to_rts)(qp, attr, mask)) return false;
    qp->pair->state = next;
    return true;
}

int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask) {
    struct qp *qp = (struct qp *)ibv;
    lock(&process_lock);
    lock(&qp->pair->lock);
    bool moved = mask & IBV_QP_STATE && move(qp, attr, mask & ~IBV_QP_STATE);
    unlock(&qp->pair->lock);
    advance(qp);
    unlock(&process_lock);
    return moved ? 0 : EINVAL;
}

/* Only a write with immediate takes a receive, so a receive's SGEs are never used. */
int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
    struct pair *pair = ((struct qp *)ibv)->pair;
    if (pair->state == IBV_QPS_RESET) return *bad = wr, EINVAL;
    lock(&pair->lock);
    for (; wr && pair->receives_posted - pair->receives_taken < pair->receive_depth; wr = wr->next)
        ((uint64_t *)at(pair->receives))[pair->receives_posted++ % pair->receive_depth] = wr->wr_id;
    if (pair->state == IBV_QPS_ERR) fail_pair(pair);
    unlock(&pair->lock);
    return wr ? (*bad = wr, ENOMEM) : 0;
}
