/* The fabric's file, its locks and its FIFOs. */
#include "fabric.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define FABRIC_BYTES (1UL << 30)

struct fabric *fabric;
static char folder[PATH_MAX / 2];

void die(const char *what, const char *detail) {
    fprintf(stderr, "simulated adapter: %s: %s\n", what, detail);
    abort();
}

void join_fabric(void) {
    char path[PATH_MAX];
    if (!getenv("SIM_FABRIC")) die("SIM_FABRIC", "it must name a folder");
    snprintf(folder, sizeof folder, "%s", getenv("SIM_FABRIC"));
    snprintf(path, sizeof path, "%s/sim-fabric", folder);
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || flock(file, LOCK_EX) || ftruncate(file, FABRIC_BYTES)) die(path, strerror(errno));
    fabric = mmap(NULL, FABRIC_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (fabric == MAP_FAILED) die(path, strerror(errno));
    /* Reading ahead would fill the page cache with the zeros of the file's holes. */
    madvise(fabric, FABRIC_BYTES, MADV_RANDOM);
    if (!fabric->ready) {
        for (int device = 0; device < HOSTS * DEVICES; device++) init_lock(&fabric->devices[device].atomics);
        fabric->ready = true;
    }
    /* The mapping keeps the file open, so closing would not unlock it. */
    flock(file, LOCK_UN);
    close(file);
}

/* The offset of zeroed bytes. They are never reused, so a stale offset is harmless. */
uint64_t allocate(size_t bytes) {
    bytes = (bytes + 63) & ~63UL;
    uint64_t offset = sizeof *fabric + atomic_fetch_add(&fabric->allocated, bytes);
    if (offset + bytes > FABRIC_BYTES) die("the fabric", "its file is full");
    return offset;
}

/* Robust, since tests kill ranks at any moment. */
void init_lock(pthread_mutex_t *mutex) {
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(mutex, &kind);
}

void lock(pthread_mutex_t *mutex) {
    if (pthread_mutex_lock(mutex) == EOWNERDEAD) pthread_mutex_consistent(mutex);
}

static const char *fifo_path(uint32_t number, char path[PATH_MAX]) {
    snprintf(path, PATH_MAX, "%s/sim-fifo-%u", folder, number);
    return path;
}

/* Makes a FIFO, and returns its descriptor or -1. Also open for writing, it never reads as ended. */
int open_fifo(uint32_t *number) {
    char path[PATH_MAX];
    *number = ++fabric->last_fifo;
    if (*number >= FIFOS) die("the fabric", "it has too many FIFOs");
    return mkfifo(fifo_path(*number, path), 0600) ? -1 : open(path, O_RDWR | O_CLOEXEC);
}

void close_fifo(uint32_t number, int fd) {
    char path[PATH_MAX];
    unlink(fifo_path(number, path));
    close(fd);
}

void send_event(uint32_t fifo, int type, uint64_t subject) {
    char path[PATH_MAX];
    struct event event = {type, subject};
    /* Also open for reading, it raises no SIGPIPE if its owner is dead. */
    int fd = open(fifo_path(fifo, path), O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT) return;
    if (fd < 0 || write(fd, &event, sizeof event) < 0) die("cannot deliver an event", strerror(errno));
    close(fd);
}
