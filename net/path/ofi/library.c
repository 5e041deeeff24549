// SPDX-License-Identifier: BSD-3-Clause
/* Loading libfabric. */
#include <dlfcn.h>
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "net/path/ofi/ofi.h"

#define LIBRARY "libfabric.so.1"

struct weft_libfabric weft_fi;
static char load_error[256];

static bool exists(const char *pattern)
{
	glob_t found;
	const int missing =
		glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &found);

	globfree(&found);
	return !missing;
}

enum weft_ofi_nic weft_ofi_find_nic(void)
{
	if (exists("/dev/cxi[0-9]*"))
		return WEFT_OFI_SLINGSHOT;
	return exists("{/dev/hfi1_*,/sys/bus/pci/drivers/efa/0*}")
		       ? WEFT_OFI_OTHER_NIC
		       : WEFT_OFI_NO_NIC;
}

/*
 * From 1.19 on, the verbs provider reads all of /proc/kallsyms when it is first
 * asked, which takes 0.1 s, and only then looks for a device. Some providers
 * take an exclusion for the name of another, so none is given beside a NIC.
 */
const char *weft_ofi_default_providers(void)
{
	if (weft_fi.version() < FI_VERSION(1, 19) || weft_ofi_find_nic() ||
	    exists("/sys/class/infiniband_verbs/uverbs*"))
		return "";
	return "^verbs";
}

/* Environment defaults for libfabric. Values that the user set are kept. */
static void set_defaults(void)
{
	/* These libraries would install signal handlers as they load. */
	setenv("IPATH_NO_BACKTRACE", "1", 0);
	setenv("HFI_NO_BACKTRACE", "1", 0);
	/*
	 * libfabric's default memory monitor patches libc, so turn it off. But
	 * without a monitor cxi caches no registrations, so use HPE's kdreg2
	 * kernel module, which patches nothing, where it exists.
	 */
	setenv("FI_MR_CACHE_MONITOR",
	       access("/dev/kdreg2", R_OK) ? "disabled" : "kdreg2", 0);
	/*
	 * Without these, a peer can still access a cxi mr after it is closed,
	 * or a stale rkey can match a newer mr. They serve a cxi that is too
	 * old for the options that offload.c sets on the domain.
	 */
	setenv("FI_CXI_MR_MATCH_EVENTS", "1", 0);
	setenv("FI_CXI_OPTIMIZED_MRS", "0", 0);
	/*
	 * Fall back to software matching when the NIC's match entries run out.
	 * Otherwise the job appears to hang.
	 */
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
static void load_libfabric(void)
{
	void *handle;

	set_defaults();
	handle = dlopen(LIBRARY, RTLD_NOW | RTLD_NODELETE);
	if (!handle) {
		snprintf(load_error, sizeof(load_error), "%s", dlerror());
		return;
	}
	resolve(handle, "fi_getinfo", &weft_fi.getinfo);
	resolve(handle, "fi_dupinfo", &weft_fi.dupinfo);
	resolve(handle, "fi_freeinfo", &weft_fi.freeinfo);
	resolve(handle, "fi_fabric", &weft_fi.fabric);
	resolve(handle, "fi_strerror", &weft_fi.strerror);
	resolve(handle, "fi_version", &weft_fi.version);
}

int weft_ofi_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load_libfabric);
	if (!*load_error)
		return 0;
	return weft_fail(-ENODEV,
			 "cannot load " LIBRARY ": %s; install libfabric, or "
			 "add its folder to LD_LIBRARY_PATH",
			 load_error);
}
