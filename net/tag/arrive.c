// SPDX-License-Identifier: BSD-3-Clause
/* A message has arrived: give it to a posted receive, or store it. */
#include "net/tag/deliver.h"
#include "net/tag/flow.h"

/*
 * No receive takes the message now. @probe is a posted probe that it has
 * matched, or NULL. Return: 0 or -ENOMEM.
 */
WEFT_NOINLINE static int store(struct weft_tag *tag,
			       const struct weft_message *arrival,
			       struct weft_op *probe)
{
	const struct weft_envelope *envelope = &arrival->envelope;
	struct weft_message *message = weft_flow_store(tag, arrival);
	struct weft_op *op = probe;

	if (!message) {
		if (probe)
			weft_op_finish(tag->transport, probe, -ENOMEM);
		return -ENOMEM;
	}
	/* A peek leaves the message for whatever was posted behind it. */
	while (op) {
		const bool stays = op->flags & WEFT_RECV_PEEK;

		weft_flow_give(tag, op, message);
		op = stays ? weft_match_receive(&tag->match, envelope->peer,
						envelope->tag)
			   : NULL;
	}
	return 0;
}

/* Return: 0 or -ENOMEM. */
static int match_or_store(struct weft_tag *tag,
			  const struct weft_message *arrival)
{
	const struct weft_envelope *envelope = &arrival->envelope;
	struct weft_op *op =
		weft_match_receive(&tag->match, envelope->peer, envelope->tag);

	if (!op || op->flags & WEFT_RECV_PROBE)
		return store(tag, arrival, op);
	weft_tag_accept(tag->transport, op, arrival);
	return 0;
}

static inline struct weft_envelope eager_envelope(struct weft_peer *peer,
						  struct weft_header header)
{
	return (struct weft_envelope){ peer, header.id, header.len,
				       header.data };
}

WEFT_HOT int weft_tag_on_eager(struct weft_conn *conn,
			       const struct weft_record *record)
{
	struct weft_message arrival;

	/* No initialiser, since clearing a struct of this size is slow. */
	arrival.envelope = eager_envelope(conn->peer, record->header);
	arrival.payload = record->body;
	arrival.source.rts.op = 0;
	arrival.source.flags = 0;
	arrival.status = 0;
	arrival.held = false;
	conn->link->path->counters[WEFT_BYTES_RECEIVED] += record->header.len;
	return match_or_store(weft_tag_of(conn->transport), &arrival);
}

bool weft_tag_try_eager(struct weft_transport *transport, struct weft_tag *tag,
			const struct weft_link *link, struct weft_header header,
			const char *payload)
{
	struct weft_peer *peer = link->conn->peer;
	const struct weft_envelope envelope = eager_envelope(peer, header);
	struct weft_op *op = weft_match_first(&tag->match, peer, header.id);
	struct weft_completion *result = transport->results;

	if (weft_unlikely(!op || op->flags & WEFT_RECV_PROBE ||
			  op->buffer.layout || header.len > op->result.len ||
			  !weft_op_can_skip_list(transport)))
		return false;
	transport->results++;
	result->context = op->result.context;
	result->message = NULL;
	result->reserved = 0;
	weft_tag_deliver(op, &envelope, payload, result);
	weft_match_take_first(&tag->match, op);
	weft_pool_put(&transport->ops, &op->slot);
	weft_peer_put(transport, peer);
	link->path->counters[WEFT_BYTES_RECEIVED] += header.len;
	return true;
}

/* Return: whether @record is well formed. */
static bool parse_rts(const struct weft_conn *conn,
		      const struct weft_record *record,
		      struct weft_message *arrival)
{
	const struct weft_rts *rts = &arrival->source.rts;
	struct weft_bytes body = weft_record_body(record);
	uint8_t flags = record->header.flags;

	*arrival = (struct weft_message){ .held = flags == WEFT_RTS_HELD };
	if (flags == WEFT_RTS_INLINE && body.len >= sizeof(*rts)) {
		arrival->payload = record->body + sizeof(*rts);
		body.len = sizeof(*rts);
	}
	if (arrival->payload || arrival->held)
		flags = 0;
	if (!weft_rndv_parse_rts(conn, flags, body, &arrival->source))
		return false;
	arrival->envelope =
		(struct weft_envelope){ conn->peer, record->header.id, rts->len,
					record->header.data };
	if (arrival->payload)
		return rts->len == record->header.len - sizeof(*rts);
	/* We allocate what a held message claims, so it must be short. */
	return !arrival->held || rts->len <= UINT16_MAX;
}

int weft_tag_on_rts(struct weft_conn *conn, const struct weft_record *record)
{
	struct weft_message arrival;

	if (!parse_rts(conn, record, &arrival))
		return -EPROTO;
	if (arrival.payload)
		conn->link->path->counters[WEFT_BYTES_RECEIVED] +=
			arrival.envelope.len;
	return match_or_store(weft_tag_of(conn->transport), &arrival);
}
