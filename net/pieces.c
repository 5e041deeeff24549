// SPDX-License-Identifier: BSD-3-Clause
/* Overlapping registration with the transfer. */
#include "net/pieces.h"

#include <errno.h>

#include "net/recv.h"
#include "net/worker.h"

/* By UCX's model, pinning this much costs twice a registration's fixed 16 us.
 */
#define PIECE (512 * WEFT_KIB)

static size_t piece_size(const struct weft_conn *conn)
{
	return weft_min(PIECE, conn->link->path->max_read);
}

bool weft_pieces_fit(const struct weft_conn *conn, const struct weft_op *op)
{
	const struct weft_cache *cache = conn->link->path->cache;

	return cache && !cache->pins_nothing && piece_size(conn) &&
	       op->result.len >= 2 * piece_size(conn) && !op->buffer.layout &&
	       !(op->flags & WEFT_OP_FOLLOWED);
}

static struct weft_op *new_piece(struct weft_conn *conn, struct weft_op *whole,
				 size_t len)
{
	struct weft_op *piece = weft_op_new(conn->worker, conn->peer, 0, NULL);

	if (!piece)
		return NULL;
	piece->flags = WEFT_OP_PIECE | (whole->flags & WEFT_OP_SEND);
	piece->buffer.base = whole->buffer.base + whole->moved;
	piece->result.tag = whole->result.tag;
	piece->result.len = piece->result.sent_len = len;
	piece->whole = whole;
	whole->copies++;
	whole->moved += len;
	conn->worker->ctx.counters[WEFT_COUNTER_FRAGMENTS]++;
	return piece;
}

struct weft_op *weft_pieces_cut(struct weft_conn *conn, struct weft_op *op)
{
	struct weft_op *piece =
		weft_pieces_fit(conn, op)
			? new_piece(conn, op,
				    weft_min(piece_size(conn),
					     op->result.len - op->moved))
			: NULL;

	if (!piece)
		return NULL;
	if (op->moved == op->result.len) {
		op->result.len = op->result.sent_len;
		weft_op_finish(conn->worker, op, 0);
	} else if (op->copies == WEFT_FRAGMENTS_AHEAD) {
		/* Out of the way of our reads, which the peer may wait for. */
		weft_conn_park(conn, op, WEFT_OP_AHEAD);
	}
	return piece;
}

int weft_pieces_take(struct weft_conn *conn, struct weft_op *op,
		     const struct weft_message *offer)
{
	struct weft_op *piece;

	if (!(op->flags & WEFT_OP_IN_PIECES) ||
	    op->copies == WEFT_FRAGMENTS_AHEAD || !offer->offer.len ||
	    offer->offer.len > op->result.len - op->moved)
		return -EPROTO;
	piece = new_piece(conn, op, offer->offer.len);
	if (!piece)
		return -ENOMEM;
	if (op->moved == op->result.len)
		weft_op_finish(conn->worker, op, 0);
	weft_recv_answer(conn->worker, piece, offer);
	return 0;
}

void weft_pieces_ended(struct weft_worker *worker, struct weft_op *piece)
{
	struct weft_op *whole = piece->whole;
	const int status = piece->result.status;

	weft_op_free(worker, piece);
	whole->copies--;
	if (status || whole->state == WEFT_OP_DRAINING)
		weft_op_finish(worker, whole, status);
	else if (whole->state == WEFT_OP_AHEAD)
		weft_conn_park(whole->peer->conn, whole, WEFT_OP_TO_STREAM);
}
