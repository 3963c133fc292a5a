/* Copies between this process and another. */
#include <fcntl.h>
#include <signal.h>

#include "library.h"

/* For where a filter denies process_vm_writev, or an emulator lacks it. Returns as that call does. */
static ssize_t copy_through_proc(int pid, bool writes, const struct iovec *local, int count, struct iovec remote) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/mem", pid);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0) {
        /* The file of a zombie belongs to root, and only a zombie has no executable. */
        int cause = errno;
        snprintf(path, sizeof path, "/proc/%d/exe", pid);
        if (access(path, F_OK) && errno == ENOENT) return errno = ESRCH, -1;
        die("cannot reach a peer's memory", strerror(cause));
    }
    ssize_t copied = (writes ? pwritev : preadv)(fd, local, count, (off_t)remote.iov_base);
    close(fd);
    return copied ? copied : (errno = ESRCH, -1);
}

/* Returns a completion status, or NO_ANSWER if the process is gone. */
int copy(int pid, bool writes, const struct iovec *local, int count, struct iovec remote) {
    if (!remote.iov_len) return kill(pid, 0) ? NO_ANSWER : IBV_WC_SUCCESS;
    ssize_t copied = (writes ? process_vm_writev : process_vm_readv)(pid, local, count, &remote, 1, 0);
    if (copied < 0 && (errno == EPERM || errno == ENOSYS)) copied = copy_through_proc(pid, writes, local, count, remote);
    if (copied < 0 && errno == ESRCH) return NO_ANSWER;
    return copied == (ssize_t)remote.iov_len ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR;
}
