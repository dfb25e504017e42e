// Drives aws-ofi-nccl's network plugin as NCCL does, on host memory:
//
//	nccl_driver PLUGIN send|receive HANDLE_FILE
#include <assert.h>
#include <dlfcn.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { HANDLE_BYTES = 128, HOST_MEMORY = 1, IN_FLIGHT = 8, LARGEST = 16 << 20 };

// The leading entries of ncclNetPlugin_v6, as the build without a GPU has it.
struct plugin {
	const char *name;
	int (*init)(void *logger);
	int (*finish)(void);
	int (*devices)(int *count);
	void *properties;
	int (*listen)(int device, void *handle, void **listener);
	int (*connect)(int device, void *handle, void **comm);
	int (*accept)(void *listener, void **comm);
	int (*add_region)(void *comm, void *data, size_t size, int type, void **region);
	void *add_dmabuf;
	int (*remove_region)(void *comm, void *region);
	int (*send)(void *comm, void *data, int size, int tag, void *region, void **request);
	int (*receive)(void *comm, int n, void **data, int *sizes, int *tags, void **regions, void **request);
	void *flush;
	int (*test)(void *request, int *done, int *size);
	int (*close_send)(void *comm);
	int (*close_receive)(void *comm);
	int (*close_listener)(void *listener);
};

// All have one tag, so only their order tells them apart.
static const int sizes[IN_FLIGHT] = {LARGEST, 0, 1, 1 << 20, 1025, 512 << 10, 8193, 65537};
static struct plugin *plugin;

static void log_line(int level, unsigned long flags, const char *file, int line, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
}

static char pattern_at(int message, int i)
{
	return (char)((i * 2654435761u >> 13) + message);
}

static void *accept_peer(const char *path)
{
	char handle[HANDLE_BYTES] = {0}, *partial;
	void *listener = NULL, *comm = NULL;
	assert(plugin->listen(0, handle, &listener) == 0);
	assert(asprintf(&partial, "%s.partial", path) > 0);
	FILE *file = fopen(partial, "w");
	assert(fwrite(handle, sizeof(handle), 1, file) == 1 && fclose(file) == 0 && rename(partial, path) == 0);
	while (!comm)
		assert(plugin->accept(listener, &comm) == 0);
	assert(plugin->close_listener(listener) == 0);
	return comm;
}

static void *connect_to_peer(const char *path)
{
	char handle[HANDLE_BYTES];
	void *comm = NULL;
	FILE *file;
	while (!(file = fopen(path, "r")))
		usleep(10000);
	assert(fread(handle, sizeof(handle), 1, file) == 1);
	while (!comm)
		assert(plugin->connect(0, handle, &comm) == 0);
	return comm;
}

static void transfer(void *comm, bool sending)
{
	void *buffers[IN_FLIGHT], *regions[IN_FLIGHT], *requests[IN_FLIGHT] = {0};
	for (int m = 0; m < IN_FLIGHT; m++) {
		char *buffer = buffers[m] = aligned_alloc(4096, LARGEST);
		for (int i = 0; sending && i < sizes[m]; i++)
			buffer[i] = pattern_at(m, i);
		assert(plugin->add_region(comm, buffer, LARGEST, HOST_MEMORY, &regions[m]) == 0);
	}
	for (int m = 0; m < IN_FLIGHT; m++)
		for (int room = LARGEST, tag = 0; !requests[m];)
			assert((sending ? plugin->send(comm, buffers[m], sizes[m], tag, regions[m], &requests[m])
			                : plugin->receive(comm, 1, &buffers[m], &room, &tag, &regions[m], &requests[m])) == 0);
	for (int m = 0; m < IN_FLIGHT; m++) {
		int done = 0, size = -1;
		while (!done)
			assert(plugin->test(requests[m], &done, &size) == 0);
		assert(sending || size == sizes[m]);
		for (int i = 0; i < sizes[m]; i++)
			assert(((char *)buffers[m])[i] == pattern_at(m, i));
		assert(plugin->remove_region(comm, regions[m]) == 0);
	}
}

int main(int argc, char **argv)
{
	assert(argc == 4);
	void *library = dlopen(argv[1], RTLD_NOW);
	if (!library || !(plugin = dlsym(library, "ncclNetPlugin_v6"))) {
		fprintf(stderr, "%s\n", dlerror());
		return 1;
	}
	int devices;
	bool sending = strcmp(argv[2], "send") == 0;
	assert(plugin->init(log_line) == 0 && plugin->devices(&devices) == 0 && devices == 1);
	void *comm = sending ? connect_to_peer(argv[3]) : accept_peer(argv[3]);
	transfer(comm, sending);
	assert((sending ? plugin->close_send(comm) : plugin->close_receive(comm)) == 0);
	assert(plugin->finish() == 0);
	printf("%d messages verified\n", IN_FLIGHT);
	return 0;
}
