/* Usage: spoiled MPI_H
 * Calls every function of the header, on one rank, once for each argument that can be spoiled: a
 * made-up handle, a negative count, a rank that is not there, a null pointer. The other arguments
 * are good. Each call must give the standard's class; a function that is only exported says its name. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fnmatch.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST = 14, NO_ADDRESS = -1 };
#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* Every parameter is an integer or a pointer, and C's calling conventions ignore those left over. */
typedef intptr_t word;
typedef int function(word, word, word, word, word, word, word, word, word, word, word, word, word, word);

/* Patterns match "FUNCTION TYPE NAME", and the first that does counts. Class 0 leaves it unspoiled. */
static const struct { const char *pattern; word value; int class; } spoilers[] = {
    {"MPI_Init*", 0, 0},
    {"MPI_T_*", 0, 0}, /* These have classes of their own: see tools.c. */
    {"MPI_Abort *", 0, 0},
    {"*_toint *", 0, 0},
    {"MPI_Abi_set_*", 0, 0},
    {"MPI_Get_address *location", 0, 0},
    {"MPI_Free_mem *", 0, 0},
    {"MPI_Win_??tach *base", 0, 0},
    {"MPI_File_*_end *buf", 0, 0},
    {"*xscan* *recvbuf", 0, 0},
    {"MPI_Type_get_contents* *addresses[[]]", 0, 0},
    {"MPI_Type_get_contents* *large_counts[[]]", 0, 0},
    {"MPI_Intercomm_* *_leader", 9, MPI_ERR_RANK},
    {"*_fn", 0, 0},
    {"*extra_state", 0, 0},
    {"* void \\*value", 0, 0},
    {"*argv", 0, 0},
    {"*weights", 0, 0},
    {"MPI_Status_* MPI_Status *", 0, NO_ADDRESS},
    {"* const MPI_Status *", 0, NO_ADDRESS},
    {"* MPI_Status *", 0, 0},
    {"*[*[]*", 0, NO_ADDRESS},
    {"* MPI_Comm *", 0x7654321, MPI_ERR_COMM},
    {"* MPI_Datatype *", 0x7654321, MPI_ERR_TYPE},
    {"* MPI_Errhandler *", 0x7654321, MPI_ERR_ERRHANDLER},
    {"* MPI_File *", 0x7654321, MPI_ERR_FILE},
    {"* MPI_Offset *", -9, MPI_ERR_ARG},
    {"* whence", 9, MPI_ERR_ARG},
    {"* amode", -1, MPI_ERR_AMODE},
    {"* MPI_Group *", 0x7654321, MPI_ERR_GROUP},
    {"* MPI_Info *", 0x7654321, MPI_ERR_INFO},
    {"* MPI_Op *", 0x7654321, MPI_ERR_OP},
    {"* MPI_Request *", 0x7654321, MPI_ERR_REQUEST},
    {"* MPI_Session *", 0x7654321, MPI_ERR_SESSION},
    {"* MPI_Win *", 0x7654321, MPI_ERR_WIN},
    {"*count", -1, MPI_ERR_COUNT},
    {"* blocklength", -1, MPI_ERR_COUNT},
    {"* int keyval", 77, MPI_ERR_KEYVAL},
    {"* root", 9, MPI_ERR_ROOT},
    {"* dest", 9, MPI_ERR_RANK},
    {"* source", 9, MPI_ERR_RANK},
    {"*rank", 9, MPI_ERR_RANK},
    {"*tag", -9, MPI_ERR_TAG},
};

static MPI_Comm grid, graph, edges;
static MPI_Datatype derived;
static MPI_File file;
static MPI_Group group;
static MPI_Info info;
static MPI_Session session;
static MPI_Win window;
static MPI_Request partitioned_send, partitioned_receive;
static int keys[3], added_class;
static word scratch[MOST][2048];

static void ignore(void) {}

/* An argument with which the call would succeed. `own` is zeroed memory that it may point to. */
static word good(const char *text, word *own) {
    int *ints = (int *)own;
    const struct { const char *pattern; word value; } values[] = {
        {"* const char pset_name*", (word) "mpi://SELF"},
        {"* const char *", (word) "external32"},
        {"*_fn", 0},
        {"*function", (word)ignore},
        {"*weights", (word)MPI_UNWEIGHTED},
        {"* MPI_Status *", (word)own},
    }, plain[] = {
        {"MPI_Graph* MPI_Comm *", (word)graph},
        {"MPI_Dist_graph* MPI_Comm *", (word)edges},
        {"* MPI_Comm *", (word)grid},
        {"MPI_Type_get_contents* MPI_Datatype *", (word)derived},
        {"* MPI_Datatype *", (word)MPI_INT},
        {"* MPI_Errhandler *", (word)MPI_ERRORS_RETURN},
        {"* MPI_File *", (word)file},
        {"* whence", MPI_SEEK_SET},
        {"* amode", MPI_MODE_RDONLY},
        {"* MPI_Group *", (word)group},
        {"* MPI_Info *", (word)info},
        {"* MPI_Op *", (word)MPI_SUM},
        {"MPI_Parrived MPI_Request *", (word)partitioned_receive},
        {"* MPI_Request *", (word)partitioned_send},
        {"* MPI_Session *", (word)session},
        {"* MPI_Win *", (word)window},
        {"MPI_Type_* keyval", keys[1]},
        {"MPI_Win_* keyval", keys[2]},
        {"* keyval", keys[0]},
        {"* error[c][ol][da]*", added_class},
        {"* order", MPI_ORDER_C},
        {"* lock_type", MPI_LOCK_SHARED},
        {"* split_type", MPI_COMM_TYPE_SHARED},
        {"* max*", 8},
        {"* insize", 8},
        {"* outsize", 8},
        {"MPI_Info_get_nthkey * n", 0},
        {"*rank", 0},
        {"* root", 0},
        {"*_leader", 0},
        {"* dest", 0},
        {"* source", 0},
        {"* partition", 0},
        {"* assert*", 0},
        {"* target_disp", 0},
        {"*", 1},
    };
    for (size_t i = 0; i < LENGTH(values); i++)
        if (!fnmatch(values[i].pattern, text, 0)) return values[i].value;
    if (!strpbrk(text, "*["))
        for (size_t i = 0;; i++)
            if (!fnmatch(plain[i].pattern, text, 0)) return plain[i].value;

    const struct { const char *pattern; word value; } items[] = {
        {"* MPI_Datatype *[[]]", (word)MPI_INT},
        {"* MPI_Request *", (word)MPI_REQUEST_NULL},
        {"* MPI_Message *", (word)MPI_MESSAGE_NO_PROC},
        {"*distribs[[]]", MPI_DISTRIBUTE_NONE},
        {"*counts[[]]", 1},
        {"*sizes[[]]", 1},
        {"* dims[[]]", 1},
        {"* const int index[[]]", 1},
        {"*degrees[[]]", 1},
        {"*buflen", 8},
        {"*pset_len", 8},
    };
    for (size_t i = 0; i < LENGTH(items); i++)
        if (!fnmatch(items[i].pattern, text, 0)) {
            if (strstr(text, " int ")) ints[0] = ints[1] = items[i].value;
            else own[0] = own[1] = items[i].value;
        }
    return (word)own;
}

static int calls, refusals, wrong;

static int call(const char *name, char texts[][160], int count, int spoilt, word value) {
    word a[MOST] = {0};
    memset(scratch, 0, sizeof scratch);
    for (int i = 0; i < count; i++) a[i] = i == spoilt ? value : good(texts[i], scratch[i]);
    function *found = (function *)dlsym(RTLD_DEFAULT, name);
    if (!found) fprintf(stderr, "%s is not exported\n", name), exit(1);
    return found(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13]);
}

static void judge(const char *name, const char *text, int expected, int code) {
    char said[MPI_MAX_ERROR_STRING];
    int class, length;
    MPI_Error_class(code, &class);
    MPI_Error_string(code, said, &length);
    int about_address = class == MPI_ERR_ARG || class == MPI_ERR_BUFFER || class == MPI_ERR_INFO_KEY ||
                        class == MPI_ERR_INFO_VALUE || class == MPI_ERR_BASE;
    int refused = class == MPI_ERR_UNSUPPORTED_OPERATION;
    calls++, refusals += refused;
    if ((refused || class == expected || (expected == NO_ADDRESS && about_address)) && strstr(said, name)) return;
    fprintf(stderr, "spoiling %s gave: %s\n", text, said), wrong++;
}

static void spoil_each(const char *name, char *parameters) {
    char texts[MOST][160];
    int count = 0;
    for (char *next = strtok(parameters, ","); next; next = strtok(NULL, ","))
        snprintf(texts[count++], sizeof *texts, "%s %s", name, next + (*next == ' '));
    for (int i = 0; i < count; i++)
        for (size_t rule = 0; rule < LENGTH(spoilers); rule++) {
            if (fnmatch(spoilers[rule].pattern, texts[i], 0)) continue;
            int class = spoilers[rule].class;
            if (class) judge(name, texts[i], class, call(name, texts, count, i, spoilers[rule].value));
            break;
        }
}

static void make_objects(void) {
    static int data[8], one[] = {1}, zero[] = {0};
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Cart_create(MPI_COMM_WORLD, 1, one, one, 0, &grid);
    MPI_Graph_create(grid, 1, one, zero, 0, &graph);
    MPI_Dist_graph_create(grid, 1, zero, one, zero, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &edges);
    MPI_Type_contiguous(2, MPI_INT, &derived);
    MPI_Comm_group(grid, &group);
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    MPI_Info_create(&info);
    MPI_Info_set(info, "external32", "value");
    MPI_Psend_init(data, 1, 1, MPI_INT, MPI_PROC_NULL, 0, grid, info, &partitioned_send);
    MPI_Precv_init(data, 1, 1, MPI_INT, MPI_PROC_NULL, 0, grid, info, &partitioned_receive);
    MPI_Comm_create_keyval(NULL, NULL, keys, NULL);
    MPI_Type_create_keyval(NULL, NULL, keys + 1, NULL);
    MPI_Win_create_keyval(NULL, NULL, keys + 2, NULL);
    MPI_Add_error_class(&added_class);
    MPI_File_open(grid, "/dev/zero", MPI_MODE_RDWR, info, &file);
    MPI_Win_create(data, sizeof data, 1, info, grid, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, window);
}

int main(int argc, char **argv) {
    char line[1024], name[64], parameters[1024];
    FILE *header = argc > 1 ? fopen(argv[1], "r") : NULL;
    if (!header) return perror("mpi.h"), 1;
    MPI_Init(NULL, NULL);
    make_objects();
    while (fgets(line, sizeof line, header))
        if (sscanf(line, "int %63[^(](%1023[^)]", name, parameters) == 2 && name[0] == 'M') spoil_each(name, parameters);
    printf("%d calls, %d of them unsupported, %d wrong\n", calls, refusals, wrong);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    MPI_File_close(&file);
    MPI_Session_finalize(&session);
    MPI_Finalize();
    return wrong || calls - refusals < 2000;
}
