// Every rank sends to every other, and rank 1 is late with its receives.
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

enum { size = 1 << 20, rounds = 3, late_us = 500000, most_ranks = 8 };

int main(int argc, char **argv)
{
	int rank, ranks;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	char *out = calloc(1, size), *in = calloc(ranks, size);
	for (int round = 0; round < rounds; round++) {
		MPI_Request requests[2 * most_ranks];
		int n = 0;
		for (int peer = 0; peer < ranks; peer++)
			if (peer != rank)
				MPI_Isend(out, size, MPI_CHAR, peer, 0, MPI_COMM_WORLD, &requests[n++]);
		if (rank == 1)
			usleep(late_us);
		for (int peer = 0; peer < ranks; peer++)
			if (peer != rank)
				MPI_Irecv(in + peer * size, size, MPI_CHAR, peer, 0, MPI_COMM_WORLD, &requests[n++]);
		MPI_Waitall(n, requests, MPI_STATUSES_IGNORE);
	}
	return MPI_Finalize();
}
