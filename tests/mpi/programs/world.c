/* Each rank prints its place in the world. With an argument, the last rank misbehaves in that way. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WORDS = 100000 }; /* too many for one eager message */

int main(int argc, char **argv) {
    const char *how = argc > 1 ? argv[1] : "";
    int rank, size, sum, leader, *sent, *got;
    MPI_Comm node, children;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == size - 1) {
        if (!strcmp(how, "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
        if (!strcmp(how, "die")) raise(SIGKILL);
        if (!strcmp(how, "spawn"))
            MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &children, MPI_ERRCODES_IGNORE);
    }
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Allreduce(&rank, &leader, 1, MPI_INT, MPI_MIN, node);

    sent = malloc(sizeof(int) * WORDS * size);
    got = malloc(sizeof(int) * WORDS * size);
    for (int i = 0; i < WORDS * size; i++) sent[i] = rank;
    MPI_Alltoall(sent, WORDS, MPI_INT, got, WORDS, MPI_INT, MPI_COMM_WORLD);
    for (int i = 0; i < WORDS * size; i++)
        if (got[i] != i / WORDS) MPI_Abort(MPI_COMM_WORLD, 99);

    printf("rank %d of %d, sum %d, leader %d\n", rank, size, sum, leader);
    MPI_Comm_free(&node);
    return MPI_Finalize();
}
