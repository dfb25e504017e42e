// The CUDA driver, opened at run time: copies, and a pool of pinned host memory.
// The declarations follow the driver API's reference, so building needs no SDK.
#include <dlfcn.h>

#include "provider.h"

typedef int CUresult;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;

enum {
	CU_STREAM_NON_BLOCKING = 1,
	CU_MEMHOSTALLOC_PORTABLE = 1,
	CU_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6,
};

#define DRIVER_FUNCTIONS(X)                                                  \
	X(cuInit, unsigned flags)                                                \
	X(cuDeviceGet, CUdevice *device, int ordinal)                            \
	X(cuDevicePrimaryCtxRetain, CUcontext *context, CUdevice device)         \
	X(cuCtxPushCurrent_v2, CUcontext context)                                \
	X(cuCtxPopCurrent_v2, CUcontext *context)                                \
	X(cuStreamCreate, CUstream *stream, unsigned flags)                      \
	X(cuStreamSynchronize, CUstream stream)                                  \
	X(cuMemcpyAsync, CUdeviceptr to, CUdeviceptr from, size_t n, CUstream s) \
	X(cuMemHostAlloc, void **memory, size_t length, unsigned flags)          \
	X(cuMemFreeHost, void *memory)                                           \
	X(cuPointerSetAttribute, const void *value, int attribute, CUdeviceptr pointer)

#define DRIVER_POINTER(name, ...) CUresult (*name)(__VA_ARGS__);
static struct {
	DRIVER_FUNCTIONS(DRIVER_POINTER)
} driver;

// A device stays open for the life of the process.
struct cuda_device {
	CUcontext context;
	CUstream stream; // does not wait for the application's kernels
};

enum {
	MAX_DEVICES = 64,
	MIN_CLASS = 12, // pinned buffers come in sizes of 1 << class
	MAX_CLASS = 28,
	MAX_POOLED = 512 << 20,
};

struct pooled {
	SLIST_ENTRY(pooled) link;
};

static bool available;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // guards what follows
static struct cuda_device devices[MAX_DEVICES];
static SLIST_HEAD(, pooled) pool[MAX_CLASS + 1];
static size_t pooled_bytes;

static void load(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
	if (!library)
		return;
#define BIND(name, ...)                         \
	if (!(driver.name = dlsym(library, #name))) \
		return;
	DRIVER_FUNCTIONS(BIND)
	available = driver.cuInit(0) == 0; // it fails if there is no device
}

bool cuda_available(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, load);
	return available;
}

static void pop_context(void)
{
	CUcontext ours;
	driver.cuCtxPopCurrent_v2(&ours);
}

static CUresult prepare_device(struct cuda_device *device, int ordinal, const void *memory)
{
	CUdevice handle;
	CUresult result = 0;
	if (!device->context)
		result = driver.cuDeviceGet(&handle, ordinal) ?: driver.cuDevicePrimaryCtxRetain(&device->context, handle);
	if (result || (result = driver.cuCtxPushCurrent_v2(device->context)))
		return result;
	if (!device->stream)
		result = driver.cuStreamCreate(&device->stream, CU_STREAM_NON_BLOCKING);
	// Without this, cudaMemcpy may return before the bytes that the application
	// goes on to send have reached the device. Memory that the application maps
	// itself does not take the attribute, so a failure is no reason to refuse it.
	driver.cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, (uintptr_t)memory);
	pop_context();
	return result;
}

int cuda_open_device(int ordinal, const void *memory, struct cuda_device **device)
{
	if (!cuda_available() || ordinal < 0 || ordinal >= MAX_DEVICES)
		return -FI_ENODEV;
	*device = &devices[ordinal];
	pthread_mutex_lock(&lock);
	CUresult result = prepare_device(*device, ordinal, memory);
	pthread_mutex_unlock(&lock);
	if (result)
		alert("cannot open CUDA device %d: driver error %d", ordinal, result);
	return result ? -FI_ENODEV : 0;
}

int cuda_copy(struct cuda_device *device, void *to, const void *from, size_t length)
{
	CUresult result = driver.cuCtxPushCurrent_v2(device->context);
	if (result == 0) {
		result = driver.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, length, device->stream)
		      ?: driver.cuStreamSynchronize(device->stream);
		pop_context();
	}
	if (result)
		alert("cannot copy %zu bytes to or from device memory: CUDA driver error %d", length, result);
	return result ? -FI_EIO : 0;
}

static int class_of(size_t length)
{
	return length <= (size_t)1 << MIN_CLASS ? MIN_CLASS : 64 - __builtin_clzll(length - 1);
}

void *cuda_get_pinned(struct cuda_device *device, size_t length)
{
	int class = class_of(length);
	void *memory = NULL;
	if (class <= MAX_CLASS) {
		length = (size_t)1 << class;
		pthread_mutex_lock(&lock);
		if ((memory = SLIST_FIRST(&pool[class]))) {
			SLIST_REMOVE_HEAD(&pool[class], link);
			pooled_bytes -= length;
		}
		pthread_mutex_unlock(&lock);
	}
	if (memory || driver.cuCtxPushCurrent_v2(device->context) != 0)
		return memory;
	CUresult result = driver.cuMemHostAlloc(&memory, length, CU_MEMHOSTALLOC_PORTABLE);
	pop_context();
	return result ? NULL : memory;
}

void cuda_put_pinned(struct cuda_device *device, void *memory, size_t length)
{
	int class = class_of(length);
	pthread_mutex_lock(&lock);
	bool keep = class <= MAX_CLASS && pooled_bytes + ((size_t)1 << class) <= MAX_POOLED;
	if (keep) {
		SLIST_INSERT_HEAD(&pool[class], (struct pooled *)memory, link);
		pooled_bytes += (size_t)1 << class;
	}
	pthread_mutex_unlock(&lock);
	if (!keep && driver.cuCtxPushCurrent_v2(device->context) == 0) {
		driver.cuMemFreeHost(memory);
		pop_context();
	}
}
