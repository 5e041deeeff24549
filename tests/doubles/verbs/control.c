// SPDX-License-Identifier: BSD-3-Clause
/* What a test asks of the fabric, from C or through hca-run's options. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "protocol.h"

static bool ask(const struct hca_request *request, void *answer, size_t len)
{
	const int socket = hca_connect();
	const bool heard = socket >= 0 &&
			   hca_tell(socket, request, sizeof(*request), -1) &&
			   hca_hear(socket, answer, len, NULL) == (ssize_t)len;

	if (socket >= 0)
		close(socket);
	return heard;
}

/* Read NAME[@NODE][:PORT]. Return: whether that was all of @text. */
static bool read_target(const char *text, struct hca_target *target)
{
	const int len = (int)strcspn(text, "@:");
	char *rest = (char *)text + len;

	snprintf(target->name, sizeof(target->name), "%.*s", len, text);
	target->node = *rest == '@' ? strtoul(rest + 1, &rest, 10) : HCA_ANY;
	target->port = *rest == ':' ? strtoul(rest + 1, &rest, 10) : 0;
	return !*rest;
}

int hca_inject(const char *event, const char *port, pid_t pid)
{
	static const char *const names[] = {
		[IBV_EVENT_DEVICE_FATAL] = "fatal",
		[IBV_EVENT_PORT_ACTIVE] = "up",
		[IBV_EVENT_PORT_ERR] = "down",
		[IBV_EVENT_LID_CHANGE] = "lid",
		[IBV_EVENT_PKEY_CHANGE] = "pkey",
		[IBV_EVENT_SM_CHANGE] = "sm",
		[IBV_EVENT_GID_CHANGE] = "gid",
		[HCA_EVENT_CUT] = "cut",
		[HCA_EVENT_MUTE] = "mute",
		[HCA_EVENT_RESTORE] = "restore",
		[HCA_EVENT_REMOVE] = "remove",
	};
	struct hca_request request = { .command = HCA_INJECT,
				       .target.pid = pid };
	int answer;

	for (size_t i = 0; i < WEFT_COUNT(names); i++)
		if (names[i] && !strcmp(names[i], event))
			request.id = i;
	if (!request.id || !read_target(port, &request.target) ||
	    !request.target.port)
		return -EINVAL;
	return ask(&request, &answer, sizeof(answer)) ? 0 : -ENOTCONN;
}

/* The fabric answers no command before it has heeded the earlier doorbells. */
void hca_settle(void)
{
	hca_count("", &(struct hca_counters){ 0 });
}

int hca_count(const char *device, struct hca_counters *counters)
{
	struct hca_request request = { .command = HCA_COUNT };
	struct hca_tally tally;

	if (!read_target(device, &request.target) || request.target.port)
		return -EINVAL;
	if (!ask(&request, &tally, sizeof(tally)))
		return -ENOTCONN;
	*counters = tally.counters;
	return tally.cards ? 0 : -ENODEV;
}
