// SPDX-License-Identifier: BSD-3-Clause
/* Memory for a device's own use. */
#include "mem/pages.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "core/log.h"

int weft_pages_map(struct weft_pages *pages, size_t size)
{
	void *base = mmap(NULL, size, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (base == MAP_FAILED)
		return weft_fail_errno("map buffers");
	madvise(base, size, MADV_DONTFORK);
	*pages = (struct weft_pages){ base, size };
	return 0;
}

void weft_pages_unmap(void *arg)
{
	const struct weft_pages *pages = arg;

	munmap(pages->base, pages->size);
}

int weft_pages_fail_pin(int err, const char *device, size_t bytes)
{
	struct rlimit limit;

	if ((err != -ENOMEM && err != -EPERM) ||
	    getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    limit.rlim_cur == RLIM_INFINITY)
		return weft_fail(err,
				 "%s: cannot set up queues and buffers: %s",
				 device, strerror(-err));
	return weft_fail(-ENOMEM,
			 "%s: the locked-memory limit is %zu KiB and weft "
			 "needs at least %zu KiB; raise it with 'ulimit -l "
			 "unlimited', or with memlock in "
			 "/etc/security/limits.conf",
			 device, (size_t)limit.rlim_cur / WEFT_KIB,
			 bytes / WEFT_KIB);
}
