/* Delivers completions to a queue of any process. */
#include "fabric.h"

static void notify(struct queue *queue, bool solicited) {
    int armed = queue->armed;
    if (armed == UNARMED || (armed == ARMED_FOR_SOLICITED && !solicited)) return;
    if (atomic_exchange(&queue->armed, UNARMED) && queue->channel_fifo)
        send_event(queue->channel_fifo, 0, offset_of(queue));
}

/* A queue that has overrun takes nothing more. */
void add_completion(struct queue *queue, struct entry entry, bool solicited) {
    lock(&queue->lock);
    bool fits = !queue->overrun && queue->added - queue->taken < queue->depth;
    if (fits) {
        queue->entries[queue->added % queue->depth] = entry;
        queue->added++;
    }
    unlock(&queue->lock);
    if (fits)
        notify(queue, solicited || entry.wc.status);
    else if (!atomic_exchange(&queue->overrun, true))
        send_event(queue->event_fifo, IBV_EVENT_CQ_ERR, offset_of(queue));
}

/* Completes the oldest receive, if there is one. The caller holds the pair's lock. */
bool complete_receive(struct pair *pair, struct ibv_wc wc, bool solicited) {
    if (pair->receives_taken == pair->receives_posted) return false;
    wc.wr_id = ((uint64_t *)at(pair->receives))[pair->receives_taken++ % pair->receive_depth];
    wc.qp_num = number_of(pair);
    add_completion(at(pair->receive_queue), (struct entry){.wc = wc}, solicited);
    return true;
}

/* Moves to the error state, and flushes the receives; the owner flushes the sends. The caller holds
 * the pair's lock. */
void fail_pair(struct pair *pair) {
    pair->state = IBV_QPS_ERR;
    while (complete_receive(pair, (struct ibv_wc){.status = IBV_WC_WR_FLUSH_ERR}, false)) continue;
}
