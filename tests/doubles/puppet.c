// SPDX-License-Identifier: BSD-3-Clause
/* The hand-played path. Its blocks have exact sizes, for the sanitizers. */
#include "tests/doubles/puppet.h"

#include <stdlib.h>

#include "tests/doubles/env.h"

struct link {
	struct weft_link link;
	struct link *older;
};

struct puppet puppet;

static struct path {
	struct weft_path path;
	struct link *newest;
	const struct weft_event *event;
	void *reserved;
	size_t room;
	struct weft_read reads[PUPPET_READS];
	unsigned int read_count;
} path;

static void insist(bool condition)
{
	if (!condition)
		abort();
}

static void stop(void *arg)
{
	(void)arg;
	while (path.newest) {
		struct link *link = path.newest;

		insist(!link->link.conn);
		path.newest = link->older;
		free(link);
	}
	free(path.reserved);
}

static bool reaches(const struct weft_path *base, struct weft_bytes peer)
{
	return peer.len == base->address.len;
}

static int open_link(struct weft_path *base, struct weft_bytes peer,
		     struct weft_link *offered, struct weft_link **out)
{
	struct link *link;

	(void)offered;
	insist(reaches(base, peer));
	if (puppet.open_error)
		return weft_fail(puppet.open_error, "the test says no");
	link = calloc(1, sizeof(*link));
	insist(link);
	link->older = path.newest;
	path.newest = link;
	puppet.links_opened++;
	*out = &link->link;
	return 0;
}

static int join_link(struct weft_link *link,
		     const struct weft_link_params *params)
{
	(void)params;
	insist(link->conn);
	return puppet.join_error;
}

static void close_link(struct weft_link *link)
{
	insist(!link->conn);
}

static void send_cm_msg(struct weft_path *base, struct weft_bytes peer,
			struct weft_link *link, struct weft_bytes bytes)
{
	(void)link;
	insist(reaches(base, peer) && bytes.len <= sizeof(puppet.cm_msg));
	memcpy(puppet.cm_msg, bytes.data, bytes.len);
	puppet.cm_msg_len = bytes.len;
}

static void *reserve(struct weft_link *link, size_t *room)
{
	insist(link->conn && *room <= path.path.max_packet);
	free(path.reserved);
	path.room = *room;
	path.reserved = puppet.full ? NULL : malloc(*room);
	return path.reserved;
}

/* Whatever it was fed, the worker must send whole records only. */
static void commit(struct weft_link *link, size_t len, bool last)
{
	struct weft_header header;
	size_t at = 0;

	(void)last;
	insist(link->conn && len <= path.room);
	for (; at < len; at += WEFT_HEADER + header.len) {
		memcpy(&header, (char *)path.reserved + at, WEFT_HEADER);
		insist(header.type && header.type < WEFT_NRECORDS);
	}
	insist(at == len);
}

static bool start_read(struct weft_link *link, const struct weft_read *read)
{
	insist(link->conn && read->len && read->len <= path.path.max_read);
	if (path.read_count == PUPPET_READS)
		return false;
	path.reads[path.read_count++] = *read;
	return true;
}

static unsigned int poll_events(struct weft_path *base,
				struct weft_event *events, unsigned int max)
{
	unsigned int count = 0;

	(void)base;
	if (path.event)
		events[count++] = *path.event;
	path.event = NULL;
	while (count < max && path.read_count && !puppet.hold_reads) {
		const struct weft_read *read = &path.reads[--path.read_count];

		memset(read->to, 0, read->len);
		events[count++] = (struct weft_event){
			.kind = WEFT_EVENT_READ,
			.status = puppet.read_status,
			.cookie = read->cookie,
		};
	}
	return count;
}

static void release(struct weft_path *base)
{
	(void)base;
}

static int open_path(struct weft_context *ctx, struct weft_text *report,
		     struct weft_path **out);

static const struct weft_path_ops ops = {
	.id = PUPPET_PATH,
	.open = open_path,
	.reaches = reaches,
	.open_link = open_link,
	.join_link = join_link,
	.close_link = close_link,
	.send_cm_msg = send_cm_msg,
	.reserve = reserve,
	.commit = commit,
	.read = start_read,
	.poll = poll_events,
	.release = release,
};

static int open_path(struct weft_context *ctx, struct weft_text *report,
		     struct weft_path **out)
{
	(void)report;
	path = (struct path){ .path = {
				      .ops = &ops,
				      .ctx = ctx,
				      .address = { "port", 4 },
				      .max_packet = WEFT_PACKET_GUARANTEED,
				      .max_read = 128,
			      } };
	weft_undo_push(&ctx->undo, stop, NULL);
	*out = &path.path;
	return 0;
}

void puppet_start(const char *const *settings)
{
	static const struct weft_platform platform = {
		.env = &fake_env,
		.paths[WEFT_PATH_SELF] = &weft_self_ops,
		.paths[PUPPET_PATH] = &ops,
		.threadless = true,
	};
	const struct weft_worker_options options = { .size = sizeof(options),
						     .settings = settings };

	fake_reset();
	puppet = (struct puppet){ 0 };
	insist(!weft_worker_create(&platform, &options, &puppet.worker));
}

void puppet_stop(void)
{
	/* With any longer timeout it would wait on a clock that stands. */
	weft_worker_shutdown(puppet.worker, 0);
	weft_worker_close(puppet.worker);
	insist(!fake.blocks);
}

struct weft_bytes puppet_address(uint64_t id)
{
	static uint8_t bytes[WEFT_ADDRESS_ROOM];
	const struct weft_address address = {
		.id = id,
		.paths[PUPPET_PATH] = path.path.address,
	};

	return (struct weft_bytes){ bytes,
				    weft_address_encode(&address, bytes) };
}

weft_peer_t puppet_add(uint64_t id)
{
	const struct weft_bytes address = puppet_address(id);
	weft_peer_t peer = 0;

	insist(!weft_peer_add(puppet.worker, address.data, address.len, &peer));
	return peer;
}

weft_peer_t puppet_connect(uint64_t id)
{
	const weft_peer_t peer = puppet_add(id);
	struct weft_cm_packet packet = {
		.type = WEFT_CM_HELLO,
		.from = id,
		.to = puppet.worker->transport.ctx.id,
		.from_session = 1,
		.address = puppet_address(id),
	};
	uint8_t bytes[WEFT_CM_PACKET_MAX];

	memcpy(packet.secret, puppet.worker->transport.secret,
	       sizeof(packet.secret));
	puppet_cm_msg(bytes, weft_cm_encode(&packet, bytes));
	packet.type = WEFT_CM_CONFIRM;
	packet.to_session = puppet.worker->transport.cm.last_session;
	puppet_cm_msg(bytes, weft_cm_encode(&packet, bytes));
	insist(puppet_link(id) && puppet_link(id)->conn->open);
	return peer;
}

struct weft_link *puppet_link(uint64_t id)
{
	const struct weft_peer *peer =
		weft_peer_find(&puppet.worker->transport, id);

	return peer && peer->conn ? peer->conn->link : NULL;
}

void puppet_report(struct weft_event event)
{
	path.event = &event;
	weft_progress(puppet.worker, true);
	path.event = NULL;
}

static void report_bytes(enum weft_event_kind kind, struct weft_link *link,
			 const void *bytes, size_t len)
{
	void *copy = len ? malloc(len) : NULL;

	insist(copy || !len);
	weft_copy(copy, bytes, len);
	puppet_report((struct weft_event){
		.kind = kind, .link = link, .bytes = { copy, len } });
	free(copy);
}

void puppet_cm_msg(const void *bytes, size_t len)
{
	report_bytes(WEFT_EVENT_CM_MSG, NULL, bytes, len);
}

void puppet_packet(uint64_t id, const void *bytes, size_t len)
{
	if (puppet_link(id))
		report_bytes(WEFT_EVENT_PACKET, puppet_link(id), bytes, len);
}
