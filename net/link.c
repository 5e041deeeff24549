// SPDX-License-Identifier: BSD-3-Clause
/* Opening, closing and losing links. */
#include "net/link.h"

#include <errno.h>

#include "net/route.h"
#include "net/signal.h"
#include "net/worker.h"

/* Why a link ends, should the actions turn out to fail the peer. */
struct cause {
	int status;
	const char *why;
};

static const struct cause no_cause = { -EIO, "the connection broke" };

static void act(struct weft_conn *conn, unsigned int actions,
		const struct weft_signal *signal, struct cause cause);

static unsigned int step(struct weft_conn *conn, enum weft_cm_event event)
{
	struct weft_worker *worker = conn->worker;

	return weft_cm_step(&conn->cm, &worker->cm, event,
			    weft_worker_now(worker));
}

static void close_link(struct weft_conn *conn)
{
	struct weft_link *link = conn->link;

	if (!link)
		return;
	conn->worker->ctx.counters[WEFT_COUNTER_DISCONNECTS] += conn->connected;
	conn->worker->links--;
	link->path->links--;
	link->conn = NULL;
	link->path->ops->close_link(link);
	conn->link = NULL;
	conn->connected = false;
	conn->doubt = 0;
	conn->held = false;
	conn->told_to_hold = false;
}

static int open_link(struct weft_conn *conn, const struct weft_signal *signal)
{
	struct weft_address address;
	struct weft_path *path;
	int err;

	weft_peer_decode(conn->peer, &address);
	path = signal ? signal->path
		      : weft_route(conn->worker, &address, conn->failed_paths);
	if (!path)
		return weft_route_explain(conn->worker, &address);
	err = path->ops->open_link(path, address.paths[path->ops->id],
				   signal ? signal->link : NULL, &conn->link);
	if (err) {
		conn->failed_paths |= signal ? 0 : 1u << path->ops->id;
		return err;
	}
	conn->link->path = path;
	conn->link->conn = conn;
	conn->worker->links++;
	path->links++;
	return 0;
}

static void name_ends(const struct weft_link *link, struct weft_text *text)
{
	if (link && link->path->ops->name_ends)
		link->path->ops->name_ends(link, text);
}

static void connected(struct weft_conn *conn)
{
	struct weft_context *ctx = &conn->worker->ctx;
	const struct weft_path *path = conn->link->path;
	struct weft_address address;
	char ends[256] = "";

	conn->connected = true;
	conn->eager_limit = weft_min(ctx->settings.eager_limit,
				     path->max_packet - WEFT_ENVELOPE);
	ctx->counters[WEFT_COUNTER_CONNECTS]++;
	if (conn->announced)
		return;
	conn->announced = true;
	weft_peer_decode(conn->peer, &address);
	if (ctx->log.level >= WEFT_LOG_INFO)
		name_ends(conn->link, &WEFT_TEXT(ends));
	weft_log(&ctx->log, WEFT_LOG_INFO, "reaches %s%s over %s", address.name,
		 ends, weft_path_name(path));
	if (path->ops->id == WEFT_PATH_OFI)
		weft_route_regret(conn->worker, &address);
}

/* After a dial failed on one path. Return: whether another is left to try. */
static bool fall_back(struct weft_conn *conn, struct cause cause)
{
	struct weft_worker *worker = conn->worker;
	struct weft_address address;
	const struct weft_path *next;

	weft_peer_decode(conn->peer, &address);
	next = weft_route(worker, &address, conn->failed_paths);
	if (!next || cause.status == -EHOSTDOWN)
		return false;
	weft_log(&worker->ctx.log,
		 worker->fell_back ? WEFT_LOG_INFO : WEFT_LOG_WARN,
		 "using %s to reach %s, since a faster path failed: %s",
		 weft_path_name(next), address.name, cause.why);
	worker->fell_back = true;
	return true;
}

static void break_link(struct weft_conn *conn, struct cause cause)
{
	const bool dialing = conn->cm.state == WEFT_CM_CONNECTING;
	unsigned int actions = step(conn, WEFT_CM_BROKEN);

	if (dialing && conn->link)
		conn->failed_paths |= 1u << conn->link->path->ops->id;
	if (dialing && fall_back(conn, cause))
		actions &= ~WEFT_CM_FAIL_PEER;
	act(conn, actions, NULL, cause);
}

/* Our end could not be set up. -EAGAIN means that a new attempt may work. */
static void give_up_link(struct weft_conn *conn, int err,
			 const struct weft_signal *signal)
{
	const struct cause cause = { err, weft_last_error() };

	if (err == -EAGAIN) {
		weft_link_step(conn, WEFT_CM_ABORT);
		return;
	}
	if (conn->cm.state == WEFT_CM_ACCEPTING) {
		weft_log(&conn->worker->ctx.log, WEFT_LOG_ERROR,
			 "turned %s away: %s", signal->sender.name, cause.why);
		weft_signal_answer(signal, WEFT_CM_REJECT,
				   WEFT_CM_NO_RESOURCES);
	}
	break_link(conn, cause);
}

static int set_up_link(struct weft_conn *conn, unsigned int actions,
		       const struct weft_signal *signal)
{
	const int err =
		actions & WEFT_CM_OPEN_LINK ? open_link(conn, signal) : 0;

	if (err || !signal || !(actions & WEFT_CM_JOIN_LINK))
		return err;
	return conn->link->path->ops->join_link(conn->link,
						&signal->packet.params);
}

static void follow_state(struct weft_conn *conn)
{
	struct weft_worker *worker = conn->worker;

	conn->open = conn->cm.state == WEFT_CM_READY;
	weft_list_remove(&conn->timed);
	if (conn->cm.retry_at != WEFT_NEVER) {
		weft_list_append(&worker->timed, &conn->timed);
		weft_worker_due(worker, conn->cm.retry_at);
	}
	weft_conn_wake(conn);
}

static void act(struct weft_conn *conn, unsigned int actions,
		const struct weft_signal *signal, struct cause cause)
{
	int err;

	if (actions & WEFT_CM_SEND_RESET)
		weft_signal_send(conn, WEFT_CM_RESET);
	if (actions & WEFT_CM_CLOSE_LINK)
		close_link(conn);
	err = set_up_link(conn, actions, signal);
	if (err) {
		give_up_link(conn, err, signal);
		return;
	}
	if (actions & WEFT_CM_SEND_HELLO)
		weft_signal_send(conn, WEFT_CM_HELLO);
	if (actions & WEFT_CM_SEND_ACCEPT)
		weft_signal_send(conn, WEFT_CM_ACCEPT);
	if (actions & WEFT_CM_SEND_CONFIRM)
		weft_signal_send(conn, WEFT_CM_CONFIRM);
	if (actions & WEFT_CM_CONNECTED && conn->link)
		connected(conn);
	if (actions & WEFT_CM_SUSPECT)
		weft_link_doubt(conn, -ECONNRESET, "it dropped the connection");
	if (actions & WEFT_CM_DISOWN)
		weft_signal_answer(signal, WEFT_CM_RESET, 0);
	follow_state(conn);
	if (actions & WEFT_CM_FAIL_PEER)
		weft_peer_fail(conn->worker, conn->peer, cause.status,
			       cause.why);
}

void weft_link_step(struct weft_conn *conn, enum weft_cm_event event)
{
	act(conn, step(conn, event), NULL, no_cause);
}

void weft_link_dial(struct weft_conn *conn)
{
	weft_link_step(conn, WEFT_CM_CONNECT);
	/* There is nobody to ask for a link to ourselves. */
	if (conn->peer->by_id.key == conn->worker->ctx.id)
		weft_link_step(conn, WEFT_CM_OUR_ACCEPT);
}

/*
 * A side that fails its peer between two links cannot say so, and may have
 * forgotten it by the next. The other would wait for ever for its answers.
 */
static bool agree_on_past(struct weft_conn *conn,
			  const struct weft_signal *hello)
{
	const bool resumes = weft_conn_resumes(conn);

	if (resumes == (hello->packet.to_session != 0))
		return true;
	weft_signal_answer(hello, WEFT_CM_REJECT, WEFT_CM_WRITTEN_OFF);
	if (resumes)
		weft_link_abort(conn, -ECONNRESET,
				"it has given us up as failed");
	weft_conn_wake(conn);
	return false;
}

void weft_link_receive(struct weft_conn *conn, const struct weft_signal *signal)
{
	static const struct cause refusals[WEFT_CM_NREFUSALS] = {
		{ -ECONNREFUSED, "it refused the connection" },
		[WEFT_CM_NOT_ME] = { -EHOSTDOWN,
				     "it has ended, and another worker has "
				     "its address" },
		[WEFT_CM_WRONG_SECRET] = { -EACCES,
					   "the secret in its address is "
					   "wrong; "
					   "get the address from it again" },
		[WEFT_CM_CLOSING] = { -ESHUTDOWN, "it is closing its worker" },
		[WEFT_CM_WRITTEN_OFF] = { -ECONNRESET,
					  "it has given us up as failed" },
		[WEFT_CM_NO_RESOURCES] = { -ECONNREFUSED,
					   "it could not set up its end; its "
					   "own output says why" },
	};
	struct weft_worker *worker = conn->worker;
	struct weft_cm next = conn->cm;
	const unsigned int actions = weft_cm_receive(
		&next, &worker->cm, &signal->packet, weft_worker_now(worker));

	if (actions & WEFT_CM_OPEN_LINK && !agree_on_past(conn, signal))
		return;
	conn->cm = next;
	act(conn, actions, signal, refusals[signal->packet.refusal]);
}

static void expire(struct weft_conn *conn, uint64_t now)
{
	const unsigned int actions =
		weft_cm_expire(&conn->cm, &conn->worker->cm, now);
	char why[400];
	struct weft_text text = WEFT_TEXT(why);

	weft_text_add(&text, "it never answered our dial");
	if (actions & WEFT_CM_FAIL_PEER)
		name_ends(conn->link, &text);
	weft_text_add(&text, "; check that it runs and that the network "
			     "connects us, or raise WEFT_CONNECT_TIMEOUT");
	act(conn, actions, NULL, (struct cause){ -ETIMEDOUT, why });
}

uint64_t weft_link_expire(struct weft_worker *worker, uint64_t now)
{
	struct weft_list round;
	uint64_t next = WEFT_NEVER;

	weft_list_take(&round, &worker->timed);
	while (!weft_list_empty(&round)) {
		struct weft_conn *conn =
			weft_container(round.next, struct weft_conn, timed);

		weft_list_move(&worker->timed, &conn->timed);
		if (conn->cm.retry_at <= now) {
			worker->ctx.counters[WEFT_COUNTER_RETRIES]++;
			expire(conn, now);
		}
		next = weft_min(next, conn->cm.retry_at);
	}
	return next;
}

void weft_link_probe(struct weft_conn *conn)
{
	const struct weft_path_ops *ops = conn->link->path->ops;

	if (!ops->probe)
		return;
	ops->probe(conn->link);
	/* A peer that lives but has forgotten us answers this with RESET. */
	weft_signal_send(conn, WEFT_CM_CONFIRM);
}

void weft_link_doubt(struct weft_conn *conn, int status, const char *why)
{
	if (conn->doubt || !conn->link)
		return;
	conn->doubt = status;
	conn->doubt_why = why;
	conn->doubt_polls = conn->link->path->full_polls;
	conn->heard = false;
	weft_conn_wake(conn);
}

void weft_link_judge(struct weft_conn *conn)
{
	if (conn->link->path->full_polls == conn->doubt_polls)
		return;
	conn->doubt_polls = conn->link->path->full_polls;
	if (!conn->heard)
		break_link(conn,
			   (struct cause){ conn->doubt, conn->doubt_why });
	conn->heard = false;
}

void weft_link_abort(struct weft_conn *conn, int status, const char *why)
{
	act(conn, step(conn, WEFT_CM_ABORT) | WEFT_CM_FAIL_PEER, NULL,
	    (struct cause){ status, why });
}
