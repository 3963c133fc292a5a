/* A simulated libibverbs.so.1, with RC queue pairs that write, read and do atomics.
 * ../src/sim.rs lists its variables and says what it cannot show.
 *
 * This file has what one process keeps to itself. Each object starts with its public part. */
#pragma once
#include <sys/uio.h>

#include "fabric.h"

enum { MAX_SGE = 30 };

struct settings {
    /* The index in the fabric of this host's first device. */
    int first_device;
    int devices, ports[DEVICES], networks[DEVICES][PORTS];
    const char *pkeys;
    uint32_t max_qp_wr, max_sge, max_sge_rd, max_inline, max_cqe, max_rd_atomic, max_message;
    bool cuts_inline, atomics, relaxed_only, roce, limits_locked_memory;
};

struct context { struct ibv_context ibv; int device; uint32_t fifo; };

/* In these, `users` counts the objects that must be destroyed first. */
struct domain { struct ibv_pd ibv; uint32_t number; atomic_int users; };
struct channel { struct ibv_comp_channel ibv; uint32_t fifo; atomic_int users; };
struct cq { struct ibv_cq ibv; struct queue *queue; atomic_int users, unacknowledged; };

struct request {
    struct ibv_send_wr wr;
    struct ibv_sge sges[MAX_SGE];
    /* It took effect, but the acknowledgement was lost. */
    bool executed;
    char inline_data[];
};

struct qp {
    struct ibv_qp ibv;
    struct pair *pair;
    struct qp *next;
    struct ibv_qp_cap cap;
    bool signals_all;
    uint32_t send_psn;
    uint8_t timeout, retry_cnt, rnr_retry, initiator_reads;
    atomic_int unacknowledged;
    /* Counts of send requests. A slot is free only once a polled completion covers it. */
    uint64_t posted, completed, polled;
    char *requests;
    /* When to try the oldest request again, or 0; and how often that has failed. */
    uint64_t retry_at;
    int timeouts, rnr_naks;
};

/* The outcomes of `execute` that are no completion status. */
enum { NO_ANSWER = -1, RECEIVER_NOT_READY = -2 };

#pragma GCC visibility push(hidden)

/* settings.c */
extern struct settings settings;
void read_settings(void);

/* devices.c. The lock guards `all_qps`, every send queue and the consuming of completions. */
extern pthread_mutex_t process_lock;

/* events.c */
void await_acknowledgements(atomic_int *unacknowledged);

/* regions.c */
bool translate(uint32_t key, uint32_t domain, uint32_t access, uint64_t address, struct iovec *span);

/* completions.c */
int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *out);
int req_notify_cq(struct ibv_cq *cq, int solicited_only);

/* pairs.c */
extern struct qp *all_qps;
void await_peer(struct pair *pair);
int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* send_queue.c */
extern bool timer_runs;
size_t request_bytes(const struct qp *qp);
void advance(struct qp *qp);
int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);

/* execute.c */
int execute(struct qp *qp, struct request *request);

/* copy.c */
int copy(int pid, bool writes, const struct iovec *local, int count, struct iovec remote);

#pragma GCC visibility pop

static inline void *refuse(int cause) {
    errno = cause;
    return NULL;
}

static inline int device_of(struct ibv_context *context) { return ((struct context *)context)->device; }

static inline bool is_atomic(const struct ibv_send_wr *wr) {
    return wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static inline bool is_write(const struct ibv_send_wr *wr) {
    return wr->opcode == IBV_WR_RDMA_WRITE || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}
