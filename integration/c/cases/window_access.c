/* Puts, gets and atomic operations. */
#include "windows.h"

CASE(put_get_fence, "rma/put-get-fence", 1) {
    enum { N = 1000 };
    IN_EVERY_FLAVOUR {
        struct window window = open_window(flavour, 3 * N, sizeof(int));
        int *memory = window.memory, out[N], got[N] = {0};
        for (int i = 0; i < N; i++) out[i] = rank * N + i, memory[2 * N + i] = -out[i];
        MPI_Win_fence(MPI_MODE_NOPRECEDE, window.win);
        MPI_Put(out, N, MPI_INT, next, item(&window, next, N), N, MPI_INT, window.win);
        MPI_Win_fence(0, window.win);
        CHECK(is_blank(memory, sizeof out));
        for (int i = 0; i < N; i++) CHECK(memory[N + i] == previous * N + i);
        MPI_Get_c(got, N, MPI_INT, previous, item(&window, previous, 2 * N), N, MPI_INT, window.win);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window.win);
        for (int i = 0; i < N; i++) CHECK(got[i] == -(previous * N + i) && memory[2 * N + i] == -out[i]);
        close_window(&window);
    }
}

/* Fetch-and-add from all ranks at once, the target among them, hands out each ticket once. */
CASE(tickets, "rma/tickets", 1) {
    enum { EACH = 100 };
    IN_EVERY_FLAVOUR {
        struct window window = open_window(flavour, 1, sizeof(long));
        long one = 1, mine[EACH], all[MAX_RANKS * EACH], total = -1;
        char taken[MAX_RANKS * EACH] = {0};
        MPI_Win_lock_all(0, window.win);
        *(long *)window.memory = 0;
        flush_and_sync(window.win);
        for (int i = 0; i < EACH; i++) {
            MPI_Fetch_and_op(&one, mine + i, MPI_LONG, 0, item(&window, 0, 0), MPI_SUM, window.win);
            MPI_Win_flush(0, window.win);
        }
        MPI_Barrier(WORLD);
        MPI_Fetch_and_op(NULL, &total, MPI_LONG, 0, item(&window, 0, 0), MPI_NO_OP, window.win);
        MPI_Win_unlock_all(window.win);
        CHECK(total == size * EACH);
        MPI_Allgather(mine, EACH, MPI_LONG, all, EACH, MPI_LONG, WORLD);
        for (int i = 0; i < size * EACH; i++) CHECK(all[i] >= 0 && all[i] < size * EACH && !taken[all[i]]++);
        close_window(&window);
    }
}

CASE(one_winner, "rma/compare-and-swap-has-one-winner", 1) {
    IN_EVERY_FLAVOUR {
        struct window window = open_window(flavour, 2, sizeof(short));
        short *memory = window.memory, mine = rank, nobody = -1, before = -2, after = -2;
        int winners;
        MPI_Win_lock_all(0, window.win);
        memory[1] = nobody;
        flush_and_sync(window.win);
        MPI_Compare_and_swap(&mine, &nobody, &before, MPI_SHORT, 0, item(&window, 0, 1), window.win);
        flush_and_sync(window.win);
        MPI_Get(&after, 1, MPI_SHORT, 0, item(&window, 0, 1), 1, MPI_SHORT, window.win);
        MPI_Win_unlock_all(window.win);
        CHECK(is_blank(memory, sizeof *memory) && (before == nobody ? after == mine : after == before));
        winners = before == nobody;
        MPI_Allreduce(MPI_IN_PLACE, &winners, 1, MPI_INT, MPI_SUM, WORLD);
        CHECK(winners == 1);
        close_window(&window);
    }
}

/* Every second item goes to every third, in types that are freed while they are in use. */
CASE(both_layouts, "rma/layouts-on-both-sides", 1) {
    enum { N = 500 };
    IN_EVERY_FLAVOUR {
        struct window window = open_window(flavour, 3 * N, sizeof(int));
        int *memory = window.memory, out[2 * N], *got = blank(sizeof out), *before = blank(sizeof out);
        MPI_Datatype seconds = vector(N, 1, 2, MPI_INT), thirds = vector(N, 1, 3, MPI_INT);
        MPI_Aint at = item(&window, next, 1);
        for (int i = 0; i < 2 * N; i++) out[i] = rank * N + i;
        MPI_Win_fence(0, window.win);
        MPI_Put(out, 1, seconds, next, at, 1, thirds, window.win);
        MPI_Win_fence(0, window.win);
        MPI_Accumulate(out + 1, 1, seconds, next, at, 1, thirds, MPI_SUM, window.win);
        MPI_Get_accumulate(out, N, MPI_INT, before, 1, seconds, next, at, 1, thirds, MPI_SUM, window.win);
        MPI_Win_fence(0, window.win);
        MPI_Get(got, 1, seconds, next, at, 1, thirds, window.win);
        MPI_Type_free(&seconds), MPI_Type_free(&thirds);
        MPI_Win_fence(0, window.win);
        for (int i = 0; i < N; i++) {
            CHECK(before[2 * i] == 2 * rank * N + 4 * i + 1 && is_blank(before + 2 * i + 1, sizeof(int)));
            CHECK(got[2 * i] == 3 * rank * N + 5 * i + 1 && is_blank(got + 2 * i + 1, sizeof(int)));
            CHECK(memory[3 * i + 1] == 3 * previous * N + 5 * i + 1);
            CHECK(is_blank(memory + 3 * i, sizeof(int)) && is_blank(memory + 3 * i + 2, sizeof(int)));
        }
        free(got), free(before), close_window(&window);
    }
}

/* Pairs have padding, and no processor swaps a long double at once. */
CASE(wide_elements, "rma/accumulate-wide-elements", 1) {
    IN_EVERY_FLAVOUR {
        struct window window = open_window(flavour, 3, 16);
        long double *sum = window.memory, half = 0.5L;
        double_int *best = (double_int *)(sum + 1), offers[2] = {{rank, rank}, {-rank, rank}};
        *sum = 0, best[0] = best[1] = (double_int){-100, -1};
        MPI_Win_fence(0, window.win);
        MPI_Accumulate(&half, 1, MPI_LONG_DOUBLE, 0, item(&window, 0, 0), 1, MPI_LONG_DOUBLE, MPI_SUM, window.win);
        MPI_Accumulate(offers, 2, MPI_DOUBLE_INT, 0, item(&window, 0, 1), 2, MPI_DOUBLE_INT, MPI_MAXLOC, window.win);
        MPI_Win_fence(0, window.win);
        if (rank == 0) CHECK(*sum == size * half && best[0].value == size - 1 && best[0].index == size - 1);
        if (rank == 0) CHECK(best[1].value == 0 && best[1].index == 0);
        close_window(&window);
    }
}

CASE(with_requests, "rma/requests", 1) {
    enum { N = 20000 };
    IN_EVERY_FLAVOUR {
        struct window window = open_window(flavour, N, sizeof(int));
        int *out = blank(N * sizeof(int)), *before = blank(N * sizeof(int)), *got = blank(N * sizeof(int));
        MPI_Aint at = item(&window, next, 0);
        MPI_Request requests[2];
        for (int i = 0; i < N; i++) out[i] = i;
        MPI_Win_lock_all(0, window.win);
        MPI_Rput(out, N, MPI_INT, next, at, N, MPI_INT, window.win, requests);
        MPI_Wait(requests, MPI_STATUS_IGNORE);
        for (int i = 0; i < N; i++) out[i] = rank;
        MPI_Win_flush(next, window.win);
        MPI_Raccumulate(out, N, MPI_INT, next, at, N, MPI_INT, MPI_SUM, window.win, requests);
        MPI_Rget_accumulate(out, N, MPI_INT, before, N, MPI_INT, next, at, N, MPI_INT, MPI_REPLACE, window.win, requests + 1);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
        for (int i = 0; i < N; i++) CHECK(before[i] == i + rank);
        MPI_Win_flush(next, window.win);
        MPI_Rget(got, N, MPI_INT, next, at, N, MPI_INT, window.win, requests);
        for (int done = 0; !done;) MPI_Test(requests, &done, MPI_STATUS_IGNORE);
        for (int i = 0; i < N; i++) CHECK(got[i] == rank);
        MPI_Win_unlock_all(window.win);
        free(out), free(before), free(got), close_window(&window);
    }
}

CASE(null_target, "rma/null-rank-and-empty-transfers", 1) {
    struct window window = open_window(ALLOCATED, 1, sizeof(int));
    int one = 1, got = -1;
    MPI_Request request;
    MPI_Win_lock_all(0, window.win);
    MPI_Put(&one, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, window.win);
    MPI_Put(NULL, 0, MPI_INT, next, 0, 0, MPI_INT, window.win);
    MPI_Get(&got, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, window.win);
    MPI_Accumulate(&one, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, MPI_SUM, window.win);
    MPI_Get_accumulate(NULL, 0, MPI_INT, &got, 0, MPI_INT, next, 0, 0, MPI_INT, MPI_SUM, window.win);
    MPI_Fetch_and_op(&one, &got, MPI_INT, MPI_PROC_NULL, 0, MPI_SUM, window.win);
    MPI_Compare_and_swap(&one, &one, &got, MPI_INT, MPI_PROC_NULL, 0, window.win);
    MPI_Rget(&got, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, window.win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    flush_and_sync(window.win);
    CHECK(got == -1 && is_blank(window.memory, sizeof(int)));
    MPI_Win_unlock_all(window.win);
    close_window(&window);
}

/* A displacement counts in the target's unit, and a rank may expose nothing. */
CASE(uneven_parts, "rma/uneven-sizes-and-units", 2) {
    char memory[3 * MAX_RANKS] = {0}, mark = 'x';
    MPI_Win win;
    MPI_Win_create_c(rank ? memory : NULL, 3 * rank, rank ? rank : 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    for (int target = 1; target < size && rank == 0; target++) MPI_Put(&mark, 1, MPI_CHAR, target, 2, 1, MPI_CHAR, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    for (int i = 0; i < LENGTH(memory); i++) CHECK(memory[i] == (rank && i == 2 * rank ? mark : 0));
}
