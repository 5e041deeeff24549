// SPDX-License-Identifier: BSD-3-Clause
/* Plugging tagged messages into a worker: their records, hooks and upkeep. */
#include <inttypes.h>

#include "net/tag/backlog.h"
#include "net/tag/flow.h"
#include "net/tag/store.h"
#include "net/tag/tag.h"

_Static_assert(sizeof(struct weft_tag_conn) <= WEFT_PROTOCOL_ROOM, "its slot");

static int on_xoff(struct weft_conn *conn, const struct weft_record *record)
{
	return weft_backlog_pause(conn, weft_record_body(record));
}

static int on_xon(struct weft_conn *conn, const struct weft_record *record)
{
	(void)record;
	weft_backlog_resume(conn);
	return 0;
}

static void describe_message(const struct weft_record *record,
			     struct weft_text *text)
{
	weft_text_add(text, " tag=%#" PRIx64, record->header.id);
	if (record->header.type == WEFT_RECORD_EAGER)
		weft_text_add(text, " len=%u", record->header.len);
	else
		weft_rndv_describe_rts(weft_record_body(record), text);
}

static void describe_xoff(const struct weft_record *record,
			  struct weft_text *text)
{
	struct weft_pattern pattern;

	for (size_t at = 0; at + sizeof(pattern) <= record->header.len;
	     at += sizeof(pattern)) {
		memcpy(&pattern, record->body + at, sizeof(pattern));
		weft_text_add(text, " wants=%#" PRIx64 "/%#" PRIx64,
			      pattern.tag, pattern.ignore);
	}
}

static void describe_cancel(const struct weft_record *record,
			    struct weft_text *text)
{
	weft_text_add(text, " %s=%#" PRIx64,
		      record->header.type == WEFT_RECORD_CANCEL ? "from_op"
								: "op",
		      record->header.id);
}

static const struct weft_record_type records[] = {
	{ WEFT_RECORD_EAGER, WEFT_ASKS_NOTHING, "EAGER", weft_tag_on_eager,
	  describe_message },
	{ WEFT_RECORD_RTS, WEFT_ASKS_MATCH, "RTS", weft_tag_on_rts,
	  describe_message },
	{ WEFT_RECORD_XOFF, WEFT_ASKS_ACTION, "XOFF", on_xoff, describe_xoff },
	{ WEFT_RECORD_XON, WEFT_ASKS_ACTION, "XON", on_xon, NULL },
	{ WEFT_RECORD_FLUSH, WEFT_ASKS_ACTION, "FLUSH", weft_store_on_flush,
	  NULL },
	{ WEFT_RECORD_CANCEL, WEFT_ASKS_ANSWER, "CANCEL", weft_tag_on_cancel,
	  describe_cancel },
	{ WEFT_RECORD_CANCELLED, WEFT_ASKS_NOTHING, "CANCELLED",
	  weft_tag_on_cancelled, describe_cancel },
	{ 0 },
};

static void on_conn_created(struct weft_conn *conn)
{
	weft_list_init(&weft_tag_conn(conn)->held);
	weft_tag_conn(conn)->patience = 1;
}

void weft_tag_on_leaving(struct weft_conn *conn)
{
	struct weft_tag_conn *part = weft_tag_conn(conn);

	weft_backlog_pump(conn);
	part->flush_due = part->has_held;
	weft_flow_send_due(conn);
}

/* Every link starts as if after an XON, so what stands must be said again. */
static void on_link_closed(struct weft_conn *conn)
{
	struct weft_tag_conn *part = weft_tag_conn(conn);

	weft_backlog_resume(conn);
	part->flow_due = part->pause;
	part->flush_due = part->has_held && conn->peer->leaving;
	weft_flow_send_due(conn);
}

static bool owes_answer(const struct weft_conn *conn)
{
	return weft_tag_conn(conn)->unanswered;
}

static bool has_state(const struct weft_conn *conn)
{
	const struct weft_tag_conn *part = weft_tag_conn(conn);

	return part->backlog || part->patience != 1 || part->gave_up ||
	       part->has_held || part->flush_due || part->flow_due ||
	       part->unanswered || part->stored || part->pause;
}

static const struct weft_protocol_hooks hooks = {
	.conn_created = on_conn_created,
	.link_closed = on_link_closed,
	.peer_failed = weft_tag_end_receives,
	.owes_answer = owes_answer,
	.has_state = has_state,
};

void weft_tag_init(struct weft_tag *tag, struct weft_transport *transport)
{
	struct weft_context *ctx = &transport->ctx;

	tag->transport = transport;
	tag->flow.budget = ctx->settings.unexpected_limit;
	weft_list_init(&tag->flow.paused);
	weft_list_init(&tag->buffering.timers);
	weft_posted_init(&tag->posted, ctx->env);
	weft_undo_push(&ctx->undo, weft_posted_destroy, &tag->posted);
	weft_unexpected_init(&tag->unexpected, ctx->env);
	weft_undo_push(&ctx->undo, weft_unexpected_destroy, &tag->unexpected);
	weft_store_init(tag);
	weft_transport_add_records(transport, records);
	weft_transport_add_protocol(transport, WEFT_TAG_SLOT, &hooks, tag);
}

bool weft_tag_trim(struct weft_tag *tag, uint64_t now)
{
	bool more = weft_tag_return_spares(tag);

	more |= weft_unexpected_trim(&tag->unexpected, now);
	more |= weft_pool_trim(&tag->claims, now);
	more |= weft_pool_trim(&tag->small_messages, now);
	weft_posted_trim(&tag->posted);
	return more;
}
