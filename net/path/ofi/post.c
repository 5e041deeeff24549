// SPDX-License-Identifier: BSD-3-Clause
/* Posting operations, and parking those that the provider cannot take yet. */
#include "net/path/ofi/ofi.h"

#define HEADER sizeof(struct weft_ofi_header)

/*
 * Retries after -FI_EAGAIN back off up to this delay, since a provider that is
 * connecting may start a new connection attempt on each one.
 */
#define MAX_RETRY_DELAY (100 * WEFT_MS)
/*
 * After -FI_EAGAIN for this long, an open link probes its peer, and a closed
 * link drops the cm_msg that it still has queued.
 */
#define STALL_TIMEOUT WEFT_SECOND

static void count_op(struct weft_ofi *ofi, const struct weft_ofi_op *op,
		     int change)
{
	if (op->kind == WEFT_OFI_READ) {
		ofi->reads += change;
		op->link->reads += change;
	} else {
		ofi->sends += change;
		op->link->sends += change;
	}
}

static struct weft_ofi_op *last_op(const struct weft_list *list)
{
	return weft_container(list->prev, struct weft_ofi_op, node);
}

static struct weft_ofi_op *alloc_op(struct weft_list *list,
				    struct weft_ofi_link *link,
				    enum weft_ofi_kind kind)
{
	struct weft_ofi_op *op = last_op(list);

	weft_list_remove(&op->node);
	op->kind = kind;
	op->link = link;
	count_op(weft_ofi_of(link->link.path), op, 1);
	return op;
}

void weft_ofi_end_op(struct weft_ofi *ofi, struct weft_ofi_op *op)
{
	count_op(ofi, op, -1);
	op->sink = NULL;
	ofi->cm_msgs -= op->kind == WEFT_OFI_CM_MSG;
	weft_list_move(op->kind == WEFT_OFI_READ ? &ofi->free_reads
						 : &ofi->free_sends,
		       &op->node);
}

/* Return: false if it must be tried again. */
static bool try_send(struct weft_ofi *ofi, struct weft_ofi_op *op)
{
	const bool inject =
		op->kind == WEFT_OFI_DATA && op->len <= ofi->inject_size;
	struct weft_ofi_link *link = op->link;
	const ssize_t err =
		inject ? fi_inject(ofi->ep, op->buffer, op->len,
				   link->peer->address)
		       : fi_send(ofi->ep, op->buffer, op->len, ofi->desc,
				 link->peer->address, op);

	if (weft_unlikely(err == -FI_EAGAIN))
		return false;
	if (weft_unlikely(err))
		weft_ofi_op_failed(link, (int)-err);
	if (err || inject)
		weft_ofi_end_op(ofi, op);
	else
		weft_list_remove(&op->node);
	return true;
}

static void send_or_park(struct weft_ofi *ofi, struct weft_ofi_op *op)
{
	struct weft_ofi_link *link = op->link;

	if (weft_likely(weft_list_empty(&link->backlog))) {
		if (weft_likely(try_send(ofi, op)))
			return;
		link->refused_at = link->retry_at = ofi->path.ctx->env->now();
	}
	weft_list_append(&link->backlog, &op->node);
	if (!weft_list_linked(&link->backlogged))
		weft_list_append(&ofi->backlogged, &link->backlogged);
	ofi->path.ctx->wake_sleepers = true;
}

/* The packet is in the buffer that weft_ofi_reserve() would give. */
static void send_packet(struct weft_ofi *ofi, struct weft_ofi_link *link,
			uint64_t sequence, size_t len)
{
	const struct weft_ofi_header header = { link->peer_token, sequence };
	struct weft_ofi_op *op =
		alloc_op(&ofi->free_sends, link, WEFT_OFI_DATA);

	memcpy(op->buffer, &header, HEADER);
	op->len = HEADER + len;
	send_or_park(ofi, op);
}

void weft_ofi_send_last_ack(struct weft_ofi_link *link)
{
	struct weft_ofi *ofi = weft_ofi_of(link->link.path);

	link->owes_last_ack = weft_list_empty(&ofi->free_sends);
	if (!link->owes_last_ack)
		send_packet(ofi, link, WEFT_OFI_LAST_ACK, 0);
	else if (!weft_list_linked(&link->backlogged))
		weft_list_append(&ofi->backlogged, &link->backlogged);
}

static void retry_link(struct weft_ofi *ofi, struct weft_ofi_link *link,
		       uint64_t now)
{
	if (link->owes_last_ack)
		weft_ofi_send_last_ack(link);
	weft_list_for_each_entry(struct weft_ofi_op, op, &link->backlog, node) {
		if (!link->link.conn && now - link->refused_at > STALL_TIMEOUT)
			weft_ofi_end_op(ofi, op);
		else if (try_send(ofi, op))
			link->refused_at = now;
		else
			break;
	}
	link->retry_at =
		now + weft_min((now - link->refused_at) / 8, MAX_RETRY_DELAY);
	if (weft_list_empty(&link->backlog) && !link->owes_last_ack)
		weft_list_remove(&link->backlogged);
	else if (link->link.conn && now - link->refused_at > STALL_TIMEOUT)
		weft_ofi_probe(&link->link);
}

void weft_ofi_retry(struct weft_ofi *ofi)
{
	const uint64_t now = ofi->path.ctx->env->now();

	weft_list_for_each_entry(struct weft_ofi_link, link, &ofi->backlogged,
				 backlogged)
		if (link->retry_at <= now)
			retry_link(ofi, link, now);
}

void *weft_ofi_reserve(struct weft_link *base, size_t *room)
{
	const struct weft_ofi_link *link = weft_ofi_link(base);
	struct weft_ofi *ofi = weft_ofi_of(base->path);

	if (!weft_has_share(link->sends,
			    weft_until(ofi->max_sends, ofi->sends)) ||
	    link->fault || !weft_list_empty(&link->backlog))
		return NULL;
	*room = base->path->max_packet;
	return last_op(&ofi->free_sends)->buffer + HEADER;
}

void weft_ofi_commit(struct weft_link *base, size_t len, bool last)
{
	struct weft_ofi_link *link = weft_ofi_link(base);

	send_packet(weft_ofi_of(base->path), link,
		    link->sent++ | (last ? WEFT_OFI_LAST : 0), len);
}

/* Return: the operation to send a cm_msg with, or NULL to drop the cm_msg. */
static struct weft_ofi_op *cm_msg_op(struct weft_ofi *ofi,
				     struct weft_ofi_link *link)
{
	/*
	 * A newer cm_msg supersedes one that is still queued, so overwrite it.
	 */
	weft_list_for_each_entry(struct weft_ofi_op, op, &link->backlog, node)
		if (op->kind == WEFT_OFI_CM_MSG)
			return op;
	if (weft_list_empty(&ofi->free_sends) ||
	    ofi->cm_msgs >= WEFT_OFI_SENDS / 2 ||
	    link->sends > WEFT_OFI_SENDS_PER_LINK)
		return NULL;
	ofi->cm_msgs++;
	return alloc_op(&ofi->free_sends, link, WEFT_OFI_CM_MSG);
}

void weft_ofi_send_cm_msg(struct weft_path *path, struct weft_bytes peer,
			  struct weft_link *link, struct weft_bytes bytes)
{
	struct weft_ofi *ofi = weft_ofi_of(path);
	const bool temporary = !link;
	struct weft_ofi_op *op;

	if (temporary && weft_ofi_open_link(path, peer, NULL, &link))
		return;
	op = cm_msg_op(ofi, weft_ofi_link(link));
	if (op) {
		memset(op->buffer, 0, HEADER);
		memcpy(op->buffer + HEADER, bytes.data, bytes.len);
		op->len = HEADER + bytes.len;
		if (!weft_list_linked(&op->node))
			send_or_park(ofi, op);
	}
	if (temporary)
		weft_ofi_close_link(link);
}

bool weft_ofi_read(struct weft_link *base, const struct weft_read *read)
{
	struct weft_ofi_link *link = weft_ofi_link(base);
	struct weft_ofi *ofi = weft_ofi_of(base->path);
	struct fid_mr *mr = weft_ofi_sink(ofi, read->mr);
	struct weft_ofi_op *op;
	ssize_t err;

	if (!weft_has_share(link->reads, ofi->max_reads - ofi->reads) ||
	    link->fault)
		return false;
	op = alloc_op(&ofi->free_reads, link, WEFT_OFI_READ);
	op->cookie = read->cookie;
	op->sink = mr;
	err = fi_read(ofi->ep, read->to, read->len, mr ? fi_mr_desc(mr) : NULL,
		      link->peer->address, read->address, read->key, op);
	ofi->read_refused = err == -FI_EAGAIN;
	if (!err)
		return true;
	weft_ofi_end_op(ofi, op);
	if (!ofi->read_refused)
		weft_ofi_op_failed(link, (int)-err);
	return false;
}

int weft_ofi_refill(struct weft_ofi *ofi)
{
	weft_list_for_each_entry(struct weft_ofi_op, op, &ofi->to_repost,
				 node) {
		struct iovec iov = { op->buffer, op->len };
		const struct fi_msg message = {
			.msg_iov = &iov,
			.desc = &ofi->desc,
			.iov_count = 1,
			.addr = FI_ADDR_UNSPEC,
			.context = op,
		};
		const ssize_t err = fi_recvmsg(
			ofi->ep, &message,
			FI_COMPLETION |
				(ofi->multi_receive ? FI_MULTI_RECV : 0));

		if (err)
			return err == -FI_EAGAIN ? 0 : (int)err;
		weft_list_remove(&op->node);
	}
	return 0;
}
