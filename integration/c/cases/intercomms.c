/* Inter-communicators between the even and the odd ranks. */
#include "cases.h"

/* This rank's group and number there, and the sizes of both groups. */
static int side, me, locals, remotes;

static int remote(int r) { return 2 * r + !side; }

static MPI_Comm even_and_odd(void) {
    MPI_Comm local, inter;
    side = rank % 2, me = rank / 2, locals = (size + !side) / 2, remotes = size - locals;
    MPI_Comm_split(WORLD, side, 0, &local);
    MPI_Intercomm_create(local, 0, me ? MPI_COMM_NULL : WORLD, me ? -7 : !side, 5, &inter);
    MPI_Comm_free(&local);
    return inter;
}

static int compared(MPI_Comm one, MPI_Comm other) {
    int result = -1;
    MPI_Comm_compare(one, other, &result);
    return result;
}

/* By a collective and by its remote group, `inter` must lead to these ranks of the world. */
static void check_remote(MPI_Comm inter, const int *want, int count) {
    int got[MAX_RANKS], n = -1, flag = 0, result = -1;
    MPI_Group world, expected, group;
    MPI_Comm_test_inter(inter, &flag);
    MPI_Comm_remote_size(inter, &n);
    MPI_Allgather(&rank, 1, MPI_INT, got, 1, MPI_INT, inter);
    CHECK(flag && n == count && !memcmp(got, want, count * sizeof(int)));
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, count, want, &expected);
    MPI_Comm_remote_group(inter, &group);
    MPI_Group_compare(group, expected, &result);
    CHECK(result == MPI_IDENT);
    MPI_Group_free(&world), MPI_Group_free(&expected), MPI_Group_free(&group);
}

CASE(derived, "comm/inter-derived", 2) {
    int forward[MAX_RANKS], backward[MAX_RANKS], at = -1;
    MPI_Comm inter = even_and_odd(), made;
    MPI_Group local, other, first;
    MPI_Request request;
    for (int r = 0; r < remotes; r++) forward[r] = backward[remotes - 1 - r] = remote(r);
    check_remote(inter, forward, remotes);
    MPI_Comm_idup(inter, &made, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_remote(made, forward, remotes);
    CHECK(compared(inter, made) == MPI_CONGRUENT && compared(inter, WORLD) == MPI_UNEQUAL);
    MPI_Comm_free(&made);

    MPI_Comm_split(inter, 4, -rank, &made);
    check_remote(made, backward, remotes);
    CHECK(compared(inter, made) == (size > 2 ? MPI_SIMILAR : MPI_CONGRUENT));
    MPI_Comm_free(&made);
    MPI_Comm_split(inter, side, 0, &made);
    CHECK(made == MPI_COMM_NULL);

    MPI_Comm_group(inter, &local);
    MPI_Comm_remote_group(inter, &other);
    MPI_Group_incl(local, 1, (int[]){locals - 1}, &first);
    MPI_Comm_create(inter, first, &made);
    CHECK((made != MPI_COMM_NULL) == (me == locals - 1));
    if (made != MPI_COMM_NULL) check_remote(made, backward, 1), MPI_Comm_free(&made);
    MPI_Intercomm_create_from_groups(local, 0, me ? MPI_GROUP_NULL : other, 0, "pair", MPI_INFO_NULL,
                                     MPI_ERRORS_ARE_FATAL, &made);
    check_remote(made, forward, remotes);
    MPI_Comm_free(&made);
    MPI_Group_free(&local), MPI_Group_free(&other), MPI_Group_free(&first);

    for (int high = 0; high < 2; high++) {
        MPI_Intercomm_merge(inter, side == high, &made);
        MPI_Comm_rank(made, &at);
        CHECK(at == me + (side == high ? remotes : 0));
        MPI_Comm_free(&made);
    }
    MPI_Comm_free(&inter);
}

/* MPI_COMM_SELF has the same context on every rank, and what is made from it must not. */
CASE(of_self, "comm/inter-of-self", 2) {
    int partner = rank ^ 1;
    MPI_Comm inter, twin;
    if (partner >= size) return;
    MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, partner, 0, &inter);
    MPI_Comm_dup(inter, &twin);
    check_remote(twin, &partner, 1);
    MPI_Comm_free(&twin), MPI_Comm_free(&inter);
}

CASE(messages, "comm/inter-messages", 2) {
    int in = -1, seen = 0, parts[2] = {rank, -rank};
    MPI_Comm inter = even_and_odd();
    MPI_Request requests[MAX_RANKS];
    MPI_Message message;
    MPI_Status status;
    for (int r = 0; r < remotes; r++) MPI_Issend(&rank, 1, MPI_INT, r, me, inter, requests + r);
    for (int r = 0; r < remotes; r++) {
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, inter, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(&in, 1, MPI_INT, &message, &status);
        CHECK(in == remote(status.MPI_SOURCE) && status.MPI_TAG == status.MPI_SOURCE);
        seen |= 1 << status.MPI_TAG;
    }
    CHECK(seen == (1 << remotes) - 1);
    MPI_Waitall(remotes, requests, MPI_STATUSES_IGNORE);
    if (me == 0) {
        if (side) MPI_Psend_init(parts, 2, 1, MPI_INT, 0, 0, inter, MPI_INFO_NULL, requests);
        else MPI_Precv_init(parts, 2, 1, MPI_INT, 0, 0, inter, MPI_INFO_NULL, requests);
        MPI_Start(requests);
        if (side) MPI_Pready_range(0, 1, requests[0]);
        MPI_Wait(requests, &status);
        CHECK(parts[0] == 1 && parts[1] == -1 && (side || status.MPI_SOURCE == 0));
        MPI_Request_free(requests);
    }
    MPI_Comm_free(&inter);
}

/* The last even rank is the root. Every argument that does not count is a bad one. */
CASE(rooted, "guard/inter-unused-arguments", 2) {
    MPI_Comm inter = even_and_odd();
    MPI_Datatype none = MPI_DATATYPE_NULL;
    IN_EVERY_FORM {
        int own = rank, all[MAX_RANKS] = {0}, ones[] = {1, 1, 1, 1}, backward[MAX_RANKS], total = 0;
        int root = side ? remotes - 1 : me == locals - 1 ? MPI_ROOT : MPI_PROC_NULL;
        if (root == MPI_ROOT) {
            for (int r = 0; r < remotes; r++) backward[r] = remotes - 1 - r;
            COLLECTIVE(MPI_Reduce, MPI_Ireduce, NULL, &total, 1, MPI_INT, MPI_SUM, root, inter);
            COLLECTIVE(MPI_Gather, MPI_Igather, NULL, -1, none, all, 1, MPI_INT, root, inter);
            COLLECTIVE(MPI_Scatterv, MPI_Iscatterv, all, ones, backward, MPI_INT, NULL, -1, none, root, inter);
            COLLECTIVE(MPI_Bcast, MPI_Ibcast, &total, 1, MPI_INT, root, inter);
        } else if (root == MPI_PROC_NULL) {
            COLLECTIVE(MPI_Reduce, MPI_Ireduce, NULL, NULL, -1, none, MPI_OP_NULL, root, inter);
            COLLECTIVE(MPI_Gather, MPI_Igather, NULL, -1, none, NULL, -1, none, root, inter);
            COLLECTIVE(MPI_Scatterv, MPI_Iscatterv, NULL, NULL, NULL, none, NULL, -1, none, root, inter);
            COLLECTIVE(MPI_Bcast, MPI_Ibcast, NULL, -1, none, root, inter);
        } else {
            COLLECTIVE(MPI_Reduce, MPI_Ireduce, &rank, NULL, 1, MPI_INT, MPI_SUM, root, inter);
            COLLECTIVE(MPI_Gather, MPI_Igather, &rank, 1, MPI_INT, NULL, -1, none, root, inter);
            COLLECTIVE(MPI_Scatterv, MPI_Iscatterv, NULL, NULL, NULL, none, &own, 1, MPI_INT, root, inter);
            COLLECTIVE(MPI_Bcast, MPI_Ibcast, &total, 1, MPI_INT, root, inter);
            CHECK(total == locals * locals && own == 2 * (locals - 1 - me) + 1);
        }
    }
    MPI_Comm_free(&inter);
}

CASE(refusals, "guard/inter-refusals", 2) {
    int in = 0, one[] = {1}, zero[] = {0};
    MPI_Comm inter = even_and_odd(), made;
    MPI_Group group;
    MPI_Win window;
    MPI_Comm_group(inter, &group);
    FAILS(MPI_ERR_COMM, MPI_Scan(&rank, &in, 1, MPI_INT, MPI_SUM, inter));
    FAILS(MPI_ERR_COMM, MPI_Exscan(&rank, &in, 1, MPI_INT, MPI_SUM, inter));
    FAILS(MPI_ERR_COMM, MPI_Cart_create(inter, 1, one, zero, 0, &made));
    FAILS(MPI_ERR_COMM, MPI_Graph_create(inter, 1, one, zero, 0, &made));
    FAILS(MPI_ERR_COMM, MPI_Comm_create_group(inter, group, 0, &made));
    FAILS(MPI_ERR_COMM, MPI_Win_create_dynamic(MPI_INFO_NULL, inter, &window));
    FAILS(MPI_ERR_COMM, MPI_Intercomm_create(inter, 0, WORLD, 0, 0, &made));
    FAILS(MPI_ERR_COMM, MPI_Intercomm_merge(WORLD, 0, &made));
    FAILS(MPI_ERR_COMM, MPI_Comm_remote_size(WORLD, &in));
    FAILS(MPI_ERR_BUFFER, MPI_Allreduce(MPI_IN_PLACE, &in, 1, MPI_INT, MPI_SUM, inter));
    FAILS(MPI_ERR_RANK, MPI_Send(&in, 1, MPI_INT, remotes, 0, inter));
    FAILS(MPI_ERR_ROOT, MPI_Bcast(&in, 1, MPI_INT, remotes, inter));
    FAILS(MPI_ERR_ROOT, MPI_Bcast(&in, 1, MPI_INT, MPI_ROOT, WORLD));
    /* Only the leader can see that the remote leader is of its own group. */
    FAILS(rank ? MPI_ERR_GROUP : MPI_ERR_RANK, MPI_Intercomm_create(WORLD, 0, WORLD, 1, 0, &made));
    MPI_Allreduce(one, &in, 1, MPI_INT, MPI_SUM, inter);
    CHECK(in == remotes);
    MPI_Group_free(&group), MPI_Comm_free(&inter);
}
