/* A window case runs once on each flavour of window. */
#ifndef WINDOWS_H
#define WINDOWS_H

#include "cases.h"

enum flavour { ALLOCATED, CREATED, DYNAMIC, FLAVOURS };
#define IN_EVERY_FLAVOUR for (enum flavour flavour = ALLOCATED; flavour < FLAVOURS; flavour++)

struct window {
    MPI_Win win;
    enum flavour flavour;
    void *memory;
    int unit;
    MPI_Aint addresses[MAX_RANKS];
};

/* Each rank's part has `count` blank items of `unit` bytes. No epoch is open. */
struct window open_window(enum flavour flavour, size_t count, int unit);
void close_window(struct window *window);
/* The displacement of an item of a rank's part. */
MPI_Aint item(const struct window *window, int target, size_t index);
/* Inside an epoch of MPI_Win_lock_all, lets every rank see what all have done. */
void flush_and_sync(MPI_Win win);
MPI_Group group_of(int count, const int ranks[]);

#endif
