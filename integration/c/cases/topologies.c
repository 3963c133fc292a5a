/* Cartesian grids and distributed graphs. */
#include "cases.h"

#define SAME(got, ...) (!memcmp(got, (int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__})))

static int topology_of(MPI_Comm comm) {
    int kind = -1;
    MPI_Topo_test(comm, &kind);
    return kind;
}

CASE(balanced_dims, "comm/dims", 1) {
    int plane[2] = {0, 0}, cube[3] = {0, 0, 0}, slab[3] = {0, 3, 0};
    MPI_Dims_create(72, 2, plane);
    MPI_Dims_create(120, 3, cube);
    MPI_Dims_create(6, 3, slab);
    CHECK(SAME(plane, 9, 8) && SAME(cube, 6, 5, 4) && SAME(slab, 2, 3, 1));
}

/* A grid of rows of two, which wraps from the last row to the first. An odd rank out gets no part in it. */
CASE(grid, "comm/grid", 2) {
    int rows = size / 2, row = rank / 2, column = rank % 2, dims[3] = {0, 0, -1}, periods[3], at[3], n, from, to;
    MPI_Comm made, grid;
    MPI_Cart_map(WORLD, 2, (int[]){rows, 2}, (int[]){1, 0}, &n);
    CHECK(n == (row < rows ? rank : MPI_UNDEFINED));
    MPI_Cart_create(WORLD, 2, (int[]){rows, 2}, (int[]){1, 0}, 0, &made);
    CHECK((made == MPI_COMM_NULL) == (row == rows) && topology_of(WORLD) == MPI_UNDEFINED);
    if (made == MPI_COMM_NULL) return;
    MPI_Comm_dup(made, &grid);
    MPI_Comm_free(&made);
    MPI_Cartdim_get(grid, &n);
    MPI_Cart_get(grid, 3, dims, periods, at);
    CHECK(topology_of(grid) == MPI_CART && n == 2 && SAME(dims, rows, 2, -1) && SAME(periods, 1, 0) && SAME(at, row, column));
    for (int r = 0; r < 2 * rows; r++) {
        MPI_Cart_coords(grid, r, 2, at);
        MPI_Cart_rank(grid, (int[]){r / 2 - 3 * rows, r % 2}, &n);
        CHECK(SAME(at, r / 2, r % 2) && n == r);
    }
    MPI_Cart_shift(grid, 0, -5, &from, &to);
    CHECK(from == (row + 5) % rows * 2 + column && to == (row + 5 * rows - 5) % rows * 2 + column);
    MPI_Cart_shift(grid, 1, 1, &from, &to);
    CHECK(from == (column ? rank - 1 : MPI_PROC_NULL) && to == (column ? MPI_PROC_NULL : rank + 1));
    MPI_Comm_free(&grid);
}

/* Each choice of dimensions gives the slice through this rank; none gives a grid of no dimension. */
CASE(sub_grids, "comm/sub-grids", 1) {
    int dims[3] = {0, 0, 0}, periods[3] = {0, 1, 0}, at[3], other[3];
    MPI_Comm grid, part;
    MPI_Dims_create(size, 3, dims);
    MPI_Cart_create(WORLD, 3, dims, periods, 0, &grid);
    MPI_Cart_coords(grid, rank, 3, at);
    for (int mask = 0; mask < 8; mask++) {
        int keep[3] = {mask & 1, mask >> 1 & 1, mask >> 2}, got[3][3], members[MAX_RANKS], n = -1, seen = 0;
        MPI_Cart_sub(grid, keep, &part);
        MPI_Cartdim_get(part, &n);
        MPI_Cart_get(part, 3, got[0], got[1], got[2]);
        for (int d = 0; d < 3; d++)
            if (keep[d]) CHECK(got[0][seen] == dims[d] && got[1][seen] == periods[d] && got[2][seen] == at[d]), seen++;
        CHECK(n == seen);
        MPI_Comm_size(part, &n);
        MPI_Allgather(&rank, 1, MPI_INT, members, 1, MPI_INT, part);
        seen = 0;
        for (int r = 0; r < size; r++) {
            int shares = 1;
            MPI_Cart_coords(grid, r, 3, other);
            for (int d = 0; d < 3; d++) shares &= keep[d] || other[d] == at[d];
            if (shares) CHECK(members[seen++] == r);
        }
        CHECK(n == seen);
        MPI_Comm_free(&part);
    }
    MPI_Comm_free(&grid);
}

static int has_degrees(MPI_Comm graph, int in, int out, int weighted) {
    int got[3];
    MPI_Dist_graph_neighbors_count(graph, got, got + 1, got + 2);
    return topology_of(graph) == MPI_DIST_GRAPH && SAME(got, in, out, weighted);
}

/* Neighbours come back as they were given, repeats and self-edges too. */
CASE(adjacent, "comm/graph-adjacent", 1) {
    int sources[] = {previous, rank, previous}, destinations[] = {next, next, rank}, got[4][4];
    MPI_Comm graph;
    MPI_Dist_graph_create_adjacent(WORLD, 3, sources, (int[]){1, 3, 2}, 3, destinations, (int[]){1, 2, 3}, MPI_INFO_NULL, 0, &graph);
    memset(got, -1, sizeof got);
    MPI_Dist_graph_neighbors(graph, 3, got[0], got[1], 3, got[2], got[3]);
    CHECK(has_degrees(graph, 3, 3, 1));
    CHECK(SAME(got, previous, rank, previous, -1, 1, 3, 2, -1, next, next, rank, -1, 1, 2, 3, -1));
    MPI_Comm_free(&graph);

    MPI_Dist_graph_create_adjacent(WORLD, 1, &previous, MPI_UNWEIGHTED, 1, &next, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &graph);
    MPI_Dist_graph_neighbors(graph, 1, got[1], MPI_UNWEIGHTED, 1, got[3], MPI_UNWEIGHTED);
    CHECK(has_degrees(graph, 1, 1, 0) && got[1][0] == previous && got[3][0] == next);
    MPI_Comm_free(&graph);

    MPI_Dist_graph_create_adjacent(WORLD, 0, sources, MPI_WEIGHTS_EMPTY, 0, destinations, MPI_WEIGHTS_EMPTY, MPI_INFO_NULL, 0, &graph);
    CHECK(has_degrees(graph, 0, 0, 1));
    MPI_Comm_free(&graph);
}

/* Each rank has an edge to every higher one, but its neighbour in the ring names them. */
CASE(named_elsewhere, "comm/graph-edges", 1) {
    int degree = size - 1 - next, ends[MAX_RANKS], weights[MAX_RANKS], got[4][MAX_RANKS], seen = 0;
    MPI_Comm graph;
    for (int i = 0; i < degree; i++) ends[i] = size - 1 - i, weights[i] = 10 * next + ends[i];
    MPI_Dist_graph_create(WORLD, 1, &next, &degree, ends, degree ? weights : MPI_WEIGHTS_EMPTY, MPI_INFO_NULL, 0, &graph);
    CHECK(has_degrees(graph, rank, size - 1 - rank, 1));
    MPI_Dist_graph_neighbors(graph, rank, got[0], got[1], size - 1 - rank, got[2], got[3]);
    for (int i = 0; i < rank; i++) CHECK(got[1][i] == 10 * got[0][i] + rank), seen |= 1 << got[0][i];
    for (int i = 0; i < size - 1 - rank; i++) CHECK(got[3][i] == 10 * rank + got[2][i]), seen |= 1 << got[2][i];
    CHECK(seen == (1 << size) - 1 - (1 << rank));
    MPI_Comm_free(&graph);

    for (int r = 0; r < size; r++) got[0][r] = r, got[1][r] = 1, got[2][r] = (r + 1) % size;
    MPI_Dist_graph_create(WORLD, rank ? 0 : size, got[0], got[1], got[2], MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &graph);
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, &seen, 1, MPI_INT, graph);
    CHECK(has_degrees(graph, 1, 1, 0) && seen == previous);
    MPI_Comm_free(&graph);
}

/* Arrays shorter than the degree get the first neighbours, and weights may be left out. */
CASE(first_neighbours, "guard/first-neighbours", 1) {
    int ends[] = {rank, rank}, weights[] = {4, 5}, got[3][2];
    MPI_Comm graph;
    MPI_Dist_graph_create_adjacent(WORLD, 2, ends, weights, 2, ends, weights, MPI_INFO_NULL, 0, &graph);
    memset(got, -1, sizeof got);
    MPI_Dist_graph_neighbors(graph, 1, got[0], got[1], 2, got[2], MPI_UNWEIGHTED);
    CHECK(SAME(got, rank, -1, 4, -1, rank, rank));
    MPI_Comm_free(&graph);
}

CASE(bad_grids, "errors/grids", 1) {
    int dims[2] = {0, 3}, open[2] = {0, 0}, n;
    MPI_Comm grid;
    FAILS(MPI_ERR_DIMS, MPI_Dims_create(7, 2, dims));
    FAILS(MPI_ERR_DIMS, MPI_Dims_create(6, 2, (int[]){0, -3}));
    CHECK(SAME(dims, 0, 3));
    grid = WORLD;
    FAILS(MPI_ERR_ARG, MPI_Cart_create(WORLD, 2, (int[]){size, 2}, open, 0, &grid));
    CHECK(grid == MPI_COMM_NULL);
    FAILS(MPI_ERR_TOPOLOGY, MPI_Cartdim_get(WORLD, &n));
    MPI_Cart_create(WORLD, 2, (int[]){size, 1}, open, 0, &grid);
    FAILS(MPI_ERR_RANK, MPI_Cart_coords(grid, size, 2, dims));
    FAILS(MPI_ERR_ARG, MPI_Cart_coords(grid, 0, 1, dims));
    FAILS(MPI_ERR_ARG, MPI_Cart_rank(grid, (int[]){size, 0}, &n));
    FAILS(MPI_ERR_ARG, MPI_Cart_shift(grid, 2, 1, dims, dims + 1));
    FAILS(MPI_ERR_TOPOLOGY, MPI_Dist_graph_neighbors_count(grid, dims, dims + 1, &n));
    MPI_Comm_free(&grid);
}

CASE(bad_graphs, "guard/graphs", 1) {
    int one = 1, negative = -1;
    MPI_Comm graph;
    FAILS(MPI_ERR_RANK, MPI_Dist_graph_create(WORLD, 1, &rank, &one, &size, &one, MPI_INFO_NULL, 0, &graph));
    FAILS(MPI_ERR_ARG, MPI_Dist_graph_create(WORLD, 1, &rank, &negative, &rank, &one, MPI_INFO_NULL, 0, &graph));
    FAILS(MPI_ERR_ARG, MPI_Dist_graph_create(WORLD, 1, &rank, &one, &rank, &negative, MPI_INFO_NULL, 0, &graph));
    FAILS(MPI_ERR_ARG, MPI_Dist_graph_create(WORLD, 1, &rank, &one, &rank, MPI_WEIGHTS_EMPTY, MPI_INFO_NULL, 0, &graph));
    FAILS(MPI_ERR_RANK, MPI_Dist_graph_create_adjacent(WORLD, 1, &size, &one, 1, &rank, &one, MPI_INFO_NULL, 0, &graph));
    FAILS(MPI_ERR_ARG, MPI_Dist_graph_create_adjacent(WORLD, 1, &rank, &one, 1, &rank, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &graph));
}

/* A ring of all ranks but the last, which every member knows whole, as does a duplicate. */
CASE(whole_graph, "comm/whole-graph", 2) {
    int nodes = size - 1, index[MAX_RANKS], edges[2 * MAX_RANKS], found[2 * MAX_RANKS], heard[2], kind, counts[2];
    MPI_Comm graph, copy;
    for (int node = 0; node < nodes; node++)
        index[node] = 2 * node + 2, edges[2 * node] = (node + 1) % nodes, edges[2 * node + 1] = (node + nodes - 1) % nodes;
    MPI_Graph_create(WORLD, nodes, index, edges, 0, &graph);
    CHECK((graph == MPI_COMM_NULL) == (rank == nodes));
    if (rank == nodes) return;
    MPI_Comm_dup(graph, &copy);
    MPI_Topo_test(copy, &kind), MPI_Graphdims_get(copy, counts, counts + 1);
    MPI_Graph_get(copy, nodes, 2 * nodes, index, found);
    CHECK(kind == MPI_GRAPH && counts[0] == nodes && counts[1] == 2 * nodes && index[0] == 2 && !memcmp(found, edges, 8 * nodes));
    MPI_Graph_neighbors_count(copy, 0, counts), MPI_Graph_neighbors(copy, rank, 2, found);
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, heard, 1, MPI_INT, copy);
    CHECK(counts[0] == 2 && !memcmp(found, edges + 2 * rank, 8) && !memcmp(heard, found, 8));
    MPI_Comm_free(&graph), MPI_Comm_free(&copy);
}
