/* The ways to synchronise a window. */
#include "windows.h"

CASE(post_start, "rma/post-start-complete-wait", 1) {
    MPI_Group origins = group_of(1, &previous), targets = group_of(1, &next);
    IN_EVERY_FLAVOUR {
        struct window window = open_window(flavour, 1, sizeof(int));
        for (int round = 0, done; round < 6; round++) {
            int out = 100 * round + rank;
            *(int *)window.memory = -1;
            MPI_Win_post(origins, 0, window.win);
            MPI_Win_start(targets, 0, window.win);
            MPI_Put(&out, 1, MPI_INT, next, item(&window, next, 0), 1, MPI_INT, window.win);
            MPI_Win_complete(window.win);
            if (round % 2) MPI_Win_wait(window.win);
            else do MPI_Win_test(window.win, &done); while (!done);
            CHECK(*(int *)window.memory == 100 * round + previous);
        }
        MPI_Win_post(MPI_GROUP_EMPTY, 0, window.win);
        MPI_Win_start(MPI_GROUP_EMPTY, 0, window.win);
        MPI_Win_complete(window.win);
        MPI_Win_wait(window.win);
        close_window(&window);
    }
    MPI_Group_free(&origins), MPI_Group_free(&targets);
}

/* Reading and writing back is not atomic, so only the lock keeps the count. */
CASE(exclusive_lock, "rma/exclusive-lock", 1) {
    enum { EACH = 20 };
    IN_EVERY_FLAVOUR {
        struct window window = open_window(flavour, 1, sizeof(int));
        MPI_Aint at = item(&window, 0, 0);
        int count;
        *(int *)window.memory = 0;
        MPI_Win_fence(0, window.win);
        for (int i = 0; i < EACH; i++) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.win);
            MPI_Get(&count, 1, MPI_INT, 0, at, 1, MPI_INT, window.win);
            MPI_Win_flush_local(0, window.win);
            count++;
            MPI_Put(&count, 1, MPI_INT, 0, at, 1, MPI_INT, window.win);
            MPI_Win_unlock(0, window.win);
        }
        MPI_Barrier(WORLD);
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window.win);
        MPI_Get(&count, 1, MPI_INT, 0, at, 1, MPI_INT, window.win);
        MPI_Win_flush_local_all(window.win);
        CHECK(count == size * EACH);
        MPI_Barrier(WORLD);
        MPI_Win_unlock(0, window.win);
        close_window(&window);
    }
}

CASE(many_locks, "rma/several-locks-at-once", 1) {
    struct window window = open_window(ALLOCATED, size, sizeof(int));
    for (int target = 0; target < size; target++) MPI_Win_lock(MPI_LOCK_SHARED, target, MPI_MODE_NOCHECK, window.win);
    for (int target = 0; target < size; target++) MPI_Put(&rank, 1, MPI_INT, target, rank, 1, MPI_INT, window.win);
    for (int target = 0; target < size; target++) MPI_Win_unlock(target, window.win);
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window.win);
    for (int origin = 0; origin < size; origin++) CHECK(((int *)window.memory)[origin] == origin);
    MPI_Win_unlock(rank, window.win);
    close_window(&window);
}

/* Rank r of a machine has r items, and they follow one another. */
CASE(shared_window, "rma/shared", 1) {
    MPI_Comm machine;
    MPI_Win win;
    MPI_Aint bytes, wide_unit;
    int me, count, unit, *mine, *first, *theirs;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &me), MPI_Comm_size(machine, &count);
    MPI_Win_allocate_shared(me * sizeof(int), sizeof(int), MPI_INFO_NULL, machine, &mine, &win);
    MPI_Comm_free(&machine);
    for (int i = 0; i < me; i++) mine[i] = 10 * me + i;
    MPI_Win_fence(0, win);
    MPI_Win_shared_query_c(win, MPI_PROC_NULL, &bytes, &wide_unit, &first);
    CHECK(bytes == (count > 1 ? (int)sizeof(int) : 0));
    for (int other = 1; other < count; first += other++) {
        MPI_Win_shared_query(win, other, &bytes, &unit, &theirs);
        CHECK(bytes == other * (int)sizeof(int) && unit == sizeof(int) && theirs == first);
        for (int i = 0; i < other; i++) CHECK(theirs[i] == 10 * other + i);
    }
    MPI_Win_fence(0, win);
    if (me == 0 && count > 1) MPI_Put(&count, 1, MPI_INT, 1, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    if (me == 1) CHECK(*mine == count);
    MPI_Win_free(&win);
}

CASE(empty_shared_part, "guard-rma/empty-part-of-a-noncontiguous-window", 1) {
    MPI_Info info;
    MPI_Win win;
    MPI_Aint bytes;
    void *base;
    int unit;
    MPI_Info_create(&info);
    MPI_Info_set(info, "alloc_shared_noncontig", "true");
    MPI_Win_allocate_shared(0, 1, info, MPI_COMM_SELF, &base, &win);
    base = &unit;
    MPI_Win_shared_query(win, 0, &bytes, &unit, &base);
    CHECK(bytes == 0 && base == NULL);
    MPI_Win_free(&win), MPI_Info_free(&info);
}

/* MPI_PROC_NULL stands for the first rank that has memory, also where that is out of reach. */
CASE(query_unshared, "rma/shared-query-of-other-flavours", 1) {
    for (enum flavour flavour = ALLOCATED; flavour < DYNAMIC; flavour++) {
        struct window window = open_window(flavour, 10 + rank, 1);
        MPI_Aint bytes;
        void *base;
        int unit;
        MPI_Win_shared_query(window.win, MPI_PROC_NULL, &bytes, &unit, &base);
        CHECK(bytes == 10 ? is_blank(base, bytes) : bytes == 0);
        close_window(&window);
    }
}

/* A window's ranks are those of its communicator, and a group's are the job's. */
CASE(reversed_ranks, "rma/ranks-of-a-split", 2) {
    MPI_Comm reversed;
    MPI_Win win;
    MPI_Group origins = group_of(1, &previous), targets = group_of(1, &next);
    int got = -1;
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    MPI_Win_create(&got, sizeof got, 1, MPI_INFO_NULL, reversed, &win);
    MPI_Win_post(origins, 0, win);
    MPI_Win_start(targets, 0, win);
    MPI_Put(&rank, 1, MPI_INT, size - 1 - next, 0, 1, MPI_INT, win);
    MPI_Win_complete(win);
    MPI_Win_wait(win);
    CHECK(got == previous);
    MPI_Win_free(&win), MPI_Comm_free(&reversed), MPI_Group_free(&origins), MPI_Group_free(&targets);
}

#ifdef MPIX_CMP_GE /* Other libraries lack these calls. */
/* The data is there once its signal is. Each rank hears from both neighbours in turn. */
CASE(signals, "rma/put-with-signal", 1) {
    enum { BYTES = 40000, DATA = 2 };
    IN_EVERY_FLAVOUR {
        struct window window = open_window(flavour, DATA + BYTES / 8, 8);
        unsigned char *out = blank(BYTES);
        uint64_t *words = window.memory, seen = 0;
        MPI_Win_lock_all(0, window.win);
        words[0] = words[1] = 0;
        flush_and_sync(window.win);
        for (uint64_t round = 1; round <= 4; round++) {
            fill(out, BYTES, 10 * round + rank);
            MPIX_Put_signal(out, BYTES, MPI_BYTE, next, item(&window, next, DATA), BYTES, MPI_BYTE,
                            item(&window, next, 0), 7 * round, MPI_REPLACE, window.win);
            MPIX_Win_wait_until(item(&window, rank, 0), MPIX_CMP_GT, 7 * round - 7, &seen, window.win);
            CHECK(seen == 7 * round && is_filled((unsigned char *)(words + DATA), BYTES, 10 * round + previous));
            MPIX_Put_signal(NULL, 0, MPI_BYTE, previous, 0, 0, MPI_BYTE, item(&window, previous, 1), 1, MPI_SUM, window.win);
            MPIX_Win_wait_until(item(&window, rank, 1), MPIX_CMP_EQ, round, &seen, window.win);
            MPI_Win_flush_local(next, window.win);
        }
        MPI_Win_unlock_all(window.win);
        free(out), close_window(&window);
    }
}
#endif
