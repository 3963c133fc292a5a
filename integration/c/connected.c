/* Usage: connected FOLDER server | worker | victim | guest | latecomer
 * Separately started jobs that meet at ports. The server has a port for each kind of client, whose name
 * it leaves in FOLDER, and serves them in the order above. */
#include <dirent.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(9)))
#define FAILS(class, call) CHECK(class_of(call) == (class))

enum { LONG = 100000, GUESTS = 2 };
static int rank, size, root;

static int class_of(int code) {
    MPI_Error_class(code, &code);
    return code;
}

static void post(const char *file, const char *text) {
    char draft[64];
    snprintf(draft, sizeof draft, "%d", getpid());
    FILE *out = fopen(draft, "w");
    CHECK(out && fprintf(out, " %s\r\n", text) > 0 && !fclose(out) && !rename(draft, file));
}

static char *await(const char *file) {
    static char text[MPI_MAX_PORT_NAME];
    FILE *in;
    while (!(in = fopen(file, "r"))) usleep(2000);
    text[fread(text, 1, sizeof text - 1, in)] = 0;
    fclose(in);
    return text;
}

static void open_port(const char *file, char *name) {
    if (rank == root) MPI_Open_port(MPI_INFO_NULL, name), post(file, name);
}

static MPI_Comm accept_at(const char *name) {
    MPI_Comm inter;
    MPI_Comm_accept(rank == root ? name : NULL, MPI_INFO_NULL, root, WORLD, &inter);
    return inter;
}

static MPI_Comm connect_to(const char *file) {
    MPI_Comm inter;
    MPI_Comm_connect(rank == root ? await(file) : NULL, MPI_INFO_NULL, root, WORLD, &inter);
    return inter;
}

static int sockets(void) {
    int count = 0;
    struct stat about;
    DIR *all = opendir("/proc/self/fd");
    for (struct dirent *file; (file = readdir(all));)
        count += !fstatat(dirfd(all), file->d_name, &about, 0) && S_ISSOCK(about.st_mode);
    closedir(all);
    return count;
}

static int sum_of(int value, MPI_Comm comm) {
    MPI_Allreduce((int[]){value}, &value, 1, MPI_INT, MPI_SUM, comm);
    return value;
}

/* Every rank sends every remote one a long message, which is received from any source. */
static void exchange(MPI_Comm inter, int remote) {
    static int out[LONG], in[LONG];
    MPI_Request sends[8];
    MPI_Status status;
    int seen = 0;
    for (int i = 0; i < LONG; i++) out[i] = i + rank;
    for (int to = 0; to < remote; to++) MPI_Isend(out, LONG, MPI_INT, to, 0, inter, sends + to);
    for (int from = 0; from < remote; from++) {
        MPI_Recv(in, LONG, MPI_INT, MPI_ANY_SOURCE, 0, inter, &status);
        for (int i = 0; i < LONG; i++) CHECK(in[i] == i + status.MPI_SOURCE);
        seen |= 1 << status.MPI_SOURCE;
    }
    for (int to = 0; to < remote; to++) MPI_Wait(sends + to, MPI_STATUS_IGNORE);
    CHECK(seen == (1 << remote) - 1);
}

static void use_window(MPI_Comm all, int own, int ranks) {
    long *part, value = own;
    MPI_Win window;
    MPI_Win_allocate(2 * sizeof *part, sizeof *part, MPI_INFO_NULL, all, &part, &window);
    part[0] = part[1] = 0;
    MPI_Win_fence(0, window);
    MPI_Put(&value, 1, MPI_LONG, (own + 1) % ranks, 0, 1, MPI_LONG, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(part[0] == (own + ranks - 1) % ranks);
    for (int target = 0; target < ranks; target++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window);
        MPI_Accumulate(&value, 1, MPI_LONG, target, 1, 1, MPI_LONG, MPI_SUM, window);
        MPI_Win_unlock(target, window);
    }
    MPI_Barrier(all);
    MPI_Win_lock(MPI_LOCK_SHARED, own, 0, window);
    CHECK(part[1] == ranks * (ranks - 1) / 2);
    MPI_Win_unlock(own, window);
    MPI_Win_free(&window);
}

/* `again` joins the same groups as `inter`. */
static void work(MPI_Comm inter, MPI_Comm again, int is_client) {
    MPI_Comm copy, all, half, halves, machine;
    int remote, own, ranks, result;
    MPI_Comm_remote_size(inter, &remote);
    MPI_Comm_compare(inter, again, &result);
    CHECK(result == MPI_CONGRUENT);
    /* Disconnecting completes a transfer whose requests were freed. */
    static int freed[10 * LONG];
    if (rank == 0) {
        MPI_Request request;
        freed[10 * LONG - 1] = is_client;
        if (is_client) MPI_Isend(freed, 10 * LONG, MPI_INT, 0, 0, again, &request);
        else MPI_Irecv(freed, 10 * LONG, MPI_INT, 0, 0, again, &request);
        MPI_Request_free(&request);
    }
    MPI_Comm_disconnect(&again);
    CHECK(rank != 0 || freed[10 * LONG - 1] == 1);
    MPI_Comm_dup(inter, &copy);
    MPI_Comm_disconnect(&inter);
    exchange(copy, remote);
    CHECK(sum_of(rank + 1, copy) == remote * (remote + 1) / 2);

    MPI_Intercomm_merge(copy, is_client, &all);
    MPI_Comm_free(&copy);
    MPI_Comm_rank(all, &own), MPI_Comm_size(all, &ranks);
    CHECK(ranks == size + remote && own == rank + is_client * remote);
    /* Enough calls for the ranks of a machine to open their shared segment. */
    for (int i = 0; i < 40; i++) CHECK(sum_of(own + i, all) == ranks * (ranks - 1) / 2 + ranks * i);
    use_window(all, own, ranks);
    MPI_Comm_split_type(all, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_size(machine, &result);
    CHECK(sum_of(is_client, machine) == is_client * result);

    MPI_Comm_split(all, own % 2, 0, &half);
    MPI_Intercomm_create(half, 0, all, 1 - own % 2, 5, &halves);
    CHECK(sum_of(1, halves) == (ranks + own % 2) / 2);
    MPI_Comm_free(&halves), MPI_Comm_free(&half);
    MPI_Comm_disconnect(&all);
    CHECK(sum_of(1, machine) == result);
}

static void refuse_bad_ports(void) {
    MPI_Comm none;
    MPI_Info hasty;
    MPI_Info_create(&hasty), MPI_Info_set(hasty, "timeout", "0.05");
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_PORT, MPI_Comm_connect("node0:7400", MPI_INFO_NULL, root, WORLD, &none));
    FAILS(MPI_ERR_PORT, MPI_Comm_connect(await("closed"), MPI_INFO_NULL, root, WORLD, &none));
    char *name = await("for-workers"), *secret = strchr(name, '@') - 1;
    FAILS(MPI_ERR_PORT, MPI_Comm_accept(name, MPI_INFO_NULL, root, WORLD, &none));
    *secret = *secret == '0' ? '1' : '0';
    FAILS(MPI_ERR_PORT, MPI_Comm_connect(name, MPI_INFO_NULL, root, WORLD, &none));
    /* The server has to pass over this client when it comes to that port. */
    FAILS(MPI_ERR_PORT, MPI_Comm_connect(await("for-guests"), hasty, root, WORLD, &none));
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void outlive(MPI_Comm inter) {
    MPI_Comm all;
    int value;
    MPI_Intercomm_merge(inter, 0, &all);
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(all, MPI_ERRORS_RETURN);
    MPI_Barrier(WORLD);
    if (rank == 0) post("merged", "");
    FAILS(MPI_ERR_PROC_ABORTED, MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, inter, MPI_STATUS_IGNORE));
    FAILS(MPI_ERR_PROC_ABORTED, MPI_Recv(&value, 1, MPI_INT, 0, 0, inter, MPI_STATUS_IGNORE));
    FAILS(MPI_ERR_PROC_ABORTED, MPI_Barrier(all));
    FAILS(MPI_ERR_PROC_ABORTED, MPI_Comm_disconnect(&inter));
    /* The job's own wildcards go on. */
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK((value + 1) % size == rank);
    CHECK(inter == MPI_COMM_NULL);
    MPI_Comm_free(&all);
}

/* Two ranks of one job meet at a port, and over a socket. */
static void meet_in_pairs(void) {
    char name[MPI_MAX_PORT_NAME];
    struct sockaddr_un address = {AF_UNIX, "socket"};
    int end = socket(AF_UNIX, SOCK_STREAM, 0), result;
    MPI_Comm inter, joined, all;
    if (rank == 0) {
        int listener = end;
        CHECK(!bind(listener, (void *)&address, sizeof address) && !listen(listener, 1));
        MPI_Open_port(MPI_INFO_NULL, name), post("for-rank-1", name);
        MPI_Comm_accept(name, MPI_INFO_NULL, 0, MPI_COMM_SELF, &inter);
        MPI_Close_port(name);
        end = accept(listener, NULL, NULL), close(listener);
    } else {
        MPI_Comm_connect(await("for-rank-1"), MPI_INFO_NULL, 0, MPI_COMM_SELF, &inter);
        CHECK(!connect(end, (void *)&address, sizeof address));
    }
    MPI_Comm_join(end, &joined), close(end);
    CHECK(sum_of(rank, inter) == 1 - rank && sum_of(rank, joined) == 1 - rank);
    MPI_Intercomm_merge(inter, 0, &all);
    MPI_Comm_compare(all, WORLD, &result);
    CHECK(result == MPI_CONGRUENT);
    MPI_Comm_free(&all), MPI_Comm_disconnect(&inter), MPI_Comm_disconnect(&joined);
}

static void serve(void) {
    char names[5][MPI_MAX_PORT_NAME];
    const char *files[] = {"for-workers", "for-victims", "for-guests", "for-latecomers"};
    MPI_Barrier(WORLD);
    MPI_Open_port(MPI_INFO_NULL, names[4]), MPI_Close_port(names[4]);
    int usual = sockets(), flag;
    if (rank == root) post("closed", names[4]);
    if (size == 2) meet_in_pairs();
    for (int i = 0; i < 4; i++) open_port(files[i], names[i]);

    MPI_Comm first = accept_at(names[0]);
    work(first, accept_at(names[0]), 0);
    await("worker-ended");
    outlive(accept_at(names[1]));
    for (int i = 0; i < GUESTS; i++) {
        MPI_Comm inter = accept_at(names[2]);
        int value;
        MPI_Bcast(&value, 1, MPI_INT, 0, inter);
        CHECK(sum_of(value, inter) == 0);
        MPI_Comm_disconnect(&inter);
    }
    for (int i = 0; i < 4 && rank == root; i++) MPI_Close_port(names[i]);
    await("latecomer-ended");
    /* Connections close in the background, and calls make the progress. */
    while (sockets() > usual) MPI_Iprobe(rank, 0, WORLD, &flag, MPI_STATUS_IGNORE), usleep(1000);
    MPI_Barrier(WORLD);
}

int main(int argc, char **argv) {
    CHECK(argc == 3 && !chdir(argv[1]));
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    root = size - 1;
    MPI_Comm inter;
    if (!strcmp(argv[2], "server")) {
        serve();
    } else if (!strcmp(argv[2], "worker")) {
        refuse_bad_ports();
        inter = connect_to("for-workers");
        work(inter, connect_to("for-workers"), 1);
        MPI_Barrier(WORLD);
        raise(SIGKILL);
    } else if (!strcmp(argv[2], "victim")) {
        MPI_Intercomm_merge(connect_to("for-victims"), 1, &inter);
        await("merged");
        raise(SIGKILL);
    } else if (!strcmp(argv[2], "guest")) {
        inter = connect_to("for-guests");
        MPI_Comm_remote_size(inter, &size);
        MPI_Bcast((int[]){7}, 1, MPI_INT, MPI_ROOT, inter);
        CHECK(sum_of(0, inter) == 7 * size);
        MPI_Comm_disconnect(&inter);
    } else {
        MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
        FAILS(MPI_ERR_PORT, MPI_Comm_connect(await("for-latecomers"), MPI_INFO_NULL, root, WORLD, &inter));
    }
    return MPI_Finalize();
}
