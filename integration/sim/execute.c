/* Executes one request, playing both the requester's adapter and the responder's. */
#include "library.h"

/* The local side of a request. */
struct local { struct iovec spans[MAX_SGE]; int count; size_t bytes; };

/* Returns a completion status. */
static int check_local(const struct qp *qp, const struct request *request, struct local *local) {
    const struct ibv_send_wr *wr = &request->wr;
    uint32_t access = is_write(wr) ? 0 : IBV_ACCESS_LOCAL_WRITE;
    local->count = wr->num_sge, local->bytes = 0;
    for (int i = 0; i < wr->num_sge; i++) {
        const struct ibv_sge *sge = &request->sges[i];
        local->spans[i] = (struct iovec){(void *)sge->addr, sge->length};
        local->bytes += sge->length;
        if (wr->send_flags & IBV_SEND_INLINE) continue;
        /* Some adapters read a length of 0 as 2 GiB. */
        if (!sge->length) return IBV_WC_LOC_LEN_ERR;
        if (!translate(sge->lkey, qp->pair->domain, access, sge->addr, &local->spans[i])) return IBV_WC_LOC_PROT_ERR;
    }
    return local->bytes > settings.max_message ? IBV_WC_LOC_LEN_ERR : IBV_WC_SUCCESS;
}

/* A read and then a write: like an adapter's, this is not atomic against a processor. */
static int update(const struct ibv_send_wr *wr, struct pair *peer, struct local *local, struct iovec word) {
    pthread_mutex_t *atomics = &fabric->devices[peer->device].atomics;
    bool adds = wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    uint64_t old = 0, operand = wr->wr.atomic.compare_add;
    lock(atomics);
    int outcome = copy(peer->pid, false, &(struct iovec){&old, 8}, 1, word);
    uint64_t new = adds ? old + operand : wr->wr.atomic.swap;
    if (!outcome && (adds || old == operand)) outcome = copy(peer->pid, true, &(struct iovec){&new, 8}, 1, word);
    unlock(atomics);
    if (!outcome) memcpy(local->spans->iov_base, &old, 8);
    return outcome;
}

static int access_memory(const struct ibv_send_wr *wr, struct pair *peer, struct local *local) {
    uint32_t access = is_write(wr) ? IBV_ACCESS_REMOTE_WRITE : is_atomic(wr) ? IBV_ACCESS_REMOTE_ATOMIC : IBV_ACCESS_REMOTE_READ;
    uint32_t key = is_atomic(wr) ? wr->wr.atomic.rkey : wr->wr.rdma.rkey;
    uint64_t address = wr->wr.rdma.remote_addr;
    struct iovec remote = {NULL, local->bytes};
    if ((!is_write(wr) && !peer->responder_reads) || (is_atomic(wr) && address % 8)) return IBV_WC_REM_INV_REQ_ERR;
    if (!(peer->access & access)) return IBV_WC_REM_ACCESS_ERR;
    peer->key_in_use = key;
    /* A request for no bytes needs no key. */
    if (local->bytes && !translate(key, peer->domain, access, address, &remote)) return IBV_WC_REM_ACCESS_ERR;
    return is_atomic(wr) ? update(wr, peer, local, remote) : copy(peer->pid, is_write(wr), local->spans, local->count, remote);
}

/* The caller holds the peer's lock. */
static int respond(const struct ibv_send_wr *wr, struct pair *peer, struct local *local) {
    bool has_immediate = wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    if (has_immediate && peer->receives_taken == peer->receives_posted)
        return copy(peer->pid, true, NULL, 0, (struct iovec){0}) ?: RECEIVER_NOT_READY;
    int outcome = access_memory(wr, peer, local);
    peer->key_in_use = 0;
    /* The peer is dead, and another process may soon have its id. */
    if (outcome == NO_ANSWER) peer->state = IBV_QPS_RESET;
    if (outcome > 0) {
        fail_pair(peer);
        int type = outcome == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR;
        send_event(peer->event_fifo, type, number_of(peer));
    } else if (!outcome && has_immediate) {
        struct ibv_wc wc = {.opcode = IBV_WC_RECV_RDMA_WITH_IMM, .byte_len = local->bytes, .imm_data = wr->imm_data,
                            .wc_flags = IBV_WC_WITH_IMM};
        complete_receive(peer, wc, wr->send_flags & IBV_SEND_SOLICITED);
    }
    return outcome;
}

static void count(const struct pair *pair, const struct ibv_send_wr *wr, size_t bytes) {
    struct device *device = &fabric->devices[pair->device];
    device->bytes += bytes;
    device->reads += wr->opcode == IBV_WR_RDMA_READ;
    device->atomic_requests += is_atomic(wr);
    device->immediates += wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

/* Takes the pair's port down if that was to happen within these bytes. */
static void spend(const struct pair *pair, long bytes) {
    atomic_long *left = &port_at(pair->device, pair->port)->bytes_left;
    if (*left > 0 && atomic_fetch_sub(left, bytes) <= bytes) set_port_down(pair->device, pair->port, true);
}

static bool is_listening(const struct qp *qp, const struct pair *peer) {
    int state = peer->state;
    return (state == IBV_QPS_RTR || state == IBV_QPS_RTS) && peer->receive_psn == qp->send_psn && reaches(qp->pair, peer);
}

/* Returns a completion status, NO_ANSWER or RECEIVER_NOT_READY. */
int execute(struct qp *qp, struct request *request) {
    struct local local;
    struct pair *peer = &fabric->pairs[qp->pair->peer % PAIRS];
    int outcome = check_local(qp, request, &local);
    if (outcome) return outcome;
    /* Checked twice, since a pair that was never created has no lock. */
    if (!is_listening(qp, peer)) return NO_ANSWER;
    if (!request->executed) {
        lock(&peer->lock);
        outcome = is_listening(qp, peer) ? respond(&request->wr, peer, &local) : NO_ANSWER;
        unlock(&peer->lock);
        if (outcome) return outcome;
        request->executed = true;
        count(qp->pair, &request->wr, local.bytes);
        spend(qp->pair, local.bytes);
        if (peer->device != qp->pair->device || peer->port != qp->pair->port) spend(peer, local.bytes);
    }
    return reaches(peer, qp->pair) ? IBV_WC_SUCCESS : NO_ANSWER;
}
