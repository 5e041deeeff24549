// SPDX-License-Identifier: BSD-3-Clause
/* Reading rings, choosing which to poll, and the other events of links. */
#include <errno.h>

#include "net/path/shm/shm.h"

/* Every so many polls, check for idle rings; see unwatch_idle_rings(). */
#define REVIEW_PERIOD 4096

static struct weft_shm_link *watched_at(struct weft_list *node)
{
	return weft_container(node, struct weft_shm_link, watched);
}

WEFT_NOINLINE static struct weft_event
fail_corrupt_ring(struct weft_shm_link *link)
{
	weft_list_remove(&link->watched);
	weft_list_move(&weft_shm_of(link->link.path)->unjoined, &link->node);
	return weft_event_broken(&link->link, -EPROTO, "its ring is corrupt");
}

/* @record is the next one. Return: the end of the events stored. */
static struct weft_event *read_ring(struct weft_shm_link *link,
				    const struct weft_ring_record *record,
				    struct weft_event *event,
				    const struct weft_event *end)
{
	struct weft_ring_reader in = link->in;

	/*
	 * Peeking at the following record costs a cache miss, which would add
	 * to the latency of a lone packet. Read more than one only if the
	 * previous poll also found a packet.
	 */
	if (!link->streaming)
		end = event + 1;
	link->streaming = true;
	for (;;) {
		const uint16_t len = *(const volatile uint16_t *)&record->len;
		const uint16_t cell = *(const volatile uint16_t *)&record->cell;

		event->kind = WEFT_EVENT_PACKET;
		event->link = &link->link;
		event->bytes = (struct weft_bytes){ record + 1, len };
		if (weft_likely(!cell && len <= WEFT_LINE - sizeof(*record))) {
			in.position += WEFT_LINE;
		} else if (!cell && len <= WEFT_PACKET_GUARANTEED) {
			in.position = weft_ring_after(in.position, len);
		} else {
			if (cell && cell <= WEFT_SHM_CELLS &&
			    len <= WEFT_SHM_MAX_PACKET)
				event->bytes.data =
					link->peer_board->cells[cell - 1]
						.packet;
			else
				*event = fail_corrupt_ring(link);
			/*
			 * Stop here, so the sender gets its cell back sooner.
			 */
			in.position += WEFT_LINE;
			end = event + 1;
		}
		if (++event == end || !(record = weft_ring_peek(&in)))
			break;
		__builtin_prefetch((const char *)record + WEFT_RING_AHEAD / 2);
	}
	link->in.position = in.position;
	return event;
}

/*
 * Stop polling idle rings, so that idle peers add nothing to the cost of a
 * poll. This takes two reviews. The first sets the ring's @unwatched flag,
 * which tells the writer to ring our doorbell. A writer may have read the flag
 * just before that, with its record not yet visible, so we keep polling until
 * the second review, by when any such record has long arrived. The last ring is
 * always kept.
 */
WEFT_NOINLINE static void unwatch_idle_rings(struct weft_shm *shm)
{
	weft_list_for_each_safe(node, &shm->watched) {
		struct weft_shm_link *link = watched_at(node);
		const bool silent = link->reviewed_at == link->in.position &&
				    !weft_ring_peek(&link->in);

		if (shm->watched.next == shm->watched.prev)
			return;
		link->reviewed_at = link->in.position;
		if (silent &&
		    atomic_exchange(&link->in.ring->unwatched,
				    link->bell + 1) &&
		    link->idle)
			weft_list_move(&shm->unwatched[link->bell], node);
		link->idle = silent;
	}
}

static void rewatch(struct weft_shm *shm, struct weft_shm_link *link)
{
	link->idle = false;
	weft_list_move(&shm->watched, &link->watched);
}

/*
 * Resume polling the rings whose writers have cleared @unwatched. Clear the
 * doorbell first: after_commit() clears @unwatched and then rings, so either
 * this scan sees the former or the next poll sees the latter.
 */
WEFT_NOINLINE static void answer_doorbell(struct weft_shm *shm)
{
	for (uint64_t bells = atomic_exchange(&shm->board->doorbell, 0); bells;
	     bells &= bells - 1)
		weft_list_for_each_entry(
			struct weft_shm_link, link,
			&shm->unwatched[__builtin_ctzll(bells)], watched)
			if (!atomic_load(&link->in.ring->unwatched))
				rewatch(shm, link);
}

/* @space is for a cm_msg. Return: whether there was an event. */
static bool link_event(struct weft_shm_link *link, struct weft_event *event,
		       uint8_t *space)
{
	*event = (struct weft_event){ .link = &link->link };
	if (link->readable)
		event->bytes =
			(struct weft_bytes){ space,
					     weft_shm_receive(link, space) };
	if (event->bytes.len) {
		event->kind = WEFT_EVENT_CM_MSG;
		return true;
	}
	/*
	 * A sender can die after writing a record but before ringing the
	 * doorbell, and its hang-up must not hide the record.
	 */
	if (link->fault && weft_list_linked(&link->watched))
		rewatch(weft_shm_of(link->link.path), link);
	if (link->fault) {
		*event = weft_event_broken(&link->link, link->fault,
					   link->fault_why);
		link->fault = 0;
		return true;
	}
	/*
	 * Records in the ring stay readable after we close, since the peer has
	 * its own mapping. Cells get reused, so the link is flushed only when
	 * the peer has read all of those.
	 */
	weft_shm_reclaim_read(link);
	if (link->flushing && !link->cell_count) {
		event->kind = WEFT_EVENT_FLUSHED;
		link->flushing = false;
		return true;
	}
	link->refused |= link->flushing;
	weft_shm_of(link->link.path)->refused |= link->flushing;
	if (!link->flushing)
		weft_list_remove(&link->pending);
	return false;
}

/*
 * Each link yields one event at most, since acting on it may close the link.
 * Return: how many were stored.
 */
WEFT_NOINLINE static unsigned int
poll_pending(struct weft_shm *shm, struct weft_event *events, unsigned int max)
{
	struct weft_list round;
	unsigned int count = 0;

	weft_shm_limit_strangers(shm);
	weft_list_take(&round, &shm->pending);
	while (count < max && !weft_list_empty(&round)) {
		struct weft_shm_link *link = weft_container(
			round.next, struct weft_shm_link, pending);

		weft_list_move(&shm->pending, &link->pending);
		count += link_event(link, &events[count], shm->cm_msgs[count]);
	}
	/* Those that had no turn go first in the next poll. */
	weft_list_splice(&round, &shm->pending);
	weft_list_splice(&shm->pending, &round);
	return count;
}

unsigned int weft_shm_poll(struct weft_path *path, struct weft_event *events,
			   unsigned int max)
{
	struct weft_shm *shm = weft_shm_of(path);
	struct weft_event *next = events;

	if (weft_unlikely(!weft_list_empty(&shm->closed)))
		weft_shm_free_closed(shm);
	if (weft_unlikely(!weft_list_empty(&shm->pending)))
		next += poll_pending(shm, events,
				     (unsigned int)weft_min((max + 1) / 2,
							    WEFT_SHM_CM_MSGS));
	if (weft_unlikely(!(++shm->polls % REVIEW_PERIOD)))
		unwatch_idle_rings(shm);
	if (weft_unlikely(atomic_load_explicit(&shm->board->doorbell,
					       memory_order_relaxed)))
		answer_doorbell(shm);
	weft_list_for_each_safe(node, &shm->watched) {
		struct weft_shm_link *link = watched_at(node);
		const struct weft_ring_record *record =
			weft_ring_peek(&link->in);

		if (!record) {
			link->streaming = false;
			continue;
		}
		if (next < events + max) {
			next = read_ring(link, record, next, events + max);
			weft_list_append(&shm->unreleased, &link->unreleased);
		}
		if (next < events + max)
			continue;
		/*
		 * Rotate the list, so that the next poll starts at the next
		 * link and none starves.
		 */
		if (after != &shm->watched)
			weft_list_move(after, &shm->watched);
		break;
	}
	return (unsigned int)(next - events);
}

bool weft_shm_is_quiet(struct weft_path *path)
{
	struct weft_shm *shm = weft_shm_of(path);

	if (!weft_list_empty(&shm->pending) ||
	    !((shm->polls + 1) % REVIEW_PERIOD) ||
	    atomic_load_explicit(&shm->board->doorbell, memory_order_relaxed))
		return false;
	weft_list_for_each(node, &shm->watched)
		if (weft_ring_peek(&watched_at(node)->in))
			return false;
	shm->polls++;
	return true;
}

WEFT_NOINLINE static void close_offered(struct weft_shm *shm)
{
	weft_list_for_each_entry(struct weft_shm_link, link, &shm->offered,
				 offered)
		weft_shm_close_link(&link->link);
}

void weft_shm_release(struct weft_path *path)
{
	struct weft_shm *shm = weft_shm_of(path);

	weft_list_for_each(node, &shm->unreleased) {
		const struct weft_shm_link *link =
			weft_container(node, struct weft_shm_link, unreleased);

		weft_ring_release(&link->in);
		weft_shm_wake_if(link, WEFT_SHM_WANTS_ROOM_TOO);
	}
	weft_list_init(&shm->unreleased);
	if (weft_unlikely(!weft_list_empty(&shm->offered)))
		close_offered(shm);
}

struct weft_bytes weft_shm_peek(struct weft_link *base)
{
	const struct weft_ring_record *record =
		weft_ring_peek(&weft_shm_link(base)->in);
	uint16_t len;

	if (!record || record->cell)
		return (struct weft_bytes){ 0 };
	len = *(const volatile uint16_t *)&record->len;
	return (struct weft_bytes){ record + 1,
				    len <= WEFT_PACKET_GUARANTEED ? len : 0 };
}

void weft_shm_pop(struct weft_link *base, size_t len)
{
	struct weft_shm_link *link = weft_shm_link(base);

	link->in.position = weft_ring_after(link->in.position, len);
	weft_ring_release(&link->in);
	weft_shm_wake_if(link, WEFT_SHM_WANTS_ROOM_TOO);
}
