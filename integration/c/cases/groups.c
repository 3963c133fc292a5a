/* Groups, and the communicators made from them. */
#include "cases.h"

static MPI_Group group_of(MPI_Comm comm) {
    MPI_Group group;
    MPI_Comm_group(comm, &group);
    return group;
}

/* Checks for these ranks of the world, in this order, and frees the group. */
static void check_members(MPI_Group group, int n, const int *want) {
    MPI_Group world = group_of(WORLD);
    int members = -1, me = -1, want_me = MPI_UNDEFINED, got[MAX_RANKS];
    MPI_Group_size(group, &members);
    MPI_Group_rank(group, &me);
    MPI_Group_translate_ranks(group, n, (int[]){0, 1, 2, 3, 4, 5, 6, 7}, world, got);
    for (int i = 0; i < n; i++)
        if (want[i] == rank) want_me = i;
    CHECK(members == n && me == want_me && !memcmp(got, want, n * sizeof(int)));
    CHECK((group == MPI_GROUP_EMPTY) == (n == 0));
    MPI_Group_free(&group), MPI_Group_free(&world);
    CHECK(group == MPI_GROUP_NULL);
}

static int similarity(MPI_Group a, MPI_Group b) {
    int result = -1;
    MPI_Group_compare(a, b, &result);
    return result;
}

/* Selections keep the order given, and a range may stop short of its last rank. */
CASE(selections, "comm/group-selections", 5) {
    MPI_Group world = group_of(WORLD), five, made;
    MPI_Group_range_incl(world, 1, (int[][3]){{4, 0, -1}}, &five);
    MPI_Group_incl(five, 3, (int[]){3, 0, 1}, &made), check_members(made, 3, (int[]){1, 4, 3});
    MPI_Group_excl(five, 2, (int[]){3, 0}, &made), check_members(made, 3, (int[]){3, 2, 0});
    MPI_Group_range_incl(five, 2, (int[][3]){{1, 4, 2}, {4, 0, -4}}, &made), check_members(made, 4, (int[]){3, 1, 0, 4});
    MPI_Group_range_excl(five, 1, (int[][3]){{0, 4, 3}}, &made), check_members(made, 3, (int[]){3, 2, 0});
    MPI_Group_incl(five, 0, (int[]){0}, &made), check_members(made, 0, (int[]){0});
    check_members(five, 5, (int[]){4, 3, 2, 1, 0});
    MPI_Group_free(&world);
}

/* Set operations keep the order of their first group. */
CASE(sets, "comm/group-sets", 3) {
    MPI_Group world = group_of(WORLD), a, b, swapped, made;
    int got[3];
    MPI_Group_incl(world, 2, (int[]){2, 0}, &a);
    MPI_Group_incl(world, 2, (int[]){1, 2}, &b);
    MPI_Group_incl(world, 2, (int[]){0, 2}, &swapped);
    MPI_Group_union(a, b, &made), check_members(made, 3, (int[]){2, 0, 1});
    MPI_Group_intersection(a, world, &made), check_members(made, 2, (int[]){2, 0});
    MPI_Group_difference(a, b, &made), check_members(made, 1, (int[]){0});
    MPI_Group_difference(a, swapped, &made), check_members(made, 0, (int[]){0});
    MPI_Group_union(MPI_GROUP_EMPTY, a, &made);
    CHECK(similarity(a, made) == MPI_IDENT && similarity(a, swapped) == MPI_SIMILAR && similarity(a, b) == MPI_UNEQUAL);
    MPI_Group_translate_ranks(a, 3, (int[]){1, MPI_PROC_NULL, 0}, b, got);
    CHECK(got[0] == MPI_UNDEFINED && got[1] == MPI_PROC_NULL && got[2] == 1);
    MPI_Group_free(&a), MPI_Group_free(&b), MPI_Group_free(&swapped), MPI_Group_free(&made), MPI_Group_free(&world);
}

/* The ranks of one parity, backwards. With create_group the odd ones do not call at all. */
CASE(from_groups, "comm/from-groups", 1) {
    int want[MAX_RANKS], got[MAX_RANKS], n = 0;
    MPI_Group world = group_of(WORLD), mine;
    MPI_Comm part;
    for (int r = size - 1; r >= 0; r--)
        if (r % 2 == rank % 2) want[n++] = r;
    MPI_Group_incl(world, n, want, &mine);
    for (int alone = 0; alone < 2 - rank % 2; alone++) {
        if (alone) MPI_Comm_create_group(WORLD, mine, 7, &part);
        else MPI_Comm_create(WORLD, mine, &part);
        MPI_Allgather(&rank, 1, MPI_INT, got, 1, MPI_INT, part);
        CHECK(!memcmp(got, want, n * sizeof(int)));
        MPI_Group kept = group_of(part);
        MPI_Comm_free(&part);
        check_members(kept, n, want);
    }
    MPI_Comm_create(WORLD, MPI_GROUP_EMPTY, &part);
    CHECK(part == MPI_COMM_NULL);
    MPI_Group_free(&mine), MPI_Group_free(&world);
}

CASE(bad_groups, "errors/groups", 2) {
    MPI_Group world = group_of(WORLD), made = MPI_GROUP_NULL;
    int number;
    FAILS(MPI_ERR_GROUP, MPI_Group_size(MPI_GROUP_NULL, &number));
    FAILS(MPI_ERR_GROUP, MPI_Group_free(&made));
    FAILS(MPI_ERR_RANK, MPI_Group_incl(world, 1, &size, &made));
    FAILS(MPI_ERR_RANK, MPI_Group_excl(world, 1, (int[]){-5}, &made));
    FAILS(MPI_ERR_RANK, MPI_Group_translate_ranks(world, 1, &size, world, &number));
    FAILS(MPI_ERR_ARG, MPI_Group_incl(world, -1, &rank, &made));
    FAILS(MPI_ERR_ARG, MPI_Group_range_incl(world, 1, (int[][3]){{0, 1, 0}}, &made));
    FAILS(MPI_ERR_ARG, MPI_Group_range_excl(world, 1, (int[][3]){{1, 0, 1}}, &made));
    CHECK(made == MPI_GROUP_NULL);
    MPI_Group_free(&world);
}

CASE(bad_members, "guard/members", 2) {
    MPI_Group world = group_of(WORLD);
    MPI_Comm made;
    MPI_Group twice;
    FAILS(MPI_ERR_RANK, MPI_Group_incl(world, 2, (int[]){1, 1}, &twice));
    FAILS(MPI_ERR_GROUP, MPI_Comm_create(MPI_COMM_SELF, world, &made));
    FAILS(MPI_ERR_GROUP, MPI_Comm_create_group(MPI_COMM_SELF, world, 0, &made));
    MPI_Group_free(&world);
}
