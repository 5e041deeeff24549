// SPDX-License-Identifier: BSD-3-Clause
/* Matching by linear search, and the order of messages on the wire. */
#include "tests/sim/reference.h"

static struct op *op_at(struct weft_list *node)
{
	return weft_container(node, struct op, node);
}

static bool wants(const struct op *receive, const struct op *message)
{
	return (!receive->other || receive->other == message->owner) &&
	       (receive->order.tag | receive->order.ignore) ==
		       (message->order.tag | receive->order.ignore);
}

struct op *reference_message(uint32_t id)
{
	if (id >= op_count || !all_ops[id]->is_send)
		fail("message %u was never sent", id);
	return all_ops[id];
}

struct op *reference_look(const struct op *receive)
{
	if (receive->order.claim)
		return receive->order.claim->match;
	weft_list_for_each(node, &receive->owner->unexpected)
		if (wants(receive, op_at(node)))
			return op_at(node);
	return NULL;
}

static void pair(struct op *receive, struct op *message)
{
	receive->match = message;
	message->taken |= !op_is_probe(receive);
	weft_list_remove(&receive->node);
	if (!(receive->order.flags & WEFT_RECV_PEEK))
		weft_list_remove(&message->node);
}

void reference_post(struct op *receive)
{
	if (receive->match)
		pair(receive, receive->match);
	else
		weft_list_append(&receive->owner->posted, &receive->node);
}

void reference_withdraw(struct node *node, const struct node *sender)
{
	weft_list_for_each_safe(at, &node->posted) {
		if (sender && op_at(at)->other != sender)
			continue;
		op_at(at)->cancelled = sender;
		weft_list_remove(at);
	}
	/* It may have posted receives that the reference has paired off. */
	for (uint32_t i = 0; node->unsure && sender && i < op_count; i++)
		all_ops[i]->cancelled |= all_ops[i]->owner == node &&
					 all_ops[i]->other == sender &&
					 !all_ops[i]->is_send;
}

static void arrive(struct node *node, struct op *message)
{
	struct contact *sender = node_contact(node, message->owner);

	expect(message->other == node && !message->cancelled);
	expect(!message->done || message->status != -ENOBUFS);
	if (message->arrived || message->id < sender->latest)
		fail("message %u arrived twice or out of order", message->id);
	message->arrived = true;
	sender->latest = message->id;
	weft_list_append(&node->unexpected, &message->node);
	weft_list_for_each_safe(at, &node->posted)
		if (weft_list_linked(&message->node) &&
		    wants(op_at(at), message))
			pair(op_at(at), message);
}

static void cancel(const struct node *node, const struct node *sender,
		   weft_op_t handle)
{
	for (uint32_t i = 0; i < op_count; i++) {
		struct op *message = all_ops[i];

		if (!message->cancel_asked || message->owner != sender ||
		    message->handle != handle)
			continue;
		message->dropped = weft_list_linked(&message->node) &&
				   node->life == NODE_RUNNING && !node->unsure;
		message->cancelled = message->dropped ||
				     node->life != NODE_RUNNING || node->unsure;
		weft_list_remove(&message->node);
	}
}

void reference_observe(struct node *node, const struct weft_link *link,
		       struct weft_bytes packet)
{
	struct weft_header header;

	node->receiving = true;
	for (size_t at = 0; at < packet.len; at += WEFT_HEADER + header.len) {
		expect(at + WEFT_HEADER <= packet.len);
		memcpy(&header, (const char *)packet.data + at, WEFT_HEADER);
		trace("%d gets record %u, flags %u, data %u, %u bytes",
		      node->index, header.type, header.flags, header.data,
		      header.len);
		if (header.type == WEFT_RECORD_EAGER ||
		    header.type == WEFT_RECORD_RTS)
			arrive(node, reference_message(header.data));
		else if (header.type == WEFT_RECORD_CANCEL)
			cancel(node, node_with_id(link->peer_id), header.id);
	}
}

static unsigned int self_poll(struct weft_path *path, struct weft_event *events,
			      unsigned int max)
{
	const unsigned int count = weft_self_ops.poll(path, events, max);

	for (unsigned int i = 0; i < count; i++)
		if (events[i].kind == WEFT_EVENT_PACKET && events[i].link->conn)
			reference_observe(world.running, events[i].link,
					  events[i].bytes);
	return count;
}

static int self_open(struct weft_context *ctx, struct weft_text *report,
		     struct weft_path **path)
{
	const int err = weft_self_ops.open(ctx, report, path);

	if (!err)
		(*path)->ops = reference_self_ops();
	return err;
}

const struct weft_path_ops *reference_self_ops(void)
{
	static struct weft_path_ops observed;

	observed = weft_self_ops;
	observed.open = self_open;
	observed.poll = self_poll;
	return &observed;
}
