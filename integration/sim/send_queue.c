/* The send queue and its retries. The poster executes a request at once. If that gets no answer, a
 * thread repeats it by the queue pair's timers, whatever the poster does meanwhile. */
#include <signal.h>
#include <time.h>

#include "library.h"

enum { RNR_RETRY_FOR_EVER = 7, TICK_US = 500 };

bool timer_runs;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000UL + time.tv_nsec;
}

/* In nanoseconds. The code 0 means for ever. */
static uint64_t ack_timeout(int code) { return code ? 4096UL << code : 1UL << 62; }

/* In nanoseconds. The codes stand for 10 us times 1, 2, 3, 4, 6, 8, 12 and so on; 0 is the longest. */
static uint64_t rnr_delay(int code) {
    if (code == 0) code = 32;
    return code == 1 ? 10000 : 5000UL * (2 + code % 2) << code / 2;
}

size_t request_bytes(const struct qp *qp) { return (sizeof(struct request) + qp->cap.max_inline_data + 7) & ~7UL; }

static struct request *request_at(struct qp *qp, uint64_t number) {
    return (struct request *)(qp->requests + number % qp->cap.max_send_wr * request_bytes(qp));
}

/* As on an adapter, a completion with an error has no valid opcode. */
static void complete(struct qp *qp, const struct ibv_send_wr *wr, int status) {
    static const int opcodes[] = {
        [IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE, [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
        [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ, [IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
        [IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD};
    qp->completed++;
    qp->retry_at = qp->timeouts = qp->rnr_naks = 0;
    if (!status && !(wr->send_flags & IBV_SEND_SIGNALED) && !qp->signals_all) return;
    struct ibv_wc wc = {wr->wr_id, status, status ? 0 : opcodes[wr->opcode], .qp_num = qp->ibv.qp_num};
    add_completion(((struct cq *)qp->ibv.send_cq)->queue, (struct entry){wc, qp->completed}, false);
}

/* Returns a completion status, or a negative outcome with `retry_at` set. */
static int attempt(struct qp *qp, struct request *request) {
    if (qp->pair->state == IBV_QPS_ERR) return IBV_WC_WR_FLUSH_ERR;
    if (qp->retry_at && now() < qp->retry_at) return NO_ANSWER;
    if (qp->timeouts > qp->retry_cnt) return IBV_WC_RETRY_EXC_ERR;
    int outcome = execute(qp, request);
    if (outcome == NO_ANSWER) {
        qp->timeouts++;
        qp->retry_at = now() + ack_timeout(qp->timeout);
    } else if (outcome == RECEIVER_NOT_READY) {
        if (qp->rnr_retry != RNR_RETRY_FOR_EVER && qp->rnr_naks++ == qp->rnr_retry) return IBV_WC_RNR_RETRY_EXC_ERR;
        qp->timeouts = 0;
        qp->retry_at = now() + rnr_delay(fabric->pairs[qp->pair->peer].rnr_timer);
    }
    return outcome;
}

/* Ends when no request is waiting, so an idle process has no such thread. */
static void *run_timer(void *unused) {
    for (bool waiting = true; waiting;) {
        usleep(TICK_US);
        lock(&process_lock);
        waiting = false;
        for (struct qp *qp = all_qps; qp; qp = qp->next) {
            advance(qp);
            waiting |= qp->completed < qp->posted;
        }
        timer_runs = waiting;
        unlock(&process_lock);
    }
    return unused;
}

/* The thread takes none of the program's signals. */
static void start_timer(void) {
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, run_timer, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) die("cannot start the timer", strerror(error));
    pthread_detach(thread);
    timer_runs = true;
}

/* Completes requests in order, up to one that must wait. The caller holds `process_lock`. */
void advance(struct qp *qp) {
    while (qp->completed < qp->posted) {
        struct request *request = request_at(qp, qp->completed);
        int status = attempt(qp, request);
        if (status < 0) {
            if (!timer_runs) start_timer();
            return;
        }
        complete(qp, &request->wr, status);
        if (status && qp->pair->state != IBV_QPS_ERR) {
            lock(&qp->pair->lock);
            fail_pair(qp->pair);
            unlock(&qp->pair->lock);
        }
    }
}

static bool is_allowed(const struct qp *qp, const struct ibv_send_wr *wr) {
    uint32_t sges = wr->num_sge;
    if (qp->pair->state < IBV_QPS_RTS || sges > qp->cap.max_send_sge) return false;
    if (is_write(wr)) return true;
    if (wr->send_flags & IBV_SEND_INLINE || !qp->initiator_reads) return false;
    if (wr->opcode == IBV_WR_RDMA_READ) return sges <= settings.max_sge_rd;
    return is_atomic(wr) && settings.atomics && sges == 1 && wr->sg_list->length == 8;
}

/* Returns an errno. */
static int enqueue(struct qp *qp, const struct ibv_send_wr *wr) {
    if (!is_allowed(qp, wr)) return EINVAL;
    if (qp->posted - qp->polled == qp->cap.max_send_wr) return ENOMEM;
    struct request *request = request_at(qp, qp->posted);
    request->wr = *wr;
    request->executed = false;
    uint32_t inlined = 0;
    for (int i = 0; i < wr->num_sge; i++) {
        struct ibv_sge *sge = &request->sges[i];
        *sge = wr->sg_list[i];
        if (!(wr->send_flags & IBV_SEND_INLINE)) continue;
        if (sge->length > qp->cap.max_inline_data - inlined) return ENOMEM;
        sge->addr = (uintptr_t)memcpy(request->inline_data + inlined, (void *)sge->addr, sge->length);
        inlined += sge->length;
    }
    qp->posted++;
    fabric->devices[qp->pair->device].requests++;
    return 0;
}

int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad) {
    int error = 0;
    lock(&process_lock);
    while (wr && !(error = enqueue((struct qp *)ibv, wr))) wr = wr->next;
    if (error) *bad = wr;
    advance((struct qp *)ibv);
    unlock(&process_lock);
    return error;
}
