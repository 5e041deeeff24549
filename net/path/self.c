// SPDX-License-Identifier: BSD-3-Clause
/* The path from a worker to itself: a queue of packets, and memcpy(). */
#include "net/path/path.h"

enum {
	MAX_PACKET = 8256,
	MAX_QUEUED = 64
};

struct packet {
	struct packet *next;
	struct weft_event event;
	char bytes[];
};

struct self {
	struct weft_path path;
	struct weft_link link;
	struct packet *head;
	struct packet **tail;
	struct packet *reserved;
	unsigned int queued;
	unsigned int polled;
	bool flushed;
	bool short_of_memory;
};

static struct self *self_of(struct weft_path *path)
{
	return weft_container(path, struct self, path);
}

static void *self_reserve(struct weft_link *link, size_t *room)
{
	struct self *self = self_of(link->path);
	const struct weft_env *env = link->path->ctx->env;

	if (self->queued == MAX_QUEUED)
		return NULL;
	env->free(self->reserved);
	self->reserved = env->alloc(sizeof(struct packet) + *room);
	self->short_of_memory = !self->reserved;
	return self->reserved ? self->reserved->bytes : NULL;
}

static void enqueue(struct self *self, struct weft_event event)
{
	struct packet *packet = self->reserved;

	*packet = (struct packet){ .event = event };
	*self->tail = packet;
	self->tail = &packet->next;
	self->reserved = NULL;
	self->queued++;
	self->path.ctx->wake_sleepers = true;
}

static void self_commit(struct weft_link *link, size_t len, bool last)
{
	struct self *self = self_of(link->path);

	self->flushed = last;
	enqueue(self, (struct weft_event){
			      .kind = WEFT_EVENT_PACKET,
			      .link = link,
			      .bytes = { self->reserved->bytes, len },
		      });
}

static bool self_read(struct weft_link *link, const struct weft_read *read)
{
	size_t room = 0;

	if (!self_reserve(link, &room))
		return false;
	memmove(read->to, (const void *)(uintptr_t)read->address, read->len);
	enqueue(self_of(link->path), (struct weft_event){
					     .kind = WEFT_EVENT_READ,
					     .cookie = read->cookie,
				     });
	return true;
}

static unsigned int self_poll(struct weft_path *path, struct weft_event *events,
			      unsigned int max)
{
	struct self *self = self_of(path);
	unsigned int count = 0;

	for (const struct packet *packet = self->head; packet && count < max;
	     packet = packet->next)
		events[count++] = packet->event;
	self->polled = count;
	if (self->flushed && count < max) {
		self->flushed = false;
		events[count++] = (struct weft_event){
			.kind = WEFT_EVENT_FLUSHED,
			.link = &self->link,
		};
	}
	return count;
}

static bool self_is_quiet(struct weft_path *path)
{
	return !self_of(path)->head && !self_of(path)->flushed;
}

static void self_release(struct weft_path *path)
{
	struct self *self = self_of(path);

	for (; self->polled; self->polled--) {
		struct packet *packet = self->head;

		self->head = packet->next;
		self->queued--;
		path->ctx->env->free(packet);
	}
	if (!self->head)
		self->tail = &self->head;
}

static uint64_t self_arm(struct weft_path *path)
{
	return self_of(path)->short_of_memory ? WEFT_MS : WEFT_NEVER;
}

static int self_open_link(struct weft_path *path, struct weft_bytes peer,
			  struct weft_link *offered, struct weft_link **link)
{
	(void)peer;
	(void)offered;
	*link = &self_of(path)->link;
	return 0;
}

static void self_close_link(struct weft_link *link)
{
	self_of(link->path)->flushed = false;
}

static void free_packets(void *arg)
{
	struct self *self = arg;

	self->polled = self->queued;
	self_release(&self->path);
	self->path.ctx->env->free(self->reserved);
}

static int self_open(struct weft_context *ctx, struct weft_text *report,
		     struct weft_path **path)
{
	struct self *self = weft_path_new(ctx, &weft_self_ops, sizeof(*self));

	if (!self)
		return weft_fail_memory();
	weft_undo_push(&ctx->undo, free_packets, self);
	self->tail = &self->head;
	self->path.max_packet = MAX_PACKET;
	self->path.max_read = 16 * WEFT_MIB;
	weft_text_add(report, "always on\n");
	*path = &self->path;
	return 0;
}

/*
 * A worker uses this path only for itself, so it needs no address or cm_msgs.
 */
const struct weft_path_ops weft_self_ops = {
	.id = WEFT_PATH_SELF,
	.open = self_open,
	.open_link = self_open_link,
	.close_link = self_close_link,
	.reserve = self_reserve,
	.commit = self_commit,
	.read = self_read,
	.poll = self_poll,
	.is_quiet = self_is_quiet,
	.release = self_release,
	.arm = self_arm,
};
