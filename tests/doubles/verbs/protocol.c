// SPDX-License-Identifier: BSD-3-Clause
/* Messages that may carry a descriptor. */
#include "protocol.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

union control {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

const char *hca_folder(void)
{
	static _Thread_local char folder[96];
	const char *name = getenv("HCA_FABRIC");

	snprintf(folder, sizeof(folder), "/tmp/hca-%s", name ? name : "");
	return folder;
}

/* A file, since an abstract address belongs to one network namespace. */
struct sockaddr_un hca_address(void)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "%s/socket",
		 hca_folder());
	return address;
}

int hca_connect(void)
{
	const struct sockaddr_un address = hca_address();
	const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	if (fd < 0 ||
	    !connect(fd, (const struct sockaddr *)&address, sizeof(address)))
		return fd;
	close(fd);
	return -1;
}

bool hca_tell(int socket, const void *bytes, size_t len, int fd)
{
	struct iovec part = { (void *)bytes, len };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };
	union control control = { 0 };

	if (fd >= 0) {
		control.header.cmsg_len = CMSG_LEN(sizeof(fd));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) > 0;
}

ssize_t hca_hear(int socket, void *bytes, size_t len, int *fd)
{
	struct iovec part = { bytes, len };
	union control control = { 0 };
	struct msghdr message = { .msg_iov = &part,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	const ssize_t got =
		TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));

	if (!fd)
		return got;
	*fd = -1;
	if (got > 0 && control.header.cmsg_len == CMSG_LEN(sizeof(*fd)))
		memcpy(fd, CMSG_DATA(&control.header), sizeof(*fd));
	return got;
}
