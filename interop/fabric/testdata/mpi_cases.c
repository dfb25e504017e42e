// What MPI programs have tripped over in other transports. It needs two ranks
// or more; every rank but 0 sends to rank 0.
#include <assert.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

enum { LARGE = 8 << 20, GUARD = 0x5a };

static const int lengths[] = {0, 100, 20000, LARGE};
static int rank, ranks;
static char *buffer;

static void expect_bytes(int from, int to, char value)
{
	for (int i = from; i < to; i++)
		assert(buffer[i] == value);
}

static void probe_from_any_source(int length)
{
	if (rank > 0)
		MPI_Send(memset(buffer, rank, length), length, MPI_BYTE, 0, 100 + rank, WORLD);
	for (int i = 1; rank == 0 && i < ranks; i++) {
		MPI_Status status;
		int count;
		MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
		MPI_Get_count(&status, MPI_BYTE, &count);
		assert(count == length && status.MPI_TAG == 100 + status.MPI_SOURCE);
		MPI_Recv(buffer, count, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, WORLD, MPI_STATUS_IGNORE);
		expect_bytes(0, count, status.MPI_SOURCE);
	}
	MPI_Barrier(WORLD);
}

static void truncate_message(int length, int expected)
{
	MPI_Request request;
	memset(buffer, rank == 0 ? GUARD : 1, length);
	if (rank == 0 && expected)
		MPI_Irecv(buffer, length / 2, MPI_BYTE, 1, 0, WORLD, &request);
	MPI_Barrier(WORLD);
	if (rank == 1)
		MPI_Send(buffer, length, MPI_BYTE, 0, 0, WORLD);
	if (rank != 0)
		return;
	if (!expected) {
		MPI_Probe(1, 0, WORLD, MPI_STATUS_IGNORE);
		MPI_Irecv(buffer, length / 2, MPI_BYTE, 1, 0, WORLD, &request);
	}
	int class;
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	MPI_Error_class(MPI_Wait(&request, MPI_STATUS_IGNORE), &class);
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
	assert(class == MPI_ERR_TRUNCATE);
	expect_bytes(length / 2, length, GUARD);
}

static void receive_in_reverse(int length)
{
	enum { MESSAGES = 64 };
	MPI_Request requests[MESSAGES];
	for (int tag = 0; rank > 0 && tag < MESSAGES; tag++)
		MPI_Isend(memset(buffer + tag * length, tag, length), length, MPI_BYTE, 0, tag, WORLD, &requests[tag]);
	if (rank > 0)
		MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
	for (int tag = MESSAGES - 1; rank == 0 && tag >= 0; tag--)
		for (int from = 1; from < ranks; from++) {
			MPI_Recv(buffer, length, MPI_BYTE, from, tag, WORLD, MPI_STATUS_IGNORE);
			expect_bytes(0, length, tag);
		}
}

static void fork_during_transfer(void)
{
	MPI_Request request;
	MPI_Ibcast(memset(buffer, rank + 1, LARGE), LARGE, MPI_BYTE, 0, WORLD, &request);
	pid_t child = fork();
	if (child == 0)
		exit(0);
	int status;
	assert(waitpid(child, &status, 0) == child && status == 0);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect_bytes(0, LARGE, 1);
}

// The senders go straight on to MPI_Finalize.
static void send_to_a_busy_rank(void)
{
	enum { MESSAGES = 1000 };
	for (int i = 0; rank > 0 && i < MESSAGES; i++)
		MPI_Send(&i, 1, MPI_INT, 0, 0, WORLD);
	if (rank == 0)
		usleep(300000);
	for (int from = 1; rank == 0 && from < ranks; from++)
		for (int i = 0, value; i < MESSAGES; i++) {
			MPI_Recv(&value, 1, MPI_INT, from, 0, WORLD, MPI_STATUS_IGNORE);
			assert(value == i);
		}
}

static void accumulate_in_a_window(void)
{
	long *cells, one = 1, old;
	MPI_Win window;
	MPI_Win_allocate(2 * sizeof(long), sizeof(long), MPI_INFO_NULL, WORLD, &cells, &window);
	cells[0] = cells[1] = 0;
	MPI_Win_fence(0, window);
	for (int i = 0; i < 100; i++)
		MPI_Accumulate(&one, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_SUM, window);
	MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, 1, MPI_SUM, window);
	MPI_Win_fence(0, window);
	assert(old < ranks && (rank > 0 || (cells[0] == 100 * ranks && cells[1] == ranks)));
	MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	buffer = malloc(LARGE);
	for (size_t i = 0; i < sizeof(lengths) / sizeof(*lengths); i++) {
		probe_from_any_source(lengths[i]);
		for (int expected = 0; lengths[i] > 0 && expected < 2; expected++)
			truncate_message(lengths[i], expected);
	}
	receive_in_reverse(100);
	receive_in_reverse(LARGE / 64);
	fork_during_transfer();
	accumulate_in_a_window();
	send_to_a_busy_rank();
	if (rank == 0)
		puts("all cases passed");
	return MPI_Finalize();
}
