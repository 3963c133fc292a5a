/* Usage: cases PREFIX...
 * Runs the cases whose names start so, and prints "ok", "FAIL" or "skip" for each.
 * Exits with 0 only if each prefix names a case and all that ran hold. */
#include "cases.h"

int rank, size, next, previous;

static struct test { const char *name; void (*run)(void); int ranks; } cases[256];
static int ncases, expecting, handled, latest;
static _Atomic int holds;

void add_case(const char *name, void (*run)(void), int ranks) {
    if (ncases == LENGTH(cases)) abort();
    cases[ncases++] = (struct test){name, run, ranks};
}

/* A case goes on after a failed check, so that the other ranks are not left waiting. */
void check(int condition, const char *text, const char *file, int line) {
    if (condition) return;
    if (holds) fprintf(stderr, "rank %d, %s:%d: not true: %s\n", rank, file, line, text);
    holds = 0;
}

static void on_error(MPI_Comm *comm, int *code, ...) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    (void)comm;
    handled++, latest = *code;
    if (expecting) return;
    MPI_Error_string(*code, text, &length);
    fprintf(stderr, "rank %d: %s\n", rank, text);
    MPI_Abort(WORLD, 2);
}

void expect_error(void) { expecting = 1, handled = 0; }

/* The class of the one error that the handler has seen since. */
int raised(void) {
    int class = MPI_SUCCESS;
    expecting = 0;
    if (handled == 1) MPI_Error_class(latest, &class);
    return class;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct test *)a)->name, ((const struct test *)b)->name);
}

static int run(const struct test *test) {
    int mine, everywhere = 1, runs = size >= test->ranks;
    if (runs) {
        holds = 1;
        test->run();
        mine = holds;
        MPI_Allreduce(&mine, &everywhere, 1, MPI_INT, MPI_MIN, WORLD);
        everywhere = mine && everywhere == 1;
    }
    if (rank == 0) printf("%s %s\n", !runs ? "skip" : everywhere ? "ok" : "FAIL", test->name), fflush(stdout);
    return everywhere;
}

int main(int argc, char **argv) {
    int provided, good = argc > 1;
    MPI_Errhandler handler;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    if (size > MAX_RANKS) fprintf(stderr, "at most %d ranks\n", MAX_RANKS), MPI_Abort(WORLD, 2);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Comm_create_errhandler(on_error, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Errhandler_free(&handler);
    qsort(cases, ncases, sizeof *cases, by_name);
    for (char **prefix = argv + 1; *prefix; prefix++) {
        int named = 0;
        for (struct test *test = cases; test < cases + ncases; test++)
            if (!strncmp(test->name, *prefix, strlen(*prefix))) named = 1, good &= run(test);
        if (!named) fprintf(stderr, "no case's name starts with %s\n", *prefix), good = 0;
    }
    MPI_Barrier(WORLD);
    MPI_Finalize();
    return !good;
}
