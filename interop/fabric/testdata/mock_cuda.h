// The controls of the mock CUDA driver.
#include <stdatomic.h>
#include <stddef.h>

// Device memory faults when the processor touches it. mock_contents gives its bytes.
char *mock_alloc(size_t length);
char *mock_contents(const char *device_memory);

extern atomic_int mock_copy_budget; // copies wait while it is 0
extern atomic_bool mock_copies_fail;
extern atomic_int mock_pinned_allocations;
