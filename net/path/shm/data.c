// SPDX-License-Identifier: BSD-3-Clause
/* Moving packets through rings and cells, and waking a reader who sleeps. */
#include <errno.h>
#include <inttypes.h>

#include "net/path/shm/shm.h"

/*
 * A sender publishes and then reads our flag with no fence between, which
 * would cost every message. So it can miss a flag raised in the same instant,
 * while we miss its store. A short first sleep covers that instant.
 */
#define FIRST_SLEEP WEFT_MS

static struct weft_shm_link *link_at(struct weft_list *node)
{
	return weft_container(node, struct weft_shm_link, node);
}

static inline void wake_peer(const struct weft_shm_link *link, uint32_t why)
{
	_Atomic uint32_t *sleeping = &link->peer_board->sleeping;

	atomic_signal_fence(memory_order_seq_cst);
	if (weft_unlikely(atomic_load_explicit(sleeping,
					       memory_order_relaxed) >= why) &&
	    atomic_exchange(sleeping, WEFT_SHM_AWAKE))
		weft_bell_ring(link->peer_fds[WEFT_SHM_BELL_FD]);
}

void weft_shm_reclaim(struct weft_shm_link *link, uint64_t read)
{
	struct weft_shm *shm = weft_shm_of(link->link.path);

	for (; link->cell_count && link->cells[link->first_cell].until <= read;
	     link->cell_count--) {
		shm->free_cells[shm->free_count++] =
			link->cells[link->first_cell].cell;
		link->first_cell =
			(link->first_cell + 1) % WEFT_SHM_CELLS_PER_LINK;
	}
}

static void reclaim_read(struct weft_shm_link *link)
{
	if (link->cell_count)
		weft_shm_reclaim(link, weft_ring_refresh(&link->out));
}

static void *reserve_long(struct weft_shm_link *link, size_t *room)
{
	struct weft_shm *shm = weft_shm_of(link->link.path);
	uint16_t cell;

	reclaim_read(link);
	if (!shm->free_count)
		weft_list_for_each(node, &shm->joined)
			reclaim_read(link_at(node));
	/* With no cell of its own to wait for, a link uses its ring. */
	if (!shm->free_count && !link->cell_count) {
		*room = WEFT_PACKET_SURE;
		return weft_ring_reserve(&link->out, *room);
	}
	if (!shm->free_count || link->cell_count == WEFT_SHM_CELLS_PER_LINK ||
	    !weft_ring_reserve(&link->out, 0))
		return NULL;
	cell = shm->free_cells[shm->free_count - 1];
	link->reserved_cell = cell + 1;
	return shm->board->cells[cell].packet;
}

void *weft_shm_reserve(struct weft_link *base, size_t *room)
{
	struct weft_shm_link *link = weft_shm_link(base);
	void *space;

	link->reserved_cell = 0;
	space = weft_likely(*room <= WEFT_PACKET_SURE)
			? weft_ring_reserve(&link->out, *room)
			: reserve_long(link, room);
	link->refused = !space;
	return space;
}

void weft_shm_commit(struct weft_link *base, size_t len, bool last)
{
	struct weft_shm_link *link = weft_shm_link(base);

	weft_ring_commit(&link->out, len, link->reserved_cell);
	wake_peer(link, WEFT_SHM_WANTS_DATA);
	if (weft_unlikely(link->reserved_cell)) {
		struct weft_shm *shm = weft_shm_of(base->path);
		const unsigned int at =
			(link->first_cell + link->cell_count++) %
			WEFT_SHM_CELLS_PER_LINK;

		link->cells[at].cell = shm->free_cells[--shm->free_count];
		link->cells[at].until = link->out.position;
	}
	if (weft_unlikely(last)) {
		link->flushing = true;
		weft_shm_notice(link);
	}
}

void weft_shm_describe(const struct weft_link *base, struct weft_text *text)
{
	const struct weft_ring_writer *out = &weft_shm_link(base)->out;

	weft_text_add(text, ", credits %" PRIu64 " of %u bytes",
		      WEFT_RING_BYTES -
			      (out->position - atomic_load(&out->ring->read)),
		      WEFT_RING_BYTES);
}

static unsigned int read_ring(struct weft_shm_link *link,
			      struct weft_event *events, unsigned int max)
{
	const struct weft_ring_record *record;
	unsigned int count = 0;

	while (count < max && (record = weft_ring_peek(&link->in))) {
		const uint16_t len = *(const volatile uint16_t *)&record->len;
		const uint16_t cell = *(const volatile uint16_t *)&record->cell;
		struct weft_event *event = &events[count++];

		if (weft_unlikely(cell > WEFT_SHM_CELLS ||
				  len > (cell ? WEFT_SHM_MAX_PACKET
					      : WEFT_PACKET_SURE))) {
			*event = weft_event_broken(&link->link, -EPROTO,
						   "its ring is corrupt");
			weft_list_move(&weft_shm_of(link->link.path)->unjoined,
				       &link->node);
			break;
		}
		event->kind = WEFT_EVENT_PACKET;
		event->link = &link->link;
		event->bytes.len = len;
		event->bytes.data =
			cell ? link->peer_board->cells[cell - 1].packet
			     : (const char *)(record + 1);
		link->in.position =
			weft_ring_after(link->in.position, cell ? 0 : len);
		/*
		 * A look at the next line is a cache miss that a lone packet
		 * should not wait for, and a cell is wanted back at once.
		 */
		if (cell || !link->streaming)
			break;
		__builtin_prefetch(
			weft_ring_at(link->in.ring,
				     link->in.position + WEFT_RING_AHEAD / 2));
	}
	link->streaming = true;
	return count;
}

static bool link_event(struct weft_shm_link *link, struct weft_event *event)
{
	*event = (struct weft_event){ .link = &link->link };
	if (link->readable && weft_shm_receive(link, &event->bytes)) {
		event->kind = WEFT_EVENT_SIGNAL;
		return true;
	}
	if (link->fault) {
		*event = weft_event_broken(&link->link, link->fault,
					   link->fault_why);
		link->fault = 0;
		return true;
	}
	/* What lies in the ring outlives the link; a cell does not. */
	reclaim_read(link);
	if (link->flushing && !link->cell_count) {
		event->kind = WEFT_EVENT_FLUSHED;
		link->flushing = false;
		return true;
	}
	link->refused |= link->flushing;
	if (!link->flushing)
		weft_list_remove(&link->eventful);
	return false;
}

/* One at a time, since signals share a buffer. */
WEFT_COLD static bool rare_event(struct weft_shm *shm, struct weft_event *event)
{
	weft_list_for_each_safe(node, &shm->eventful) {
		struct weft_shm_link *link =
			weft_container(node, struct weft_shm_link, eventful);

		if (link_event(link, event)) {
			weft_list_move(&shm->eventful, node);
			return true;
		}
	}
	return false;
}

unsigned int weft_shm_poll(struct weft_path *path, struct weft_event *events,
			   unsigned int max)
{
	struct weft_shm *shm = weft_shm_of(path);
	unsigned int count = 0;

	if (weft_unlikely(!weft_list_empty(&shm->closed)))
		weft_shm_free_closed(shm);
	if (weft_unlikely(!weft_list_empty(&shm->eventful)))
		count = rare_event(shm, events);
	weft_list_for_each_safe(node, &shm->joined) {
		struct weft_shm_link *link = link_at(node);
		unsigned int got;

		if (!weft_ring_peek(&link->in)) {
			link->streaming = false;
			continue;
		}
		got = read_ring(link, events + count, max - count);
		if (got)
			weft_list_append(&shm->unreleased, &link->unreleased);
		count += got;
		if (count < max)
			continue;
		/* The next poll starts behind it, so that none starves. */
		if (after != &shm->joined)
			weft_list_move(after, &shm->joined);
		break;
	}
	return count;
}

void weft_shm_release(struct weft_path *path)
{
	struct weft_shm *shm = weft_shm_of(path);

	weft_list_for_each(node, &shm->unreleased) {
		const struct weft_shm_link *link =
			weft_container(node, struct weft_shm_link, unreleased);

		weft_ring_release(&link->in);
		wake_peer(link, WEFT_SHM_WANTS_ROOM_TOO);
	}
	weft_list_init(&shm->unreleased);
	if (weft_unlikely(shm->offered))
		weft_shm_close_link(&shm->offered->link);
}

uint64_t weft_shm_arm(struct weft_path *path)
{
	struct weft_shm *shm = weft_shm_of(path);
	uint32_t wants = WEFT_SHM_WANTS_DATA;

	weft_list_for_each(node, &shm->joined)
		if (link_at(node)->refused)
			wants = WEFT_SHM_WANTS_ROOM_TOO;
	weft_bell_hush(shm->bell);
	if (atomic_exchange(&shm->board->sleeping, wants) >= wants)
		return WEFT_NEVER;
	return FIRST_SLEEP;
}
