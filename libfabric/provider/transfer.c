// The path of every operation: from a call into the core, and from the core's
// completion into a queue and a counter.
#include <limits.h>

#include "provider.h"

#define DIRECTIONS (FI_SEND | FI_RECV | FI_READ | FI_WRITE)
#define KIND_FLAGS (MESSAGE_CAPS | MEMORY_CAPS | DIRECTIONS)

// A call may carry any flag that we know, but only those of its side apply:
// MPICH, for one, peeks with FI_REMOTE_CQ_DATA.
#define TRANSMIT_CALL_FLAGS (TRANSMIT_FLAGS | FI_REMOTE_CQ_DATA | FI_FENCE | FI_MORE)
#define RECEIVE_CALL_FLAGS (RECEIVE_FLAGS | FI_PEEK | FI_CLAIM | FI_DISCARD | FI_MORE)
#define KNOWN_FLAGS (TRANSMIT_CALL_FLAGS | RECEIVE_CALL_FLAGS | KIND_FLAGS)

static struct request *new_request(struct endpoint *ep)
{
	struct request *request = LIST_FIRST(&ep->spare);
	if (request)
		LIST_REMOVE(request, link);
	else if (!(request = malloc(sizeof(*request))))
		return NULL;
	LIST_INSERT_HEAD(&ep->live, request, link);
	request->staging = NULL;
	return request;
}

static void recycle(struct endpoint *ep, struct request *request)
{
	if (request->staging)
		free_staging(request->staging);
	LIST_REMOVE(request, link);
	LIST_INSERT_HEAD(&ep->spare, request, link);
}

void free_requests(struct endpoint *ep)
{
	while (!LIST_EMPTY(&ep->live))
		recycle(ep, LIST_FIRST(&ep->live));
	for (struct request *request; (request = LIST_FIRST(&ep->spare)); free(request))
		LIST_REMOVE(request, link);
}

size_t total_length(const struct iovec *iov, size_t count)
{
	size_t total = 0;
	for (size_t i = 0; i < count; i++)
		if (__builtin_add_overflow(total, iov[i].iov_len, &total))
			return SIZE_MAX;
	return total;
}

// A claimed message's ticket travels from the peek to the receive in the
// fi_context that the application must give to both.
static uint64_t *ticket_in(void *context)
{
	return (uint64_t *)((struct fi_context *)context)->internal;
}

static int prepare_receive(const struct endpoint *ep, struct call *call)
{
	struct core_op *op = &call->op;
	op->flags |= (call->flags & RECEIVE_CALL_FLAGS) | ep->receive.forced;
	if (op->flags & FI_TAGGED)
		op->flags &= ~FI_MULTI_RECV;
	if (op->flags & (FI_PEEK | FI_DISCARD)) {
		op->iov_count = 0;
		op->flags |= FI_COMPLETION;
	}
	if ((op->flags & FI_CLAIM && !call->context) || (op->flags & FI_MULTI_RECV && op->iov_count != 1))
		return -FI_EINVAL;
	if ((op->flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM) {
		op->key = *ticket_in(call->context);
		return 0;
	}
	if (!(ep->caps & FI_DIRECTED_RECV) || call->address == FI_ADDR_UNSPEC)
		return 0;
	op->peer = av_peer(ep->av, call->address);
	return op->peer ? 0 : -FI_EINVAL;
}

static bool is_injected(uint64_t flags)
{
	return (flags & (FI_INJECT | FI_COMPLETION)) == FI_INJECT;
}

static int prepare_transmit(const struct endpoint *ep, struct call *call)
{
	struct core_op *op = &call->op;
	op->flags |= call->flags & TRANSMIT_CALL_FLAGS;
	op->flags |= call->silent ? FI_INJECT : ep->transmit.forced;
	if (op->flags & FI_RMA && op->flags & FI_READ)
		op->flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
	if (op->flags & FI_INJECT && total_length(op->iov, op->iov_count) > INJECT_SIZE)
		return -FI_EMSGSIZE;
	if (ep->datagram && total_length(op->iov, op->iov_count) > DATAGRAM_SIZE)
		return -FI_EMSGSIZE;
	op->datagram = ep->datagram;
	op->unhurried = is_injected(op->flags) && op->flags & FI_SEND && !ep->counters[COUNT_SEND];
	op->ordered = ep->order & (op->flags & FI_SEND ? SEND_ORDERS : op->flags & FI_RMA ? RMA_ORDERS : ATOMIC_ORDERS);
	op->peer = av_peer(ep->av, call->address);
	return op->peer ? 0 : -FI_EINVAL;
}

static int prepare(const struct endpoint *ep, struct call *call)
{
	if (!ep->enabled)
		return -FI_EOPBADSTATE;
	if (call->flags & ~KNOWN_FLAGS)
		return -FI_EBADFLAGS;
	if (call->op.iov_count > IOV_LIMIT)
		return -FI_EINVAL;
	if ((ep->datagram && !(call->op.flags & FI_MSG)) || (ep->domain->device_memory && call->op.flags & MEMORY_CAPS))
		return -FI_EOPNOTSUPP;
	bool receive = call->op.flags & FI_RECV;
	if (!(receive ? ep->receive.cq : ep->transmit.cq))
		return -FI_ENOCQ;
	int error = receive ? prepare_receive(ep, call) : prepare_transmit(ep, call);
	for (size_t i = 0; i < call->op.iov_count && !error; i++)
		if (!call->op.iov[i].iov_base && call->op.iov[i].iov_len)
			error = -FI_EINVAL;
	return error ?: total_length(call->op.iov, call->op.iov_count) > SSIZE_MAX ? -FI_EMSGSIZE : 0;
}

static int post(struct endpoint *ep, struct request *request, struct call *call)
{
	if (ep->domain->device_memory && uses_device(call))
		return stage_call(ep, request, call);
	if (ep->staged_sends > 0 && !(call->op.flags & FI_RECV))
		return -FI_EAGAIN; // it must not overtake them
	return core.post(ep->handle, &call->op);
}

static int accept_call(struct endpoint *ep, struct call *call)
{
	struct request *request = new_request(ep);
	if (!request)
		return -FI_ENOMEM;
	request->context = call->context;
	request->flags = call->op.flags;
	request->buffer = call->op.iov_count > 0 ? call->op.iov[0].iov_base : NULL;
	call->op.id = (uintptr_t)request;
	int error = post(ep, request, call);
	// A program that only injects has no reason to poll.
	if (error == -FI_EAGAIN && progress_endpoint(ep))
		error = post(ep, request, call);
	if (error)
		recycle(ep, request);
	else
		ep->injected += is_injected(request->flags);
	return error;
}

ssize_t submit(struct fid_ep *fid, struct call *call)
{
	struct endpoint *ep = endpoint_of(fid);
	if (!enter(ep->domain))
		return -FI_EOPBADSTATE;
	int error = prepare(ep, call) ?: accept_call(ep, call);
	if (error == -FI_EAGAIN)
		leave_idle(ep->domain);
	else
		leave(ep->domain);
	return error;
}

static struct entry entry_for(const struct endpoint *ep, const struct core_completion *c, uint64_t flags)
{
	return (struct entry){
		.tagged = {.flags = flags | c->flags, .len = c->length, .data = c->data, .tag = c->tag},
		.source = ep->caps & FI_SOURCE && !(flags & (FI_SEND | FI_READ | FI_WRITE)) ? av_source(ep->av, c->peer)
		                                                                            : FI_ADDR_NOTAVAIL,
		.excess = c->excess,
		.error = c->error,
		.status = c->status,
	};
}

// explain tells the cause of the first failure that is not a matter of routine.
// MPI and NCCL print only an error number, and give up.
static void explain(struct endpoint *ep, const struct core_completion *c)
{
	if (ep->alerted || c->error == FI_ETRUNC || c->error == FI_ENOMSG || c->error == FI_ECANCELED ||
	    c->status == STATUS_DEVICE_COPY)
		return;
	char cause[512], peer[128] = "a peer";
	fi_addr_t address = av_source(ep->av, c->peer);
	if (address != FI_ADDR_NOTAVAIL)
		core.format(&ep->av->names[address], peer, sizeof(peer));
	core.describe(c->status, cause, sizeof(cause));
	alert("an operation with %s failed: %s", peer, cause);
	ep->alerted = true;
}

static struct counter *counter_for(const struct endpoint *ep, uint64_t flags)
{
	if (flags & FI_RECV)
		return flags & (FI_PEEK | FI_DISCARD) ? NULL : ep->counters[COUNT_RECEIVE];
	return ep->counters[flags & FI_SEND ? COUNT_SEND : flags & FI_READ ? COUNT_READ : COUNT_WRITE];
}

void complete(struct endpoint *ep, struct request *request, const struct core_completion *c)
{
	uint64_t flags = request->flags;
	bool released = c->flags & FI_MULTI_RECV;
	if (c->error)
		explain(ep, c);
	else if (flags & FI_PEEK && flags & FI_CLAIM)
		*ticket_in(request->context) = c->ticket;

	if (flags & FI_COMPLETION || c->error || released) {
		struct entry entry = entry_for(ep, c, flags & KIND_FLAGS);
		entry.tagged.op_context = request->context;
		if (flags & FI_RECV && request->buffer)
			entry.tagged.buf = request->buffer + c->offset;
		cq_push(flags & FI_RECV ? ep->receive.cq : ep->transmit.cq, &entry);
	}
	struct counter *counter = counter_for(ep, flags);
	if (counter)
		count_completion(counter, c->error);
	ep->injected -= is_injected(flags);
	if (released || !(flags & FI_MULTI_RECV))
		recycle(ep, request);
}

static void dispatch(struct endpoint *ep, const struct core_completion *c)
{
	struct request *request = (struct request *)c->id;
	if (!request && ep->receive.cq) {
		struct entry entry = entry_for(ep, c, FI_REMOTE_WRITE);
		cq_push(ep->receive.cq, &entry);
	} else if (request && !(request->staging && stage_completion(request, c))) {
		complete(ep, request, c);
	}
}

bool make_room(struct endpoint *ep, size_t entries)
{
	return (!ep->transmit.cq || cq_reserve(ep->transmit.cq, entries)) &&
	       (!ep->receive.cq || cq_reserve(ep->receive.cq, entries));
}

bool progress_endpoint(struct endpoint *ep)
{
	if (!STAILQ_EMPTY(&ep->copied))
		resume_staged(ep);
	// Silent completions may hide a wanted one, so a full batch is not the end.
	struct core_completion batch[CORE_BATCH];
	int count = CORE_BATCH;
	for (int polled = 0; count == CORE_BATCH && polled < TRANSMIT_DEPTH; polled += count) {
		if (!make_room(ep, CORE_BATCH))
			return false;
		count = core.poll(ep->handle, batch);
		if (count > 0)
			ep->domain->idle_polls = 0;
		for (int i = 0; i < count; i++)
			dispatch(ep, &batch[i]);
	}
	return count >= 0;
}

static bool feeds(const struct endpoint *ep, const struct sink *sink)
{
	if ((ep->transmit.cq && &ep->transmit.cq->sink == sink) || (ep->receive.cq && &ep->receive.cq->sink == sink))
		return true;
	for (int i = 0; i < COUNTERS; i++)
		if (ep->counters[i] && &ep->counters[i]->sink == sink)
			return true;
	return false;
}

void progress_sink(struct sink *sink)
{
	struct endpoint *ep;
	LIST_FOREACH(ep, &sink->domain->endpoints, link)
		if (feeds(ep, sink))
			progress_endpoint(ep);
}
