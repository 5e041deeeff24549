// SPDX-License-Identifier: BSD-3-Clause
/* Mapping the memory that holds rings and cells. */
#include <errno.h>
#include <sys/mman.h>

#include "mem/memfd.h"
#include "net/path/shm/shm.h"

static void *map(int fd, size_t size)
{
	void *memory =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (memory == MAP_FAILED) {
		weft_report_errno("map shared memory");
		return NULL;
	}
	madvise(memory, size, MADV_DONTFORK);
	return memory;
}

void *weft_shm_attach(int fd, size_t size)
{
	if (weft_memfd_holds(fd, size))
		return map(fd, size);
	weft_set_reason("its shared memory did not arrive whole; raise "
			"'ulimit -n' if it is too low");
	return NULL;
}

void *weft_shm_create(size_t size, int *fd)
{
	*fd = weft_memfd_create("weft", size);
	if (*fd >= 0)
		return map(*fd, size);
	errno = -*fd;
	*fd = -1;
	weft_report_errno("create shared memory");
	return NULL;
}
