// SPDX-License-Identifier: BSD-3-Clause
/* Loading libfabric, and choosing among its providers. */
#include <dlfcn.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "net/path/ofi/ofi.h"

#define LIBRARY "libfabric.so.1"

static struct weft_ofi_library library;
static char load_error[256];

bool weft_ofi_has_nic(void)
{
	glob_t found;
	const int missing =
		glob("{/dev/cxi[0-9]*,/dev/hfi1_*,/sys/bus/pci/drivers/efa/0*}",
		     GLOB_BRACE | GLOB_NOSORT, NULL, &found);

	globfree(&found);
	return !missing;
}

/* The user's own values stand. */
static void set_defaults(void)
{
	/* These libraries would install signal handlers as they load. */
	setenv("IPATH_NO_BACKTRACE", "1", 0);
	setenv("HFI_NO_BACKTRACE", "1", 0);
	/* Its default monitor patches libc, and weft has a cache of its own. */
	setenv("FI_MR_CACHE_MONITOR", "disabled", 0);
	/* Running out of hardware matching would look like a hang. */
	setenv("FI_CXI_RX_MATCH_MODE", "hybrid", 0);
}

static void resolve(void *handle, const char *name, void *function)
{
	void *symbol = dlsym(handle, name);

	if (!symbol)
		snprintf(load_error, sizeof(load_error), "it lacks %s", name);
	memcpy(function, &symbol, sizeof(symbol));
}

/* Never unloaded: its providers leave threads and exit handlers behind. */
static void load(void)
{
	void *handle;

	set_defaults();
	handle = dlopen(LIBRARY, RTLD_NOW | RTLD_NODELETE);
	if (!handle) {
		snprintf(load_error, sizeof(load_error), "%s", dlerror());
		return;
	}
	resolve(handle, "fi_getinfo", &library.getinfo);
	resolve(handle, "fi_dupinfo", &library.dupinfo);
	resolve(handle, "fi_freeinfo", &library.freeinfo);
	resolve(handle, "fi_fabric", &library.fabric);
	resolve(handle, "fi_strerror", &library.strerror);
	resolve(handle, "fi_version", &library.version);
}

/* Offers every mode that weft can honour; the provider says which apply. */
static int query(const char *provider, struct fi_info **list)
{
	const uint32_t version = (uint32_t)weft_min(
		library.version(),
		FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION));
	struct fi_info *hints = library.dupinfo(NULL);
	int err;

	if (!hints)
		return -FI_ENOMEM;
	hints->caps = FI_MSG | FI_RMA | FI_SEND | FI_RECV | FI_READ |
		      FI_REMOTE_READ | FI_MULTI_RECV;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->av_type = FI_AV_TABLE;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR |
				      FI_MR_ALLOCATED | FI_MR_PROV_KEY |
				      FI_MR_ENDPOINT;
	hints->fabric_attr->prov_name = *provider ? strdup(provider) : NULL;
	err = library.getinfo(version, NULL, NULL, 0, hints, list);
	library.freeinfo(hints);
	return err;
}

static bool is_provider(const struct fi_info *info, const char *core)
{
	const char *name = info->fabric_attr->prov_name;

	return strcspn(name, ";") == strlen(core) &&
	       !strncmp(name, core, strlen(core));
}

static bool is_tcp(const struct fi_info *info)
{
	return is_provider(info, "tcp") || is_provider(info, "net");
}

/* A NIC beats tcp, and a native provider beats one under a utility layer. */
static int rank(const struct fi_info *info)
{
	const bool layered = strchr(info->fabric_attr->prov_name, ';');

	/* It cannot leave the node. FI_REMOTE_COMM would also bar loopback. */
	if (is_provider(info, "shm") || is_provider(info, "sm2"))
		return 0;
	if (is_provider(info, "udp") || is_provider(info, "sockets"))
		return 1;
	return (is_tcp(info) ? 2 : 4) + !layered;
}

static const struct fi_info *pick(const struct fi_info *list,
				  const char *domain, bool tcp_only,
				  struct weft_text *report)
{
	const struct fi_info *best = NULL;

	for (const struct fi_info *info = list; info; info = info->next) {
		char line[128];

		snprintf(line, sizeof(line), "%s on %s\n",
			 info->fabric_attr->prov_name, info->domain_attr->name);
		if (!strstr(report->data, line) &&
		    report->len < report->size / 2)
			weft_text_add(report, "%s", line);
		if (*domain && strcasecmp(domain, info->domain_attr->name) != 0)
			continue;
		if (tcp_only && !is_tcp(info))
			continue;
		if (!best || rank(info) > rank(best))
			best = info;
	}
	return best;
}

static int fail_no_provider(const struct weft_settings *settings)
{
	if (*settings->device)
		return weft_fail(-ENODEV,
				 "libfabric has no domain for WEFT_DEVICE=%s; "
				 "unset it, or pick one from weft-info",
				 settings->device);
	if (*settings->ofi_provider)
		return weft_fail(-ENODEV,
				 "libfabric has no usable provider for "
				 "WEFT_OFI_PROVIDER=%s; unset it, or pick one "
				 "from weft-info",
				 settings->ofi_provider);
	return weft_fail(
		-ENODEV,
		"no libfabric provider offers reliable datagrams with "
		"RMA; unset FI_PROVIDER, and see 'fi_info -t FI_EP_RDM'");
}

static void free_info(void *info)
{
	library.freeinfo(info);
}

int weft_ofi_choose(struct weft_ofi *ofi, bool tcp_only,
		    struct weft_text *report)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct weft_host *host = ofi->path.host;
	const struct weft_settings *settings = &host->settings;
	const struct fi_info *best = NULL;
	struct fi_info *list = NULL;

	pthread_once(&once, load);
	if (*load_error)
		return weft_fail(
			-ENODEV,
			"cannot load " LIBRARY ": %s; install "
			"libfabric, or add its folder to LD_LIBRARY_PATH",
			load_error);
	if (!query(settings->ofi_provider, &list))
		best = pick(list, settings->device, tcp_only, report);
	ofi->info = best ? library.dupinfo(best) : NULL;
	library.freeinfo(list);
	if (!ofi->info)
		return best ? weft_fail_memory() : fail_no_provider(settings);
	weft_undo_push(&host->undo, free_info, ofi->info);

	ofi->library = &library;
	ofi->over_tcp = is_tcp(ofi->info);
	/*
	 * Native tcp releases a multi-receive buffer with the last message to
	 * start, while another socket may still be filling an earlier one.
	 */
	ofi->multi_receive = !ofi->over_tcp ||
			     strchr(ofi->info->fabric_attr->prov_name, ';');
	weft_text_add(report, "chose %s on %s: %s\n",
		      ofi->info->fabric_attr->prov_name,
		      ofi->info->domain_attr->name,
		      *settings->ofi_provider || *settings->device
			      ? "the settings name it"
		      : ofi->over_tcp ? "no provider has a NIC to drive"
				      : "it drives a NIC");
	return 0;
}
