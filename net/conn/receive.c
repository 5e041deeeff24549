// SPDX-License-Identifier: BSD-3-Clause
/* Dispatching the records that arrive. */
#include "net/conn/receive.h"

#include "net/conn/link.h"

static int on_disconnect(struct weft_conn *conn,
			 const struct weft_record *record)
{
	if (record->header.flags & WEFT_DISCONNECT_FINAL)
		weft_link_abort(conn, -ESHUTDOWN, "it has closed its worker");
	else
		weft_link_step(conn, WEFT_CM_GOT_DISCONNECT);
	return 0;
}

const struct weft_record_type weft_conn_records[] = {
	{ WEFT_RECORD_DISCONNECT, WEFT_ASKS_ACTION, "DISCONNECT", on_disconnect,
	  NULL },
	{ 0 },
};

void weft_receive_fail(struct weft_conn *conn, int err)
{
	conn->transport->ctx.counters[WEFT_COUNTER_BAD_PACKETS] +=
		err == -EPROTO;
	weft_link_abort(conn, err,
			err == -EPROTO
				? "it sent a malformed packet"
				: "there is no memory to store its message");
}

size_t weft_receive_record(const struct weft_link *link, const char *at,
			   size_t left)
{
	struct weft_conn *conn = link->conn;
	const struct weft_record_type *type = NULL;
	struct weft_record record;
	int err = -EPROTO;

	if (weft_receive_header(at, left, &record.header))
		type = weft_transport_record_type(conn->transport,
						  record.header.type);
	if (type) {
		record.body = at + WEFT_HEADER;
		err = type->handle(conn, &record);
	}
	if (err) {
		weft_receive_fail(conn, err);
		return 0;
	}
	return link->conn ? WEFT_HEADER + record.header.len : 0;
}

/*
 * A packet shows that the peer has finished the handshake, even if its CONFIRM
 * was lost or is still on its way.
 */
bool weft_receive_confirm(const struct weft_link *link)
{
	weft_link_step(link->conn, WEFT_CM_CONFIRMED);
	if (link->conn && !link->conn->connected)
		weft_receive_fail(link->conn, -EPROTO);
	return link->conn;
}
