/* Usage: unloaded STORY. Loads the library, uses it, and unloads it. Then come a signal and a fork. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define LIBRARY "libmpi_abi.so.1"
#define CALL(function, ...) ((__typeof__(function) *)dlsym(library, #function))(__VA_ARGS__)

static void *library;
static volatile sig_atomic_t signals;
static sighandler_t previous = SIG_DFL;

static void count_and_pass_on(int number) {
    signals++;
    if (previous != SIG_DFL) previous(number);
}

/* In a thread that then ends, so that no thread-local destructor keeps the library loaded. */
static void *use(void *story) {
    CALL(MPI_Init, NULL, NULL);
    if (!strcmp(story, "handler-after")) previous = signal(SIGURG, count_and_pass_on);
    CALL(MPI_Barrier, MPI_COMM_WORLD);
    CALL(MPI_Finalize);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t user;
    assert(argc == 2 && !dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD));
    if (!strcmp(argv[1], "handler-before")) signal(SIGURG, count_and_pass_on);
    library = dlopen(LIBRARY, RTLD_NOW);
    assert(library && !pthread_create(&user, NULL, use, argv[1]) && !pthread_join(user, NULL));
    assert(!dlclose(library));

    raise(SIGURG);
    int status, has_handler = strcmp(argv[1], "no-handler") != 0;
    assert(signals == has_handler);
    assert(signal(SIGURG, SIG_DFL) == (has_handler ? count_and_pass_on : SIG_DFL));
    if (!fork()) _exit(0);
    assert(wait(&status) > 0 && status == 0);
    return 0;
}
