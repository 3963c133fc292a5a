/* What the cases of files share. */
#include "cases.h"

/* The errors of files are returned. */
#define OK(call) CHECK((call) == MPI_SUCCESS)

/* The name of the file that was made last. */
extern char file_name[];

MPI_File open_new(int amode);
MPI_File open_scratch(void);
void publish(MPI_File file);
MPI_Datatype every(int stride, MPI_Datatype item);
