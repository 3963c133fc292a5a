/* What the processes of one fabric share: a sparse file that all of them map. It lies in the folder
 * SIM_FABRIC, beside a FIFO for each open device and each completion channel. */
#pragma once
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "verbs.h"

enum { HOSTS = 64, DEVICES = 8, PORTS = 2, PKEYS = 8 };
enum { FIFOS = 1 << 16, PAIRS = 1 << 16, REGIONS = 1 << 16 };

struct port {
    atomic_int network, down;
    /* How often its LID and GID have changed. */
    atomic_int generation;
    /* If positive, the bytes that it carries before it goes down. */
    atomic_long bytes_left;
    _Atomic uint16_t pkeys[PKEYS];
};

struct device {
    atomic_bool roce, failed;
    /* Atomics exclude each other within one device only, as IBV_ATOMIC_HCA says. */
    pthread_mutex_t atomics;
    struct port ports[PORTS];
    atomic_ulong requests, reads, atomic_requests, immediates, bytes, registrations;
};

/* Free if `key` is 0. */
struct region { _Atomic uint32_t key; uint32_t domain, access; uint64_t address, iova, length; };

/* `covers` counts the send requests whose slots are free once this entry is polled. */
struct entry { struct ibv_wc wc; uint64_t covers; };

enum { UNARMED, ARMED_FOR_SOLICITED, ARMED };

/* A completion queue. Producers lock it; its owner is the only consumer. */
struct queue {
    pthread_mutex_t lock;
    /* A pointer in the owner's process, or null once the queue is destroyed. */
    struct ibv_cq *_Atomic owner;
    uint32_t depth, event_fifo, channel_fifo;
    atomic_int armed, overrun;
    atomic_ulong added, taken;
    struct entry entries[];
};

/* A queue pair, as its peer sees it. Numbers are unique in the fabric, and never reused. */
struct pair {
    /* Guards the receives, and is held by the peer for as long as it executes a request here. */
    pthread_mutex_t lock;
    struct ibv_qp *_Atomic owner;
    atomic_int state;
    /* The region that the holder of `lock` is accessing. */
    _Atomic uint32_t key_in_use;
    int pid, device, port;
    uint32_t domain, event_fifo, access, pkey_index, peer, receive_psn, responder_reads, rnr_timer;
    struct ibv_ah_attr path;
    /* Offsets in the file: of the completion queue, and of the ids of the posted receives. */
    uint64_t receive_queue, receives;
    uint64_t receive_depth, receives_posted, receives_taken;
};

struct fabric {
    bool ready;
    atomic_ulong allocated;
    atomic_uint last_fifo, last_pair, last_key, last_domain;
    struct device devices[HOSTS * DEVICES];
    /* For each FIFO that takes a device's events, 1 + the device's index. */
    atomic_int listeners[FIFOS];
    struct pair pairs[PAIRS];
    struct region regions[REGIONS];
};

/* What goes through a FIFO. `subject` is a port's number, a pair's number or a queue's offset. */
struct event { uint64_t type, subject; };

#pragma GCC visibility push(hidden)

/* fabric.c */
extern struct fabric *fabric;
_Noreturn void die(const char *what, const char *detail);
void join_fabric(void);
uint64_t allocate(size_t bytes);
void init_lock(pthread_mutex_t *mutex);
void lock(pthread_mutex_t *mutex);
int open_fifo(uint32_t *number);
void close_fifo(uint32_t number, int fd);
void send_event(uint32_t fifo, int type, uint64_t subject);

/* ports.c. Ports count from 1. */
struct port *port_at(int device, int port);
bool port_is_active(int device, int port);
uint16_t port_lid(int device, int port);
union ibv_gid port_gid(int device, int port);
void set_pkeys(struct port *port, const char *list);
void announce(int device, int type, int port);
void set_port_down(int device, int port, bool down);
bool reaches(const struct pair *from, const struct pair *to);

/* delivery.c */
void add_completion(struct queue *queue, struct entry entry, bool solicited);
bool complete_receive(struct pair *pair, struct ibv_wc wc, bool solicited);
void fail_pair(struct pair *pair);

#pragma GCC visibility pop

static inline void *at(uint64_t offset) { return (char *)fabric + offset; }
static inline uint64_t offset_of(const void *object) { return (const char *)object - (char *)fabric; }
static inline uint32_t number_of(const struct pair *pair) { return pair - fabric->pairs; }
static inline void unlock(pthread_mutex_t *mutex) { pthread_mutex_unlock(mutex); }
