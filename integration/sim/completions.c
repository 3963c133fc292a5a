/* Completion queues and their channels. */
#include "library.h"

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
    uint32_t fifo;
    int fd = open_fifo(&fifo);
    if (fd < 0) return NULL;
    struct channel *channel = malloc(sizeof *channel);
    *channel = (struct channel){{context, fd}, fifo, 0};
    return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *ibv) {
    struct channel *channel = (struct channel *)ibv;
    if (channel->users) return EBUSY;
    close_fifo(channel->fifo, ibv->fd);
    free(channel);
    return 0;
}

/* The queue has exactly the depth asked for, so that a miscount overruns it. */
struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *cq_context,
                             struct ibv_comp_channel *channel, int vector) {
    if (depth < 1 || (uint32_t)depth > settings.max_cqe || vector || (channel && channel->context != context))
        return refuse(EINVAL);
    struct queue *queue = at(allocate(sizeof *queue + depth * sizeof *queue->entries));
    struct cq *cq = malloc(sizeof *cq);
    *cq = (struct cq){{context, channel, cq_context, 0, depth}, queue, 0, 0};
    init_lock(&queue->lock);
    queue->owner = &cq->ibv;
    queue->depth = depth;
    queue->event_fifo = ((struct context *)context)->fifo;
    if (channel) {
        queue->channel_fifo = ((struct channel *)channel)->fifo;
        ((struct channel *)channel)->users++;
    }
    return &cq->ibv;
}

int ibv_destroy_cq(struct ibv_cq *ibv) {
    struct cq *cq = (struct cq *)ibv;
    if (cq->users) return EBUSY;
    lock(&process_lock);
    cq->queue->owner = NULL;
    unlock(&process_lock);
    await_acknowledgements(&cq->unacknowledged);
    if (ibv->channel) ((struct channel *)ibv->channel)->users--;
    free(cq);
    return 0;
}

/* The completions of a destroyed queue pair stay in the queue, as on soft-RoCE. */
int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *out) {
    struct queue *queue = ((struct cq *)cq)->queue;
    int found = 0;
    if (queue->taken == queue->added) return 0;
    lock(&process_lock);
    for (; found < most && queue->taken < queue->added; queue->taken++) {
        struct entry *entry = &queue->entries[queue->taken % queue->depth];
        struct qp *qp = (struct qp *)fabric->pairs[entry->wc.qp_num].owner;
        if (qp && entry->covers) qp->polled = entry->covers;
        out[found++] = entry->wc;
    }
    unlock(&process_lock);
    return found;
}

/* Completions that are in the queue already raise no event. */
int req_notify_cq(struct ibv_cq *cq, int solicited_only) {
    struct queue *queue = ((struct cq *)cq)->queue;
    if (queue->armed != ARMED) queue->armed = solicited_only ? ARMED_FOR_SOLICITED : ARMED;
    return 0;
}

const char *ibv_wc_status_str(int status) {
    switch (status) {
    case IBV_WC_SUCCESS: return "success";
    case IBV_WC_LOC_LEN_ERR: return "local length error";
    case IBV_WC_LOC_PROT_ERR: return "local protection error";
    case IBV_WC_WR_FLUSH_ERR: return "Work Request Flushed Error";
    case IBV_WC_REM_INV_REQ_ERR: return "remote invalid request error";
    case IBV_WC_REM_ACCESS_ERR: return "remote access error";
    case IBV_WC_RETRY_EXC_ERR: return "transport retry counter exceeded";
    case IBV_WC_RNR_RETRY_EXC_ERR: return "RNR retry counter exceeded";
    default: return "unknown";
    }
}
