// The entry point, and the fabric. libfabric runs fi_prov_ini in every program
// on the host, whichever provider it uses, so nothing here loads the core.
#include <stdarg.h>
#include <stdio.h>

#include "parameters.h"
#include "provider.h"

ssize_t unsupported(void)
{
	return -FI_ENOSYS;
}

void alert(const char *format, ...)
{
	char line[1024];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	if (fi_log_enabled(&provider, FI_LOG_WARN, FI_LOG_CORE))
		LOG_WARN("%s\n", line);
	else
		fprintf(stderr, "uet: %s\n", line);
}

static int close_fabric(struct fid *fid)
{
	struct fabric *fabric = container_of(fid, struct fabric, fid.fid);
	if (fabric->users)
		return -FI_EBUSY;
	free(fabric);
	return 0;
}

static struct fi_ops fabric_fid_ops = FID_OPS(close_fabric, UNSUPPORTED, UNSUPPORTED);

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(fabric_ops),
	.domain = open_domain,
	.passive_ep = UNSUPPORTED,
	.eq_open = open_eq,
	.wait_open = UNSUPPORTED,
	.trywait = try_wait,
	.domain2 = UNSUPPORTED,
};

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fid, void *context)
{
	struct fabric *fabric = calloc(1, sizeof(*fabric));
	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid = (struct fid_fabric){{FI_CLASS_FABRIC, context, &fabric_fid_ops}, &fabric_ops, attr->api_version};
	*fid = &fabric->fid;
	return 0;
}

// There is no cleanup function: it would also run when a forked child exits.
struct fi_provider provider = {
	.name = "uet",
	.version = FI_VERSION(1, 0),
	.getinfo = get_info,
	.fabric = open_fabric,
};

FI_EXT_INI
{
	// libfabric skips a provider that declares an older API than the caller
	// asks for. Later versions only append to the structures that we fill.
	provider.fi_version = fi_version();
#define DEFINE(name, help) fi_param_define(&provider, name, FI_PARAM_STRING, "%s", help);
	PARAMETERS(DEFINE)
	return &provider;
}
