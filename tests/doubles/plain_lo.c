// SPDX-License-Identifier: BSD-3-Clause
/*
 * Preloaded, it makes the loopback interface look like any other. Open MPI 5's
 * daemon refuses to use one, and the tests allow it no other.
 */
#include <net/if.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int ioctl(int fd, unsigned long request, ...)
{
	va_list args;
	void *arg;
	int result;

	va_start(args, request);
	arg = va_arg(args, void *);
	va_end(args);
	result = (int)syscall(SYS_ioctl, fd, request, arg);
	if (!result && request == SIOCGIFFLAGS)
		((struct ifreq *)arg)->ifr_flags &= ~IFF_LOOPBACK;
	return result;
}
