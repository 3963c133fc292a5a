/* Protection domains and memory regions. */
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "library.h"

/* MADV_POPULATE_READ and MADV_POPULATE_WRITE, which older headers lack. */
enum { POPULATE_READ = 22, POPULATE_WRITE };
/* The key of a slot that is being filled or emptied. No valid key is a multiple of REGIONS. */
enum { RESERVED = REGIONS };

static atomic_ulong locked_bytes;

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    struct domain *domain = malloc(sizeof *domain);
    *domain = (struct domain){{context}, ++fabric->last_domain, 0};
    return &domain->ibv;
}

int ibv_dealloc_pd(struct ibv_pd *pd) {
    if (((struct domain *)pd)->users) return EBUSY;
    free(pd);
    return 0;
}

static struct iovec whole_pages(void *address, size_t length) {
    uintptr_t mask = getpagesize() - 1, start = (uintptr_t)address & ~mask;
    return (struct iovec){(void *)start, (((uintptr_t)address + length + mask) & ~mask) - start};
}

/* Faults the pages in, as pinning does. Linux before 5.14 cannot, and then any pages pass. */
static bool populate(struct iovec pages, bool writes) {
    int advice = writes ? POPULATE_WRITE : POPULATE_READ;
    return !madvise(pages.iov_base, pages.iov_len, advice) || madvise(pages.iov_base, 0, advice);
}

static bool may_lock_any_amount(void) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2];
    return !syscall(SYS_capget, &header, sets) && sets[0].effective & 1 << CAP_IPC_LOCK;
}

/* Counts locked memory as the kernel does: overlapping regions count twice. Returns an errno. */
static int charge(size_t bytes) {
    struct rlimit limit;
    uint64_t total = locked_bytes += bytes;
    if (!settings.limits_locked_memory || may_lock_any_amount()) return 0;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) || total <= limit.rlim_cur) return 0;
    locked_bytes -= bytes;
    return limit.rlim_cur ? ENOMEM : EPERM;
}

/* Reserves a slot, and returns a new key for it. */
static uint32_t reserve_key(void) {
    for (int tries = 0; tries < REGIONS; tries++) {
        uint32_t key = ++fabric->last_key, free_slot = 0;
        if (key % REGIONS && atomic_compare_exchange_strong(&fabric->regions[key % REGIONS].key, &free_slot, RESERVED))
            return key;
    }
    die("the fabric", "it has too many regions");
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access) {
    struct domain *domain = (struct domain *)pd;
    struct device *device = &fabric->devices[device_of(pd->context)];
    struct iovec pages = whole_pages(address, length);
    bool writes = access & IBV_ACCESS_LOCAL_WRITE;
    if (device->failed) return refuse(EIO);
    if (!length || (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) && !writes)) return refuse(EINVAL);
    if (settings.relaxed_only && !(access & IBV_ACCESS_RELAXED_ORDERING)) return refuse(EINVAL);
    if (!populate(pages, writes)) return refuse(EFAULT);
    int error = charge(pages.iov_len);
    if (error) return refuse(error);

    uint32_t key = reserve_key();
    struct region *region = &fabric->regions[key % REGIONS];
    region->domain = domain->number, region->access = access;
    region->address = (uintptr_t)address, region->iova = iova, region->length = length;
    region->key = key;
    domain->users++;
    device->registrations++;
    struct ibv_mr *mr = malloc(sizeof *mr);
    *mr = (struct ibv_mr){pd->context, pd, address, length, key, key, key};
    return mr;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access) {
    return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

/* A peer sets `key_in_use` before it checks the key. So it either finds the key gone, or is waited for. */
int ibv_dereg_mr(struct ibv_mr *mr) {
    struct region *region = &fabric->regions[mr->lkey % REGIONS];
    lock(&process_lock);
    region->key = RESERVED;
    for (struct qp *qp = all_qps; qp; qp = qp->next)
        if (qp->pair->key_in_use == mr->rkey) await_peer(qp->pair);
    region->key = 0;
    unlock(&process_lock);
    locked_bytes -= whole_pages(mr->addr, mr->length).iov_len;
    ((struct domain *)mr->pd)->users--;
    free(mr);
    return 0;
}

/* Checks an access of `span->iov_len` bytes, and sets the base to their address in the region's process. */
bool translate(uint32_t key, uint32_t domain, uint32_t access, uint64_t address, struct iovec *span) {
    struct region *region = &fabric->regions[key % REGIONS];
    if (!(key % REGIONS) || region->key != key) return false;
    uint64_t offset = address - region->iova;
    span->iov_base = (void *)(region->address + offset);
    return region->domain == domain && (region->access & access) == access && offset <= region->length &&
           span->iov_len <= region->length - offset;
}
