// Opens libfabric at run time, uses the provider and unloads it again, twice.
#include <assert.h>
#include <dlfcn.h>
#include <rdma/fi_domain.h>
#include <unistd.h>

int main(void)
{
	for (int round = 0; round < 2; round++) {
		void *library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_LOCAL);
		assert(library);
		__typeof__(fi_getinfo) *get_info = dlsym(library, "fi_getinfo");
		__typeof__(fi_fabric) *open_fabric = dlsym(library, "fi_fabric");
		struct fi_info *info;
		struct fid_fabric *fabric;
		struct fid_domain *domain;
		assert(get_info(FI_VERSION(1, 17), NULL, NULL, 0, NULL, &info) == 0);
		assert(open_fabric(info->fabric_attr, &fabric, NULL) == 0);
		assert(fi_domain(fabric, info, &domain, NULL) == 0);
		if (round == 0) // the second one is still open at exit
			assert(fi_close(&domain->fid) == 0);
		assert(dlclose(library) == 0);
		usleep(50000);
	}
	return 0;
}
