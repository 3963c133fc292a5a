/* Reads and acknowledges events. Those of an object that is destroyed are dropped, as the kernel
 * drops them. */
#include "library.h"

static bool is_about_pair(int type) { return type >= IBV_EVENT_QP_FATAL && type <= IBV_EVENT_QP_ACCESS_ERR; }

static struct ibv_cq *claim_cq(uint64_t offset) {
    lock(&process_lock);
    struct ibv_cq *cq = ((struct queue *)at(offset))->owner;
    if (cq) ((struct cq *)cq)->unacknowledged++;
    unlock(&process_lock);
    return cq;
}

static struct ibv_qp *claim_qp(uint64_t number) {
    lock(&process_lock);
    struct ibv_qp *qp = fabric->pairs[number].owner;
    if (qp) ((struct qp *)qp)->unacknowledged++;
    unlock(&process_lock);
    return qp;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context) {
    struct event event;
    do {
        if (read(channel->fd, &event, sizeof event) < 0) return -1;
    } while (!(*cq = claim_cq(event.subject)));
    *cq_context = (*cq)->cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) { ((struct cq *)cq)->unacknowledged -= count; }

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *out) {
    for (struct event event; read(context->async_fd, &event, sizeof event) > 0;) {
        out->event_type = event.type;
        if (event.type == IBV_EVENT_CQ_ERR) {
            if (!(out->element.cq = claim_cq(event.subject))) continue;
        } else if (is_about_pair(event.type)) {
            if (!(out->element.qp = claim_qp(event.subject))) continue;
        } else {
            out->element.port_num = event.subject;
        }
        return 0;
    }
    return -1;
}

void ibv_ack_async_event(struct ibv_async_event *event) {
    if (event->event_type == IBV_EVENT_CQ_ERR) ibv_ack_cq_events(event->element.cq, 1);
    if (is_about_pair(event->event_type)) ((struct qp *)event->element.qp)->unacknowledged--;
}

/* The real library would wait for ever. */
void await_acknowledgements(atomic_int *unacknowledged) {
    for (int waited_ms = 0; *unacknowledged; waited_ms++) {
        if (waited_ms == 10000) die("cannot destroy an object", "its events are not acknowledged");
        usleep(1000);
    }
}
