// Scenarios in device memory, which are linked with the mock CUDA driver.
#include "mock_cuda.h"
#include "scenarios/harness.h"

static struct fi_info *device_hints(uint64_t caps)
{
	struct fi_info *hints = new_hints(caps | FI_HMEM);
	hints->domain_attr->mr_mode = FI_MR_HMEM | FI_MR_ALLOCATED;
	return hints;
}

static void open_device_pair(struct node *a, struct node *b)
{
	*a = *b = (struct node){.hints = device_hints(FI_MSG | FI_TAGGED)};
	open_pair(a, b);
}

struct device_buffer {
	char *memory;
	void *desc;
};

static struct device_buffer new_device_buffer(struct node *node, size_t length, unsigned seed)
{
	struct iovec iov = {mock_alloc(length), length};
	struct fi_mr_attr attr = {&iov, 1, FI_SEND | FI_RECV, .iface = FI_HMEM_CUDA};
	struct fid_mr *region;
	memcpy(mock_contents(iov.iov_base), new_pattern(length, seed), length);
	OK(fi_mr_regattr(node->domain, &attr, FI_HMEM_DEVICE_ONLY, &region));
	return (struct device_buffer){iov.iov_base, fi_mr_desc(region)};
}

SCENARIO(no_direct_path_is_claimed)
{
	enum { CUDA_API_PERMITTED = 10 };
	struct fi_info *info;
	EQUAL(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, device_hints(FI_MSG | FI_RMA), &info), -FI_ENODATA);
	OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, NULL, &info));
	CHECK(!(info->caps & FI_HMEM));
	struct node a, b;
	open_device_pair(&a, &b);
	EQUAL(a.info->domain_attr->mr_mode, FI_MR_HMEM);
	EQUAL(fi_setopt(&a.ep->fid, FI_OPT_ENDPOINT, CUDA_API_PERMITTED, &(bool){false}, sizeof(bool)), -FI_EOPNOTSUPP);
	EQUAL(fi_setopt(&a.ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &(int){FI_HMEM_P2P_REQUIRED}, sizeof(int)),
	      -FI_EOPNOTSUPP);
}

SCENARIO(device_to_device_reuses_pinned_memory)
{
	const size_t sizes[] = {0, 1, 4097, 3 * MIB + 1};
	struct node a, b;
	open_device_pair(&a, &b);
	int allocations = 0;
	for (int round = 0; round < 2; round++) {
		allocations = mock_pinned_allocations;
		for (size_t i = 0; i < count_of(sizes); i++) {
			struct device_buffer out = new_device_buffer(&a, sizes[i], i), in = new_device_buffer(&b, sizes[i] + 1, 99);
			char beyond = mock_contents(in.memory)[sizes[i]];
			OK(fi_trecv(b.ep, in.memory, sizes[i] + 1, in.desc, 0, i, 0, NULL));
			OK(fi_tsend(a.ep, out.memory, sizes[i], out.desc, 0, i, NULL));
			EQUAL(expect(&b, NULL).len, sizes[i]);
			CHECK(is_pattern(mock_contents(in.memory), sizes[i], i));
			EQUAL(mock_contents(in.memory)[sizes[i]], beyond);
			expect(&a, NULL);
		}
	}
	EQUAL(mock_pinned_allocations, allocations);
}

SCENARIO(a_message_travels_while_the_next_is_copied_and_none_overtakes)
{
	struct node a, b;
	open_device_pair(&a, &b);
	char *in = malloc(MIB);
	mock_copy_budget = 1;
	for (int i = 0; i < 2; i++) {
		struct device_buffer out = new_device_buffer(&a, MIB, i);
		OK(fi_send(a.ep, out.memory, MIB, out.desc, 0, NULL));
	}
	for (int i = 0; i < 3; i++) {
		OK(fi_recv(b.ep, in, MIB, NULL, 0, NULL));
		expect(&b, NULL);
		CHECK(is_pattern(in, MIB, i));
		if (i == 0) {
			EQUAL(fi_send(a.ep, in, MIB, NULL, 0, NULL), -FI_EAGAIN);
			mock_copy_budget = 1;
			POST(&a, fi_send(a.ep, new_pattern(MIB, 2), MIB, NULL, 0, NULL));
		}
	}
}

SCENARIO(vectors_mix_host_and_device_and_inject_copies_at_once)
{
	struct node a, b;
	open_device_pair(&a, &b);
	struct device_buffer out = new_device_buffer(&a, 100, 1), in = new_device_buffer(&b, 60, 2);
	char head[4];
	struct iovec pieces[] = {{"abc", 4}, {out.memory, 100}};
	OK(fi_sendmsg(a.ep, &(struct fi_msg){pieces, (void *[]){NULL, out.desc}, 2}, FI_INJECT));
	memset(mock_contents(out.memory), 0, 100);
	OK(fi_recvv(b.ep, (struct iovec[]){{head, 4}, {in.memory, 60}}, (void *[]){NULL, in.desc}, 2, 0, NULL));
	struct fi_cq_err_entry entry = next(&b);
	CHECK(entry.err == FI_ETRUNC && entry.len == 64 && entry.olen == 40);
	CHECK(strcmp(head, "abc") == 0 && is_pattern(mock_contents(in.memory), 60, 1));
}

SCENARIO(a_failed_copy_is_an_error_entry)
{
	struct node a, b;
	open_device_pair(&a, &b);
	struct device_buffer out = new_device_buffer(&a, 8, 1), in = new_device_buffer(&b, 8, 2);
	mock_copies_fail = true;
	OK(fi_send(a.ep, out.memory, 8, out.desc, 0, NULL));
	EQUAL(next(&a).err, FI_EIO);
	OK(fi_recv(b.ep, in.memory, 8, in.desc, 0, NULL));
	OK(fi_inject(a.ep, "x", 1, 0));
	EQUAL(next(&b).err, FI_EIO);
}

SCENARIO(closing_abandons_staged_operations)
{
	struct node a, b;
	open_device_pair(&a, &b);
	struct device_buffer buffer = new_device_buffer(&a, 4 * MIB, 1);
	for (int i = 0; i < 16; i++) {
		OK(fi_recv(a.ep, buffer.memory, 4 * MIB, buffer.desc, 0, NULL));
		OK(fi_send(a.ep, buffer.memory, 4 * MIB, buffer.desc, 0, NULL));
	}
	OK(fi_close(&a.ep->fid));
	int budget = mock_copy_budget;
	usleep(50000);
	EQUAL(mock_copy_budget, budget);
}
