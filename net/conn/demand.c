// SPDX-License-Identifier: BSD-3-Clause
/* Which peers keep us waiting, and when to wake them. */
#include "net/conn/demand.h"

#include "net/conn/cm_msg.h"

/* Between scans, for each connection scanned: far more than a look costs. */
#define SCAN_PAUSE 200

/* At one silent peer. Each pause is four times the last. */
enum {
	MAX_LOOKS = 6
};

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
	conn->demand.due = now + (patience_of(conn, conn->demand.ask)
				  << 2 * conn->demand.looks);
	transport->demands_due =
		weft_min(transport->demands_due, conn->demand.due);
}

static void ask_for(struct weft_conn *conn, enum weft_ask ask)
{
	weft_conn_engage(conn);
	if ((ask <= conn->demand.ask && !conn->demand.looks) ||
	    !patience_of(conn, ask))
		return;
	conn->demand.ask = (uint8_t)ask;
	conn->demand.looks = 0;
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

static bool peer_attends(const struct weft_link *link, uint64_t now)
{
	const struct weft_path_ops *ops = link->path->ops;

	return ops->activity &&
	       (weft_link_peer_polls(link, now) ||
		atomic_load_explicit(&ops->activity(link)->attendants,
				     memory_order_relaxed));
}

/*
 * Return: whether to look again later. A peer that attends may yet leave
 * without our packet. Over a network a WAKE may be lost, or overtake the
 * request; but a request that may rightly go unanswered gets only one.
 */
static bool wake_if_needed(struct weft_conn *conn, uint64_t now)
{
	struct weft_link *link = conn->link;
	const struct weft_path *path = link->path;

	if (path->ops->has_caught_up && path->ops->has_caught_up(link))
		return false;
	if (peer_attends(link, now))
		return true;
	path->ctx->counters[WEFT_COUNTER_WAKES]++;
	weft_cm_msg_send(conn, WEFT_CM_WAKE);
	return weft_path_is_network(path) &&
	       conn->demand.ask != WEFT_ASKS_MATCH &&
	       conn->demand.ask != WEFT_ASKS_ACTION;
}

static void review(struct weft_conn *conn, uint64_t now, uint64_t slack)
{
	if (!is_open(conn)) {
		weft_conn_disengage(conn);
		return;
	}
	if (conn->demand.ask == WEFT_ASKS_NOTHING)
		return;
	if (now < conn->demand.due + slack) {
		conn->transport->demands_due = weft_min(
			conn->transport->demands_due, conn->demand.due);
	} else if (conn->answered) {
		conn->demand.looks = 0;
		start_timer(conn, now);
	} else if (wake_if_needed(conn, now) &&
		   ++conn->demand.looks < MAX_LOOKS) {
		start_timer(conn, now);
	} else {
		conn->demand.ask = WEFT_ASKS_NOTHING;
	}
}

uint64_t weft_demand_review(struct weft_transport *transport, uint64_t now,
			    uint64_t slack)
{
	uint64_t earliest = now;

	if (now < transport->demands_due ||
	    now - transport->demands_due < slack)
		return transport->demands_due;
	transport->demands_due = WEFT_NEVER;
	for (unsigned int i = 0; i < transport->path_count; i++)
		weft_list_for_each_entry(struct weft_conn, conn,
					 &transport->paths[i]->engaged,
					 in_engaged) {
			review(conn, now, slack);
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
