// SPDX-License-Identifier: BSD-3-Clause
/* Creating sealed memfds, and opening those of other processes. */
#include "mem/memfd.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/fork.h"

int weft_memfd_create(const char *name, size_t size)
{
	int fd = weft_fd_private(
		memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	int err;

	if (fd >= 0 && !ftruncate(fd, (off_t)size) &&
	    !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL))
		return fd;
	err = -errno;
	weft_fd_close(&fd);
	return err;
}

static bool is_as_expected(const struct stat *file, const struct stat *expected)
{
	if (!S_ISREG(file->st_mode))
		return false;
	return expected ? file->st_dev == expected->st_dev &&
				  file->st_ino == expected->st_ino
			: !file->st_nlink;
}

/*
 * Opening or closing another file, such as a terminal, could have effects. So
 * it is checked through O_PATH first.
 */
int weft_memfd_open(pid_t pid, int fd, const struct stat *expected)
{
	char path[64];
	struct stat file;
	int handle, ours = -ESTALE;

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", (int)pid, fd);
	handle = weft_fd_private(open(path, O_PATH | O_CLOEXEC));
	if (handle < 0)
		return -errno;
	if (!fstat(handle, &file) && is_as_expected(&file, expected)) {
		snprintf(path, sizeof(path), "/proc/self/fd/%d", handle);
		ours = weft_fd_private(
			open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC));
		if (ours < 0)
			ours = -errno;
	}
	weft_fd_close(&handle);
	return ours;
}

bool weft_memfd_holds(int fd, uint64_t size)
{
	const int seals = fcntl(fd, F_GET_SEALS);
	struct stat file;

	return seals >= 0 && seals & F_SEAL_SHRINK && !fstat(fd, &file) &&
	       (uint64_t)file.st_size >= size;
}
