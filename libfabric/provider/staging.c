// Messages in device memory pass through pinned host memory.
//
// One thread per domain makes the copies, in order and without the domain's
// lock, so one message is on the wire while the next is being copied. A send is
// posted after its copy; a receive is completed after its copy.
#include "provider.h"

struct staging {
	STAILQ_ENTRY(staging) link; // in the stager's queue, then in endpoint.copied
	struct endpoint *ep;
	struct request *request;
	struct core_op op;               // on host
	struct core_completion finished; // of a receive, or of a send that failed here
	struct iovec host;
	struct cuda_device *device; // any one of devices
	size_t count;
	struct iovec pieces[IOV_LIMIT];
	struct cuda_device *devices[IOV_LIMIT]; // NULL for a piece in host memory
};

struct stager {
	pthread_t thread;
	pthread_cond_t work;
	STAILQ_HEAD(, staging) queue;
	bool stopping;
};

bool uses_device(const struct call *call)
{
	for (size_t i = 0; call->descriptors && i < call->op.iov_count; i++)
		if (call->descriptors[i] && call->op.iov[i].iov_len > 0)
			return true;
	return false;
}

static bool is_receive(const struct staging *s)
{
	return s->op.flags & FI_RECV;
}

static void copy_pieces(struct staging *s)
{
	size_t left = is_receive(s) ? s->finished.length : s->host.iov_len;
	char *host = s->host.iov_base;
	for (size_t i = 0; i < s->count && left > 0; i++) {
		size_t length = MIN(left, s->pieces[i].iov_len);
		void *to = is_receive(s) ? s->pieces[i].iov_base : host;
		const void *from = is_receive(s) ? host : s->pieces[i].iov_base;
		if (!s->devices[i]) {
			memcpy(to, from, length);
		} else if (cuda_copy(s->devices[i], to, from, length) != 0) {
			s->finished.error = FI_EIO;
			s->finished.status = STATUS_DEVICE_COPY;
			return;
		}
		host += length;
		left -= length;
	}
}

// resume_staged posts the copied sends and completes the copied receives, in
// order within each kind, as far as the core and the queues have room.
void resume_staged(struct endpoint *ep)
{
	bool core_full = false;
	for (struct staging *s = STAILQ_FIRST(&ep->copied), *next; s && make_room(ep, 1); s = next) {
		next = STAILQ_NEXT(s, link);
		bool posting = !is_receive(s) && !s->finished.error;
		int error = !posting ? 0 : core_full ? -FI_EAGAIN : core.post(ep->handle, &s->op);
		if (error == -FI_EAGAIN) {
			core_full = true;
			continue;
		}
		STAILQ_REMOVE(&ep->copied, s, staging, link);
		ep->staged_sends -= !is_receive(s);
		if (error)
			s->finished.error = -error;
		if (!posting || error) {
			struct core_completion finished = s->finished; // complete frees s
			complete(ep, s->request, &finished);
		}
	}
}

static void *run_stager(void *argument)
{
	struct domain *domain = argument;
	struct stager *stager = domain->stager;
	pthread_mutex_lock(&domain->lock);
	while (!stager->stopping) {
		struct staging *s = STAILQ_FIRST(&stager->queue);
		if (!s) {
			pthread_cond_wait(&stager->work, &domain->lock);
			continue;
		}
		STAILQ_REMOVE_HEAD(&stager->queue, link);
		struct endpoint *ep = s->ep;
		if (!ep->closing) {
			leave(domain);
			copy_pieces(s);
			pthread_mutex_lock(&domain->lock);
		}
		ep->copying--;
		if (ep->closing) {
			pthread_cond_broadcast(&domain->changed);
			continue;
		}
		STAILQ_INSERT_TAIL(&ep->copied, s, link);
		resume_staged(ep);
	}
	leave(domain);
	return NULL;
}

static int start_stager(struct domain *domain)
{
	if (domain->stager)
		return 0;
	struct stager *stager = domain->stager = calloc(1, sizeof(*stager));
	if (!stager)
		return -FI_ENOMEM;
	init_condition(&stager->work);
	STAILQ_INIT(&stager->queue);
	int error = start_thread(&stager->thread, run_stager, domain);
	if (error) {
		free(stager);
		domain->stager = NULL;
	}
	return error;
}

void stop_stager(struct domain *domain)
{
	struct stager *stager = domain->stager;
	if (!stager)
		return;
	pthread_mutex_lock(&domain->lock);
	stager->stopping = true;
	pthread_cond_signal(&stager->work);
	leave(domain);
	pthread_join(stager->thread, NULL);
	pthread_cond_destroy(&stager->work);
	free(stager);
}

static void enqueue(struct staging *s)
{
	struct stager *stager = s->ep->domain->stager;
	s->ep->copying++;
	STAILQ_INSERT_TAIL(&stager->queue, s, link);
	pthread_cond_signal(&stager->work);
}

static struct staging *new_staging(struct endpoint *ep, struct request *request, const struct call *call)
{
	struct staging *s = calloc(1, sizeof(*s));
	if (!s)
		return NULL;
	*s = (struct staging){.ep = ep, .request = request, .op = call->op, .count = call->op.iov_count};
	for (size_t i = 0; i < s->count; i++) {
		const struct region *region = call->descriptors[i];
		s->pieces[i] = call->op.iov[i];
		if (region && s->pieces[i].iov_len > 0)
			s->device = s->devices[i] = region->device;
	}
	s->host.iov_len = total_length(s->pieces, s->count);
	s->host.iov_base = cuda_get_pinned(s->device, s->host.iov_len);
	s->op.iov = &s->host;
	s->op.iov_count = 1;
	if (s->host.iov_base)
		return s;
	free(s);
	return NULL;
}

void free_staging(struct staging *s)
{
	cuda_put_pinned(s->device, s->host.iov_base, s->host.iov_len);
	free(s);
}

int stage_call(struct endpoint *ep, struct request *request, const struct call *call)
{
	uint64_t flags = call->op.flags;
	if (flags & FI_MULTI_RECV)
		return -FI_EOPNOTSUPP;
	if (flags & FI_SEND && ep->staged_sends >= (flags & FI_INJECT ? 1 : TRANSMIT_DEPTH))
		return -FI_EAGAIN;
	int error = start_stager(ep->domain);
	if (error)
		return error;
	struct staging *s = request->staging = request->staging ?: new_staging(ep, request, call);
	if (!s)
		return -FI_ENOMEM;
	if (flags & FI_INJECT) // the buffer is the caller's again when we return
		copy_pieces(s);
	if (flags & (FI_RECV | FI_INJECT))
		return -s->finished.error ?: core.post(ep->handle, &s->op);
	ep->staged_sends++;
	enqueue(s);
	return 0;
}

bool stage_completion(struct request *request, const struct core_completion *completion)
{
	struct staging *s = request->staging;
	if (!is_receive(s) || completion->length == 0)
		return false;
	s->finished = *completion;
	enqueue(s);
	return true;
}
