// SPDX-License-Identifier: BSD-3-Clause
/* The calls of libc by which libibverbs reaches the kernel. */
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernel.h"

/* The sysfs files give each device this one's numbers. */
#define STAND_IN "/dev/zero"

/* The function of that name that would be called without this library. */
#define NEXT(name)                                      \
	({                                              \
		static _Atomic(typeof(name) *) next;    \
		if (!next)                              \
			next = dlsym(RTLD_NEXT, #name); \
		atomic_load(&next);                     \
	})

/* Without a lock, since write() and close() are called in signal handlers. */
static _Atomic(struct file *) files[1 << 16];

struct file *file_of(int fd)
{
	return (size_t)fd < WEFT_COUNT(files) ? files[fd] : NULL;
}

struct file *add_file(int fd)
{
	struct file *file;

	if ((size_t)fd >= WEFT_COUNT(files))
		breach("descriptor %d is too high for the double", fd);
	file = allocate(sizeof(*file));
	file->pid = getpid();
	file->fd = fd;
	files[fd] = file;
	return file;
}

/* Each listing of devices tries netlink first, and then reads sysfs. */
int socket(int domain, int type, int protocol)
{
	int spare;

	if (domain != AF_NETLINK || protocol != NETLINK_RDMA)
		return NEXT(socket)(domain, type, protocol);
	/* Writing sysfs takes a descriptor, as the socket would have. */
	spare = NEXT(socket)(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (spare < 0)
		return -1;
	close(spare);
	publish_devices();
	errno = EPROTONOSUPPORT;
	return -1;
}

int stat(const char *path, struct stat *status)
{
	return NEXT(stat)(device_at(path) ? STAND_IN : path, status);
}

int open(const char *path, int flags, ...)
{
	struct device *device = device_at(path);
	mode_t mode = 0;
	va_list args;
	int fd;

	va_start(args, flags);
	if (flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE)
		mode = va_arg(args, mode_t);
	va_end(args);
	fd = NEXT(open)(device ? STAND_IN : path, flags, mode);
	if (!device || fd < 0)
		return fd;
	add_file(fd)->device = device;
	return fd;
}

ssize_t write(int fd, const void *bytes, size_t len)
{
	struct file *file = file_of(fd);
	int err;

	if (!file || !file->device)
		return NEXT(write)(fd, bytes, len);
	err = obey(file, bytes);
	if (!err)
		return (ssize_t)len;
	errno = err;
	return -1;
}

int ioctl(int fd, unsigned long request, ...)
{
	struct file *file = file_of(fd);
	void *argument;
	va_list args;
	int err;

	va_start(args, request);
	argument = va_arg(args, void *);
	va_end(args);
	if (!file || !file->device || request != RDMA_VERBS_IOCTL)
		return NEXT(ioctl)(fd, request, argument);
	err = obey_ioctl(file, argument);
	if (!err)
		return 0;
	errno = err;
	return -1;
}

/* What a forked child closes stays open for its parent. */
int close(int fd)
{
	struct file *file = file_of(fd);
	struct file was;

	if (!file)
		return NEXT(close)(fd);
	was = *file;
	files[fd] = NULL;
	if (was.pid != getpid())
		return NEXT(close)(fd);
	free(file);
	if (was.channel)
		return ibv_destroy_comp_channel(was.channel);
	if (was.context)
		ibv_close_device(was.context);
	return NEXT(close)(fd);
}
