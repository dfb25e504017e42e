// The message and tagged calls. Each is a special case of one of two functions.
#include "provider.h"

static ssize_t transfer(struct fid_ep *ep, uint64_t kind, const struct fi_msg_tagged *m, uint64_t flags)
{
	return submit(ep, &(struct call){
		.op = {.flags = kind, .iov = m->msg_iov, .iov_count = m->iov_count, .tag = m->tag, .ignore = m->ignore,
		       .data = m->data},
		.flags = flags, .address = m->addr, .descriptors = m->desc, .context = m->context});
}

static ssize_t inject_any(struct fid_ep *ep, uint64_t kind, const void *buffer, size_t length, fi_addr_t to,
                          uint64_t tag, uint64_t data, uint64_t flags)
{
	return submit(ep, &(struct call){
		.op = {.flags = kind | FI_SEND, .iov = BUFFER(buffer, length), .iov_count = 1, .tag = tag, .data = data},
		.flags = flags, .address = to, .silent = true});
}

static ssize_t receive_message(struct fid_ep *ep, const struct fi_msg *m, uint64_t flags)
{
	struct fi_msg_tagged whole = {m->msg_iov, m->desc, m->iov_count, m->addr, .context = m->context};
	return transfer(ep, FI_MSG | FI_RECV, &whole, flags);
}

static ssize_t receive_vector(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count, fi_addr_t from,
                              void *context)
{
	return receive_message(ep, &(struct fi_msg){iov, desc, count, from, context, 0}, endpoint_of(ep)->receive.flags);
}

static ssize_t receive_buffer(struct fid_ep *ep, void *buffer, size_t length, void *desc, fi_addr_t from, void *context)
{
	return receive_vector(ep, BUFFER(buffer, length), &desc, 1, from, context);
}

static ssize_t send_message(struct fid_ep *ep, const struct fi_msg *m, uint64_t flags)
{
	struct fi_msg_tagged whole = {m->msg_iov, m->desc, m->iov_count, m->addr, .context = m->context, .data = m->data};
	return transfer(ep, FI_MSG | FI_SEND, &whole, flags);
}

static ssize_t send_vector(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count, fi_addr_t to,
                           void *context)
{
	return send_message(ep, &(struct fi_msg){iov, desc, count, to, context, 0}, endpoint_of(ep)->transmit.flags);
}

static ssize_t send_buffer(struct fid_ep *ep, const void *buffer, size_t length, void *desc, fi_addr_t to,
                           void *context)
{
	return send_vector(ep, BUFFER(buffer, length), &desc, 1, to, context);
}

static ssize_t send_data(struct fid_ep *ep, const void *buffer, size_t length, void *desc, uint64_t data, fi_addr_t to,
                         void *context)
{
	struct fi_msg m = {BUFFER(buffer, length), &desc, 1, to, context, data};
	return send_message(ep, &m, endpoint_of(ep)->transmit.flags | FI_REMOTE_CQ_DATA);
}

static ssize_t inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t to)
{
	return inject_any(ep, FI_MSG, buffer, length, to, 0, 0, 0);
}

static ssize_t inject_data(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data, fi_addr_t to)
{
	return inject_any(ep, FI_MSG, buffer, length, to, 0, data, FI_REMOTE_CQ_DATA);
}

struct fi_ops_msg message_ops = {
	.size = sizeof(message_ops),
	.recv = receive_buffer,
	.recvv = receive_vector,
	.recvmsg = receive_message,
	.send = send_buffer,
	.sendv = send_vector,
	.sendmsg = send_message,
	.inject = inject,
	.senddata = send_data,
	.injectdata = inject_data,
};

static ssize_t tagged_receive_message(struct fid_ep *ep, const struct fi_msg_tagged *m, uint64_t flags)
{
	return transfer(ep, FI_TAGGED | FI_RECV, m, flags);
}

static ssize_t tagged_receive_vector(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                                     fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
	struct fi_msg_tagged m = {iov, desc, count, from, tag, ignore, context, 0};
	return tagged_receive_message(ep, &m, endpoint_of(ep)->receive.flags);
}

static ssize_t tagged_receive_buffer(struct fid_ep *ep, void *buffer, size_t length, void *desc, fi_addr_t from,
                                     uint64_t tag, uint64_t ignore, void *context)
{
	return tagged_receive_vector(ep, BUFFER(buffer, length), &desc, 1, from, tag, ignore, context);
}

static ssize_t tagged_send_message(struct fid_ep *ep, const struct fi_msg_tagged *m, uint64_t flags)
{
	return transfer(ep, FI_TAGGED | FI_SEND, m, flags);
}

static ssize_t tagged_send_vector(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count, fi_addr_t to,
                                  uint64_t tag, void *context)
{
	struct fi_msg_tagged m = {iov, desc, count, to, tag, 0, context, 0};
	return tagged_send_message(ep, &m, endpoint_of(ep)->transmit.flags);
}

static ssize_t tagged_send_buffer(struct fid_ep *ep, const void *buffer, size_t length, void *desc, fi_addr_t to,
                                  uint64_t tag, void *context)
{
	return tagged_send_vector(ep, BUFFER(buffer, length), &desc, 1, to, tag, context);
}

static ssize_t tagged_send_data(struct fid_ep *ep, const void *buffer, size_t length, void *desc, uint64_t data,
                                fi_addr_t to, uint64_t tag, void *context)
{
	struct fi_msg_tagged m = {BUFFER(buffer, length), &desc, 1, to, tag, 0, context, data};
	return tagged_send_message(ep, &m, endpoint_of(ep)->transmit.flags | FI_REMOTE_CQ_DATA);
}

static ssize_t tagged_inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t to, uint64_t tag)
{
	return inject_any(ep, FI_TAGGED, buffer, length, to, tag, 0, 0);
}

static ssize_t tagged_inject_data(struct fid_ep *ep, const void *buffer, size_t length, uint64_t data, fi_addr_t to,
                                  uint64_t tag)
{
	return inject_any(ep, FI_TAGGED, buffer, length, to, tag, data, FI_REMOTE_CQ_DATA);
}

struct fi_ops_tagged tagged_ops = {
	.size = sizeof(tagged_ops),
	.recv = tagged_receive_buffer,
	.recvv = tagged_receive_vector,
	.recvmsg = tagged_receive_message,
	.send = tagged_send_buffer,
	.sendv = tagged_send_vector,
	.sendmsg = tagged_send_message,
	.inject = tagged_inject,
	.senddata = tagged_send_data,
	.injectdata = tagged_inject_data,
};
