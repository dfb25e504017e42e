// Memory registration. Only regions that peers may reach concern the core, and
// only device memory has a descriptor.
#include <limits.h>

#include "provider.h"

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

static int close_region(struct fid *fid)
{
	struct region *region = container_of(fid, struct region, fid.fid);
	if (forked)
		return -FI_EOPBADSTATE;
	if (region->handle) {
		core.close(region->handle);
		core.release(region->handle);
	}
	region->domain->users--;
	free(region);
	return 0;
}

static struct fi_ops region_fid_ops = FID_OPS(close_region, UNSUPPORTED, UNSUPPORTED);

static int expose(struct region *region, const struct fi_mr_attr *attr, struct iovec memory)
{
	uint32_t job;
	if (attr->requested_key >> 8 * KEY_BYTES)
		return -FI_EKEYREJECTED;
	// MPICH tries the whole address space for a dynamic window, and copes with a refusal.
	if ((!memory.iov_base && memory.iov_len) || memory.iov_len > SSIZE_MAX)
		return -FI_EINVAL;
	return read_job(attr->auth_key, attr->auth_key_size, &job)
	    ?: core.region(region->domain->handle, &memory, attr->access, attr->requested_key, job, &region->handle);
}

static int attach(struct region *region, const struct fi_mr_attr *attr)
{
	struct iovec memory = attr->iov_count ? attr->mr_iov[0] : (struct iovec){0};
	if (attr->iface == FI_HMEM_SYSTEM)
		return attr->access & REMOTE_ACCESS ? expose(region, attr, memory) : 0;
	if (attr->iface != FI_HMEM_CUDA || !region->domain->device_memory)
		return -FI_ENOSYS;
	// The domain has no FI_RMA, so remote rights mean nothing. Open MPI asks for them anyway.
	region->fid.mem_desc = region;
	return cuda_open_device(attr->device.cuda, memory.iov_base, &region->device);
}

static int register_attributes(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **fid)
{
	if (forked)
		return -FI_EOPBADSTATE;
	if (flags & ~(FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC))
		return -FI_EBADFLAGS;
	if (attr->iov_count > 1 || attr->offset != 0)
		return -FI_EINVAL;
	struct region *region = calloc(1, sizeof(*region));
	if (!region)
		return -FI_ENOMEM;
	region->fid = (struct fid_mr){{FI_CLASS_MR, attr->context, &region_fid_ops}, NULL, attr->requested_key};
	region->domain = container_of(domain, struct domain, fid.fid);
	int error = attach(region, attr);
	if (error) {
		free(region);
		return error;
	}
	region->domain->users++;
	*fid = &region->fid;
	return 0;
}

static int register_vector(struct fid *domain, const struct iovec *iov, size_t count, uint64_t access, uint64_t offset,
                           uint64_t key, uint64_t flags, struct fid_mr **fid, void *context)
{
	struct fi_mr_attr attr = {iov, count, access, offset, key, .context = context};
	return register_attributes(domain, &attr, flags, fid);
}

static int register_buffer(struct fid *domain, const void *buffer, size_t length, uint64_t access, uint64_t offset,
                           uint64_t key, uint64_t flags, struct fid_mr **fid, void *context)
{
	return register_vector(domain, BUFFER(buffer, length), 1, access, offset, key, flags, fid, context);
}

struct fi_ops_mr region_ops = {
	.size = sizeof(region_ops),
	.reg = register_buffer,
	.regv = register_vector,
	.regattr = register_attributes,
};
