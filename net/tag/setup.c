// SPDX-License-Identifier: BSD-3-Clause
/* Plugging tagged messages into a worker: their records and hooks. */
#include <inttypes.h>

#include "net/tag/flow.h"

_Static_assert(sizeof(struct weft_tag_conn) <= WEFT_PROTOCOL_ROOM, "its slot");

static void describe_message(const struct weft_record *record,
			     struct weft_text *text)
{
	weft_text_add(text, " tag=%#" PRIx64, record->header.id);
	if (record->header.type == WEFT_RECORD_EAGER)
		weft_text_add(text, " len=%u", record->header.len);
	else
		weft_rndv_describe_rts(weft_record_body(record), text);
}

static const struct weft_record_type records[] = {
	{ WEFT_RECORD_EAGER, "EAGER", weft_tag_on_eager, describe_message },
	{ WEFT_RECORD_RTS, "RTS", weft_tag_on_rts, describe_message },
	{ WEFT_RECORD_XOFF, "XOFF", weft_flow_on_record, NULL },
	{ WEFT_RECORD_XON, "XON", weft_flow_on_record, NULL },
	{ 0 },
};

static void on_conn_created(struct weft_conn *conn)
{
	weft_list_init(&weft_tag_conn(conn)->in_paused);
	weft_tag_conn(conn)->conn = conn;
}

static void on_conn_freed(struct weft_conn *conn)
{
	weft_list_remove(&weft_tag_conn(conn)->in_paused);
}

static bool on_peer_failed(struct weft_conn *conn, int status)
{
	return weft_tag_fail_posted(weft_tag_of(conn->transport), conn->peer,
				    status);
}

static const struct weft_protocol_hooks hooks = {
	.conn_created = on_conn_created,
	.conn_freed = on_conn_freed,
	.link_closed = weft_flow_on_link_closed,
	.peer_failed = on_peer_failed,
	.owes_answer = weft_flow_owes_answer,
};

int weft_tag_init(struct weft_tag *tag, struct weft_transport *transport)
{
	struct weft_context *ctx = &transport->ctx;
	const int err = weft_match_init(&tag->match, ctx->env);

	if (err)
		return err;
	weft_undo_push(&ctx->undo, weft_match_destroy, &tag->match);
	tag->transport = transport;
	weft_list_init(&tag->claimed);
	weft_list_init(&tag->flow.paused);
	tag->flow.budget = ctx->settings.unexpected_limit;
	tag->flow.starved_since = WEFT_NEVER;
	weft_undo_push(&ctx->undo, weft_flow_discard, tag);
	weft_transport_add_records(transport, records);
	weft_transport_add_protocol(transport, WEFT_TAG_SLOT, &hooks, tag);
	return 0;
}
