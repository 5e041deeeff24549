// SPDX-License-Identifier: BSD-3-Clause
/* A worker's account of itself: paths, counters and what it waits for. */
#include <inttypes.h>

#include "core/sized.h"
#include "net/conn/park.h"
#include "net/worker/enter.h"

enum {
	MAX_LINES = 32,
	MAX_PEERS = 256
};

#define COUNTER_WORDS(id, name, help) { name, help },
static const struct {
	const char *name;
	const char *help;
} counters[] = { WEFT_COUNTERS(COUNTER_WORDS) };

int weft_counter_info(struct weft_worker *worker, unsigned int index,
		      struct weft_counter_info *info)
{
	struct weft_counter_info ours = { 0 };

	if (index >= WEFT_NCOUNTERS)
		return weft_fail(-ENOENT, "there is no counter %u", index);
	ours.name = counters[index].name;
	ours.help = counters[index].help;
	if (worker) {
		const int err = weft_worker_enter(worker);

		if (err)
			return err;
		ours.value = worker->transport.ctx.counters[index];
		weft_worker_leave(worker);
	}
	return weft_sized_write(info, &ours, sizeof(ours));
}

void weft_report_counters(const struct weft_worker *worker)
{
	char line[900] = "";
	struct weft_text text = WEFT_TEXT(line);

	for (unsigned int i = 0; i < WEFT_NCOUNTERS; i++)
		if (worker->transport.ctx.counters[i])
			weft_text_add(&text, " %s=%" PRIu64, counters[i].name,
				      worker->transport.ctx.counters[i]);
	weft_log(&worker->transport.ctx.log, WEFT_LOG_INFO, "counters:%s",
		 line);
}

int weft_path_info(struct weft_worker *worker, unsigned int index,
		   struct weft_path_info *info)
{
	struct weft_path_info ours = { 0 };
	int err;

	if (index >= WEFT_NPATHS)
		return weft_fail(-ENOENT, "there is no path %u", index);
	err = weft_worker_enter(worker);
	if (err)
		return err;
	ours.name = weft_path_names[index];
	ours.detail = worker->path_reports[index];
	ours.facts = worker->path_facts[index];
	for (unsigned int i = 0; i < worker->transport.path_count; i++)
		ours.in_use |= worker->transport.paths[i]->ops->id == index;
	weft_worker_leave(worker);
	return weft_sized_write(info, &ours, sizeof(ours));
}

static void add_peer_name(struct weft_text *text, const struct weft_peer *peer)
{
	char name[WEFT_NAME_MAX];

	weft_text_add(text, "%s", weft_peer_name(peer, name));
}

struct listing {
	struct weft_text *text;
	size_t count;
	uint32_t round;
};

static void list_op(struct weft_op *op, void *arg)
{
	struct listing *listing = arg;
	struct weft_text *text = listing->text;

	if (listing->count++ >= MAX_LINES)
		return;
	weft_text_add(text, "  %s ", op->kind->name);
	add_peer_name(text, op->peer);
	weft_text_add(text, ", tag %#" PRIx64, op->result.tag);
	if (op->state == &weft_posted_state && weft_posted_ignore(op))
		weft_text_add(text, " ignoring %#" PRIx64,
			      weft_posted_ignore(op));
	weft_text_add(text, ", %zu bytes: %s, %u s old\n", op->result.len,
		      op->state->name, (listing->round - op->born) / 2);
}

static void list_messages(const struct weft_worker *worker,
			  struct weft_text *text)
{
	size_t count = 0;

	weft_list_for_each(node, &worker->tag.unexpected.arrivals) {
		const struct weft_message *message = weft_message_at(node);

		if (count++ == MAX_LINES)
			break;
		weft_text_add(text, "  unexpected from ");
		add_peer_name(text, message->envelope.peer);
		weft_text_add(text, ", tag %#" PRIx64 ", %zu bytes\n",
			      message->envelope.tag, message->envelope.len);
	}
}

/* @ready is its link, if that is connected. A parked peer has no connection. */
static void list_peer(const struct weft_peer *peer,
		      const struct weft_link *ready, struct weft_text *text)
{
	const struct weft_conn *conn = peer->conn;
	const struct weft_link *link = conn ? conn->link : ready;
	const enum weft_cm_state state = conn ? conn->cm.state : WEFT_CM_READY;

	weft_text_add(text, "  peer ");
	add_peer_name(text, peer);
	weft_text_add(text, ": %s",
		      peer->status ? "failed" : weft_cm_state_names[state]);
	if (link)
		weft_text_add(text, " on %s", weft_path_name(link->path));
	if (ready && ready->path->ops->describe)
		ready->path->ops->describe(ready, text);
	weft_text_add(text, "%s%s\n",
		      conn && weft_tag_conn(conn)->backlog ? ", holds us back"
							   : "",
		      conn && weft_tag_conn(conn)->pause ? ", held back" : "");
}

void weft_report_waits(struct weft_worker *worker, struct weft_text *text)
{
	struct listing ops = { .text = text, .round = worker->transport.round };
	size_t conns = 0;

	weft_text_add(text, "weft: %s waits for:\n",
		      worker->transport.ctx.log.name);
	weft_op_visit(&worker->transport, list_op, &ops);
	list_messages(worker, text);
	for (uint32_t i = 0; i < worker->transport.peers.capacity; i++) {
		const struct weft_peer *peer =
			weft_pool_at(&worker->transport.peers, i);
		const struct weft_link *ready =
			peer ? weft_peer_link(&worker->transport, peer) : NULL;

		if (peer && (peer->conn || ready || peer->status) &&
		    conns++ < MAX_PEERS)
			list_peer(peer, ready, text);
	}
	weft_text_add(text,
		      "  in all: %zu operations, %zu unexpected messages in "
		      "%zu of %zu bytes, %zu peers of which %zu in use\n",
		      ops.count, worker->tag.unexpected.count,
		      worker->tag.flow.used, worker->tag.flow.budget,
		      worker->transport.peers_by_id.count, conns);
}

int weft_report_write(struct weft_worker *worker, int fd)
{
	struct weft_text text = { worker->transport.ctx.env->alloc(
					  WEFT_REPORT_MAX),
				  WEFT_REPORT_MAX, 0 };
	int err;

	if (!text.data)
		return weft_fail_memory();
	weft_report_waits(worker, &text);
	err = weft_write_all(fd, text.data, text.len)
		      ? weft_fail_errno("write the report")
		      : 0;
	worker->transport.ctx.env->free(text.data);
	return err;
}

int weft_worker_dump(struct weft_worker *worker, int fd)
{
	int err = weft_worker_enter(worker);

	if (err)
		return err;
	err = weft_report_write(worker, fd);
	weft_worker_leave(worker);
	return err;
}
