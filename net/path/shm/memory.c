// SPDX-License-Identifier: BSD-3-Clause
/* Shared memory with no name, which the kernel frees with its last mapping. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fork.h"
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
	const int seals = fcntl(fd, F_GET_SEALS);
	struct stat file;

	/*
	 * Require the seal: if the peer truncated the file, we would get
	 * SIGBUS.
	 */
	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) ||
	    (size_t)file.st_size < size) {
		weft_set_reason("its shared memory did not arrive whole; "
				"raise 'ulimit -n' if it is too low");
		return NULL;
	}
	return map(fd, size);
}

void *weft_shm_create(size_t size, int *fd)
{
	*fd = weft_fd_private(
		memfd_create("weft", MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (*fd < 0 || ftruncate(*fd, (off_t)size) ||
	    fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL)) {
		weft_report_errno("create shared memory");
		return NULL;
	}
	return map(*fd, size);
}
