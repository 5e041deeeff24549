// SPDX-License-Identifier: BSD-3-Clause
/* A path's operations, wrapped to log what passes through them. */
#include "net/conn/trace.h"

#include <inttypes.h>

#include "net/conn/park.h"
#include "net/conn/receive.h"

struct tracer {
	struct weft_path_ops ops; /* what the path points to while traced */
	const struct weft_path_ops *real;
	struct weft_path *path;
	const struct weft_transport *transport;
	const void *reserved; /* by the last reserve(), which commit() sends */
};

static struct tracer *tracer_of(const struct weft_path *path)
{
	return weft_container(path->ops, struct tracer, ops);
}

/* @arrow is "->" for what we do, and "<-" for what comes back. */
static void log_line(const struct weft_path *path, const char *arrow,
		     const struct weft_peer *peer, const char *what)
{
	char name[WEFT_NAME_MAX];

	weft_trace(&path->ctx->log, "%s %s %s: %s", weft_path_name(path), arrow,
		   peer ? weft_peer_name(peer, name) : "unknown peer", what);
}

static const struct weft_peer *peer_of(const struct weft_link *link)
{
	const struct weft_transport *transport;
	const struct weft_peer *peer;

	if (!link || link->conn)
		return link ? link->conn->peer : NULL;
	transport = tracer_of(link->path)->transport;
	peer = weft_peer_find(transport, link->peer_id);
	return peer && weft_peer_link(transport, peer) == link ? peer : NULL;
}

static void describe_record(const struct weft_transport *transport,
			    const struct weft_record *record,
			    struct weft_text *text)
{
	const struct weft_header *header = &record->header;
	const struct weft_record_type *type =
		weft_transport_record_type(transport, header->type);

	if (!type) {
		weft_text_add(text, "record of unknown type %u", header->type);
		return;
	}
	weft_text_add(text, "%s", type->name);
	if (type->describe)
		type->describe(record, text);
	if (header->flags)
		weft_text_add(text, " flags=%#x", header->flags);
}

static void log_packet(const struct weft_link *link, const char *arrow,
		       struct weft_bytes packet)
{
	const char *at = packet.data, *end = at + packet.len;
	struct weft_record record;
	char line[256];

	for (; at < end; at += WEFT_HEADER + record.header.len) {
		if (!weft_receive_header(at, (size_t)(end - at),
					 &record.header)) {
			log_line(link->path, arrow, peer_of(link),
				 "truncated record");
			return;
		}
		record.body = at + WEFT_HEADER;
		describe_record(tracer_of(link->path)->transport, &record,
				&WEFT_TEXT(line));
		log_line(link->path, arrow, peer_of(link), line);
	}
}

/* The secret is left out, since logs get passed around. */
static void log_cm_msg(const struct weft_path *path, bool sent,
		       struct weft_bytes bytes)
{
	static const char *const types[] = {
		[WEFT_CM_HELLO] = "HELLO",     [WEFT_CM_ACCEPT] = "ACCEPT",
		[WEFT_CM_CONFIRM] = "CONFIRM", [WEFT_CM_RESET] = "RESET",
		[WEFT_CM_REJECT] = "REJECT",   [WEFT_CM_WAKE] = "WAKE",
	};
	static const char *const refusals[WEFT_CM_NREFUSALS] = {
		"",
		[WEFT_CM_NOT_ME] = " (another worker)",
		[WEFT_CM_WRONG_SECRET] = " (wrong secret)",
		[WEFT_CM_CLOSING] = " (closing)",
		[WEFT_CM_PEER_FAILED] = " (taken for failed)",
		[WEFT_CM_NO_RESOURCES] = " (no resources)",
	};
	const char *arrow = sent ? "->" : "<-";
	struct weft_cm_packet packet;
	struct weft_address sender;
	uint64_t id;
	char line[256];

	if (weft_cm_decode(bytes, &packet, &sender)) {
		log_line(path, arrow, NULL, "malformed CM message");
		return;
	}
	id = sent ? packet.to : packet.from;
	weft_text_add(&WEFT_TEXT(line),
		      "%s%s worker=%016" PRIx64 " session=%" PRIu64
		      " to_session=%" PRIu64,
		      types[packet.type], refusals[packet.refusal], id,
		      packet.from_session, packet.to_session);
	log_line(path, arrow, weft_peer_find(tracer_of(path)->transport, id),
		 line);
}

static void traced_send_cm_msg(struct weft_path *path, struct weft_bytes peer,
			       struct weft_link *link, struct weft_bytes bytes)
{
	log_cm_msg(path, true, bytes);
	tracer_of(path)->real->send_cm_msg(path, peer, link, bytes);
}

static void *traced_reserve(struct weft_link *link, size_t *room)
{
	struct tracer *tracer = tracer_of(link->path);
	void *space = tracer->real->reserve(link, room);

	/* Progress retries on every pass, so log only the first refusal. */
	if (!space && !link->conn->traced_full) {
		char line[256];
		struct weft_text text = WEFT_TEXT(line);

		weft_text_add(&text, "no room to send");
		if (tracer->real->describe)
			tracer->real->describe(link, &text);
		log_line(link->path, "->", peer_of(link), line);
	}
	link->conn->traced_full = !space;
	tracer->reserved = space;
	return space;
}

static void traced_commit(struct weft_link *link, size_t len, bool last)
{
	const struct tracer *tracer = tracer_of(link->path);

	log_packet(link, "->", (struct weft_bytes){ tracer->reserved, len });
	tracer->real->commit(link, len, last);
}

static bool traced_read(struct weft_link *link, const struct weft_read *read)
{
	const struct weft_op *op = read->cookie;
	char line[256];

	if (!tracer_of(link->path)->real->read(link, read))
		return false;
	weft_text_add(&WEFT_TEXT(line),
		      "RDMA read op=%#" PRIx64 " len=%zu address=%#" PRIx64
		      " rkey=%#" PRIx64 " into=%p",
		      op->slot.id, read->len, read->address, read->key,
		      read->to);
	log_line(link->path, "->", peer_of(link), line);
	return true;
}

static bool traced_rdma(struct weft_link *link, const struct weft_rdma *rdma)
{
	const struct weft_op *op = rdma->cookie;
	char line[256];

	if (!tracer_of(link->path)->real->rdma(link, rdma))
		return false;
	weft_text_add(&WEFT_TEXT(line),
		      "RDMA %s op=%#" PRIx64 " len=%zu address=%#" PRIx64
		      " local=%p",
		      rdma->writes ? "write" : "read", op->slot.id, rdma->len,
		      rdma->address, rdma->local);
	log_line(link->path, "->", peer_of(link), line);
	return true;
}

static bool traced_fetch(struct weft_link *link, void *to, uint64_t address,
			 size_t len)
{
	const bool worked =
		tracer_of(link->path)->real->fetch(link, to, address, len);
	char line[256];

	weft_text_add(&WEFT_TEXT(line),
		      "fetch len=%zu address=%#" PRIx64 " into=%p%s", len,
		      address, to, worked ? "" : " refused");
	log_line(link->path, "<-", peer_of(link), line);
	return worked;
}

static void traced_probe(struct weft_link *link)
{
	log_line(link->path, "->", peer_of(link), "probe, since it is silent");
	tracer_of(link->path)->real->probe(link);
}

static void log_event(const struct weft_path *path,
		      const struct weft_event *event)
{
	const struct weft_op *op = event->cookie;
	char line[512];

	switch (event->kind) {
	case WEFT_EVENT_PACKET:
		if (peer_of(event->link))
			log_packet(event->link, "<-", event->bytes);
		break;
	case WEFT_EVENT_CM_MSG:
		log_cm_msg(path, false, event->bytes);
		break;
	case WEFT_EVENT_READ:
		weft_text_add(&WEFT_TEXT(line),
			      "RDMA op=%#" PRIx64 " ended: %s", op->slot.id,
			      strerror(-event->status));
		log_line(path, "<-", op->peer, line);
		break;
	case WEFT_EVENT_FLUSHED:
		log_line(path, "<-", peer_of(event->link),
			 "our last packet has arrived");
		break;
	case WEFT_EVENT_BROKEN:
		weft_text_add(&WEFT_TEXT(line), "link error: %s (%s)",
			      (const char *)event->bytes.data,
			      strerror(-event->status));
		log_line(path, "<-", peer_of(event->link), line);
		break;
	}
}

static unsigned int traced_poll(struct weft_path *path,
				struct weft_event *events, unsigned int max)
{
	const unsigned int count =
		tracer_of(path)->real->poll(path, events, max);

	for (unsigned int i = 0; i < count; i++)
		log_event(path, &events[i]);
	return count;
}

static void uninstall(void *arg)
{
	struct tracer *tracer = arg;

	tracer->path->ops = tracer->real;
	tracer->path->ctx->env->free(tracer);
}

static int install(struct weft_transport *transport, struct weft_path *path)
{
	struct tracer *tracer = transport->ctx.env->alloc(sizeof(*tracer));
	const struct weft_path_ops *real = path->ops;

	if (!tracer)
		return weft_fail_memory();
	*tracer = (struct tracer){ *real, real, path, transport, NULL };
	tracer->ops.reserve = traced_reserve;
	tracer->ops.commit = traced_commit;
	tracer->ops.poll = traced_poll;
	/* These shortcuts would bypass the trace. */
	tracer->ops.inject = NULL;
	tracer->ops.peek = NULL;
	tracer->ops.send_cm_msg = real->send_cm_msg ? traced_send_cm_msg : NULL;
	tracer->ops.read = real->read ? traced_read : NULL;
	tracer->ops.rdma = real->rdma ? traced_rdma : NULL;
	tracer->ops.fetch = real->fetch ? traced_fetch : NULL;
	tracer->ops.probe = real->probe ? traced_probe : NULL;
	path->ops = &tracer->ops;
	weft_undo_push(&transport->ctx.undo, uninstall, tracer);
	return 0;
}

int weft_trace_paths(struct weft_transport *transport)
{
	int err = 0;

	if (!weft_tracing(&transport->ctx.log))
		return 0;
	weft_trace(&transport->ctx.log, "this is worker %016" PRIx64,
		   transport->ctx.id);
	for (unsigned int i = 0; !err && i < transport->path_count; i++)
		err = install(transport, transport->paths[i]);
	return err;
}
