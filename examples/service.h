/* SPDX-License-Identifier: BSD-3-Clause */
/* What server.c and client.c agree on. */
#ifndef SERVICE_H
#define SERVICE_H

enum tag {
	REQUEST = 1,
	REPLY,
};

#define TEXT_MAX 1024

#endif
