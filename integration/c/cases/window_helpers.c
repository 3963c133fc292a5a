/* Windows of every flavour behind one face. */
#include "windows.h"

struct window open_window(enum flavour flavour, size_t count, int unit) {
    struct window made = {.flavour = flavour, .unit = unit};
    MPI_Aint bytes = count * unit, address;
    if (flavour == ALLOCATED) {
        MPI_Win_allocate(bytes, unit, MPI_INFO_NULL, WORLD, &made.memory, &made.win);
        memset(made.memory, BLANK, bytes);
    } else if (flavour == CREATED) {
        MPI_Win_create(made.memory = blank(bytes), bytes, unit, MPI_INFO_NULL, WORLD, &made.win);
    } else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &made.win);
        MPI_Win_attach(made.win, made.memory = blank(bytes), bytes);
        MPI_Get_address(made.memory, &address);
        MPI_Allgather(&address, 1, MPI_AINT, made.addresses, 1, MPI_AINT, WORLD);
    }
    MPI_Barrier(WORLD);
    return made;
}

void close_window(struct window *window) {
    if (window->flavour == DYNAMIC) MPI_Barrier(WORLD), MPI_Win_detach(window->win, window->memory);
    MPI_Win_free(&window->win);
    CHECK(window->win == MPI_WIN_NULL);
    if (window->flavour != ALLOCATED) free(window->memory);
}

MPI_Aint item(const struct window *window, int target, size_t index) {
    return window->flavour == DYNAMIC ? window->addresses[target] + index * window->unit : index;
}

void flush_and_sync(MPI_Win win) {
    MPI_Win_flush_all(win);
    MPI_Win_sync(win);
    MPI_Barrier(WORLD);
    MPI_Win_sync(win);
}

MPI_Group group_of(int count, const int ranks[]) {
    MPI_Group world, made;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, count, ranks, &made);
    MPI_Group_free(&world);
    return made;
}
