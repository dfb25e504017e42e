// A stand-in for libcuda.so.1 that holds its caller to the driver API's rules:
// a current context, pinned host memory, and no data before synchronizing.
#include "mock_cuda.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
	SUCCESS,
	INVALID_VALUE,
	OUT_OF_MEMORY,
	NOT_INITIALIZED,
	INVALID_DEVICE = 101,
	INVALID_CONTEXT = 201,
	ILLEGAL_ADDRESS = 700,
};

#define ARENA_BYTES ((size_t)1 << 30)

atomic_int mock_copy_budget = INT32_MAX;
atomic_bool mock_copies_fail;
atomic_int mock_pinned_allocations;

// The arena's thirds are device addresses, their contents, and pinned memory.
static char *arena;
static atomic_size_t device_used, pinned_used;
static bool initialized;
static __thread int contexts;
static __thread struct {
	char *to, *from;
	size_t length;
} pending;

__attribute__((constructor)) static void map_arena(void)
{
	arena = mmap(NULL, 3 * ARENA_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	mprotect(arena, ARENA_BYTES, PROT_NONE);
}

static bool in_third(const char *pointer, int third)
{
	return (uintptr_t)pointer - (uintptr_t)(arena + third * ARENA_BYTES) < ARENA_BYTES;
}

char *mock_alloc(size_t length)
{
	return arena + atomic_fetch_add(&device_used, length);
}

char *mock_contents(const char *device_memory)
{
	return (char *)device_memory + ARENA_BYTES;
}

int cuInit(unsigned flags)
{
	initialized = flags == 0;
	return initialized ? SUCCESS : INVALID_VALUE;
}

int cuDeviceGet(int *device, int ordinal)
{
	*device = ordinal;
	return !initialized ? NOT_INITIALIZED : ordinal == 0 ? SUCCESS : INVALID_DEVICE;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
	*context = &arena;
	return SUCCESS;
}

int cuCtxPushCurrent_v2(void *context)
{
	if (context != &arena || contexts > 0) // the provider forgot to pop
		return INVALID_CONTEXT;
	contexts++;
	return SUCCESS;
}

int cuCtxPopCurrent_v2(void **context)
{
	*context = &arena;
	return contexts-- > 0 ? SUCCESS : INVALID_CONTEXT;
}

int cuStreamCreate(void **stream, unsigned flags)
{
	*stream = &initialized;
	return !contexts ? INVALID_CONTEXT : flags == 1 ? SUCCESS : INVALID_VALUE;
}

int cuPointerSetAttribute(const void *value, int attribute, char *pointer)
{
	return in_third(pointer, 0) ? SUCCESS : INVALID_VALUE;
}

int cuMemHostAlloc(void **memory, size_t length, unsigned flags)
{
	size_t at = atomic_fetch_add(&pinned_used, length);
	*memory = arena + 2 * ARENA_BYTES + at;
	mock_pinned_allocations++;
	return !contexts ? INVALID_CONTEXT : at + length > ARENA_BYTES ? OUT_OF_MEMORY : SUCCESS;
}

int cuMemFreeHost(void *memory)
{
	return in_third(memory, 2) ? SUCCESS : INVALID_VALUE;
}

int cuMemcpyAsync(char *to, char *from, size_t length, void *stream)
{
	if (!contexts)
		return INVALID_CONTEXT;
	if (stream != &initialized || !((in_third(to, 0) && in_third(from, 2)) || (in_third(to, 2) && in_third(from, 0))))
		return INVALID_VALUE;
	pending.to = in_third(to, 0) ? mock_contents(to) : to;
	pending.from = in_third(from, 0) ? mock_contents(from) : from;
	pending.length = length;
	return SUCCESS;
}

int cuStreamSynchronize(void *stream)
{
	while (mock_copy_budget == 0)
		usleep(100);
	mock_copy_budget--;
	if (mock_copies_fail)
		return ILLEGAL_ADDRESS;
	memcpy(pending.to, pending.from, pending.length);
	return SUCCESS;
}
