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
	{ WEFT_RECORD_DISCONNECT, "DISCONNECT", on_disconnect, NULL },
	{ 0 },
};

void weft_receive_reject(struct weft_conn *conn, int err)
{
	conn->transport->ctx.counters[WEFT_COUNTER_BAD_PACKETS] +=
		err == -EPROTO;
	weft_link_abort(conn, err,
			err == -EPROTO
				? "it sent a malformed packet"
				: "there is no memory to store its message");
}

bool weft_receive_dispatch(const struct weft_link *link,
			   struct weft_header header, const char *body)
{
	struct weft_conn *conn = link->conn;
	const struct weft_record record = { header, body };
	const struct weft_record_type *type =
		header.type < WEFT_NRECORDS
			? conn->transport->record_types[header.type]
			: NULL;
	const int err =
		type && type->handle ? type->handle(conn, &record) : -EPROTO;

	if (err)
		weft_receive_reject(conn, err);
	return link->conn;
}

/*
 * A packet shows that the peer has finished the handshake, even if its CONFIRM
 * was lost or is still on its way.
 */
bool weft_receive_confirm(const struct weft_link *link)
{
	weft_link_step(link->conn, WEFT_CM_CONFIRMED);
	if (link->conn && !link->conn->connected)
		weft_receive_reject(link->conn, -EPROTO);
	return link->conn;
}
