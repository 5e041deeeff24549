// SPDX-License-Identifier: BSD-3-Clause
/* Which peers keep us waiting, and when to wake them. */
#include "net/conn/demand.h"

#include "net/conn/cm_msg.h"

/* Between scans, for each connection scanned: far more than a look costs. */
#define SCAN_PAUSE 200

static uint64_t patience_of(const struct weft_conn *conn, enum weft_ask ask)
{
	const struct weft_patience *patience = &conn->link->path->ops->patience;

	if (ask == WEFT_ASKS_MATCH)
		return patience->match;
	return ask == WEFT_ASKS_ROOM ? patience->room : patience->answer;
}

static void start_timer(struct weft_conn *conn, uint64_t now)
{
	struct weft_transport *transport = conn->transport;

	conn->answered = false;
	conn->demand.due = now + patience_of(conn, conn->demand.ask);
	transport->demands_due =
		weft_min(transport->demands_due, conn->demand.due);
}

static void ask_for(struct weft_conn *conn, enum weft_ask ask)
{
	weft_conn_engage(conn);
	if (ask <= conn->demand.ask || !patience_of(conn, ask))
		return;
	conn->demand.ask = (uint8_t)ask;
	start_timer(conn, weft_transport_now(conn->transport));
}

void weft_demand_note_record(struct weft_conn *conn, uint8_t type)
{
	const struct weft_record_type *known =
		weft_transport_record_type(conn->transport, type);

	/* In shared memory, a faulty peer may have changed the byte. */
	if (known && known->asks != WEFT_ASKS_NOTHING)
		ask_for(conn, known->asks);
}

void weft_demand_note_transmit(struct weft_conn *conn, bool moved)
{
	const bool blocked =
		!moved && (weft_conn_has_output(conn) || conn->urgent);

	/* Room on the link shows as well as a packet that the peer is awake. */
	conn->answered |= moved && conn->demand.blocked;
	if (blocked && !conn->demand.blocked)
		ask_for(conn, WEFT_ASKS_ROOM);
	conn->demand.blocked = blocked;
}

static bool is_open(const struct weft_conn *conn)
{
	return weft_conn_has(conn, WEFT_QUEUE_AWAITING) ||
	       weft_conn_has_output(conn) || conn->urgent ||
	       conn->demand.ask == WEFT_ASKS_ACTION;
}

static void review(struct weft_conn *conn, uint64_t now)
{
	const struct weft_path_ops *ops = conn->link->path->ops;

	if (!is_open(conn)) {
		weft_conn_disengage(conn);
		return;
	}
	if (conn->demand.ask == WEFT_ASKS_NOTHING)
		return;
	if (now < conn->demand.due) {
		conn->transport->demands_due = weft_min(
			conn->transport->demands_due, conn->demand.due);
	} else if (conn->answered ||
 (ops->is_polling && ops->is_polling(conn->link, now))) {
		start_timer(conn, now);
	} else {
		conn->demand.ask = WEFT_ASKS_NOTHING;
		if (ops->has_caught_up && ops->has_caught_up(conn->link))
			return;
		conn->transport->ctx.counters[WEFT_COUNTER_WAKES]++;
		weft_cm_msg_send(conn, WEFT_CM_WAKE);
	}
}

uint64_t weft_demand_review(struct weft_transport *transport, uint64_t now)
{
	uint64_t earliest = now;

	if (now < transport->demands_due)
		return transport->demands_due;
	transport->demands_due = WEFT_NEVER;
	for (unsigned int i = 0; i < transport->path_count; i++)
		weft_list_for_each_entry(struct weft_conn, conn,
					 &transport->paths[i]->engaged,
					 in_engaged) {
			review(conn, now);
			earliest += SCAN_PAUSE;
		}
	transport->demands_due = weft_max(transport->demands_due, earliest);
	return transport->demands_due;
}

/*
 * Ending an operation does not take its connection off the list, since that
 * would cost every operation a test. They come off here, each once.
 */
bool weft_demand_is_open(struct weft_path *path)
{
	weft_list_for_each_entry(struct weft_conn, conn, &path->engaged,
				 in_engaged) {
		if (is_open(conn))
			return true;
		weft_conn_disengage(conn);
	}
	return false;
}
