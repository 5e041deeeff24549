// SPDX-License-Identifier: BSD-3-Clause
/* Writing packets into rings and cells. */
#include <inttypes.h>

#include "net/path/shm/shm.h"

static struct weft_shm_link *link_at(struct weft_list *node)
{
	return weft_container(node, struct weft_shm_link, node);
}

void weft_shm_reclaim(struct weft_shm_link *link, uint64_t read)
{
	struct weft_shm *shm = weft_shm_of(link->link.path);

	for (; link->cell_count && link->cells[link->first_cell].until <= read;
	     link->cell_count--) {
		shm->free_cells[(shm->first_free + shm->free_count++) %
				WEFT_SHM_CELLS] =
			link->cells[link->first_cell].cell;
		link->first_cell =
			(link->first_cell + 1) % WEFT_SHM_CELLS_PER_LINK;
	}
}

WEFT_NOINLINE static void *reserve_long(struct weft_shm_link *link,
					size_t *room)
{
	struct weft_shm *shm = weft_shm_of(link->link.path);
	uint16_t cell;

	weft_shm_reclaim_read(link);
	if (!shm->free_count)
		weft_list_for_each(node, &shm->joined)
			weft_shm_reclaim_read(link_at(node));
	/*
	 * Other links hold all the cells, and their peers may be stalled. Do
	 * not wait for them: grant a shorter packet in the ring.
	 */
	if (!shm->free_count && !link->cell_count) {
		*room = WEFT_PACKET_GUARANTEED;
		return weft_ring_reserve(&link->out, *room);
	}
	if (!shm->free_count || link->cell_count == WEFT_SHM_CELLS_PER_LINK ||
	    !weft_ring_reserve(&link->out, 0))
		return NULL;
	cell = shm->free_cells[shm->first_free];
	link->reserved_cell = cell + 1;
	return shm->board->cells[cell].packet;
}

void *weft_shm_reserve(struct weft_link *base, size_t *room)
{
	struct weft_shm_link *link = weft_shm_link(base);
	void *space;

	link->reserved_cell = 0;
	space = weft_likely(*room <= WEFT_PACKET_GUARANTEED)
			? weft_ring_reserve(&link->out, *room)
			: reserve_long(link, room);
	link->refused = !space;
	if (weft_unlikely(!space))
		weft_shm_of(base->path)->refused = true;
	return space;
}

WEFT_NOINLINE static void after_commit(struct weft_shm_link *link, bool last)
{
	const uint32_t bell = atomic_load_explicit(&link->out.ring->unwatched,
						   memory_order_relaxed);

	if (bell) {
		atomic_store(&link->out.ring->unwatched, 0);
		atomic_fetch_or(&link->peer_board->doorbell,
				UINT64_C(1) << (bell - 1) % WEFT_SHM_BELLS);
	}
	weft_shm_wake_if(link, WEFT_SHM_WANTS_DATA);
	if (link->reserved_cell) {
		struct weft_shm *shm = weft_shm_of(link->link.path);
		const unsigned int at =
			(link->first_cell + link->cell_count++) %
			WEFT_SHM_CELLS_PER_LINK;

		link->cells[at].cell = link->reserved_cell - 1;
		shm->first_free = (shm->first_free + 1) % WEFT_SHM_CELLS;
		shm->free_count--;
		link->cells[at].until = link->out.position;
	}
	if (last) {
		link->flushing = true;
		weft_shm_mark_pending(link);
	}
}

/* Whether a record that has been committed needs more than its ring. */
static inline bool needs_notice(const struct weft_shm_link *link)
{
	atomic_signal_fence(memory_order_seq_cst);
	return atomic_load_explicit(&link->out.ring->unwatched,
				    memory_order_relaxed) |
	       atomic_load_explicit(&link->peer_board->sleeping,
				    memory_order_relaxed);
}

void weft_shm_commit(struct weft_link *base, size_t len, bool last)
{
	struct weft_shm_link *link = weft_shm_link(base);

	weft_ring_commit(&link->out, len, link->reserved_cell);
	if (weft_unlikely(link->reserved_cell | last | needs_notice(link)))
		after_commit(link, last);
}

/* Return: true, so that the fast path can end in a tail call. */
WEFT_NOINLINE static bool after_inject(struct weft_shm_link *link)
{
	link->reserved_cell = 0;
	after_commit(link, false);
	return true;
}

/* Copies without a call, around which registers would have to be saved. */
static inline void copy_short(char *to, const char *from, size_t len)
{
	if (weft_likely(len >= 8)) {
		for (size_t at = 0; at + 8 < len; at += 8) {
			memcpy(to + at, from + at, 8);
			/* Or the compiler makes the loop a call again. */
			atomic_signal_fence(memory_order_seq_cst);
		}
		memcpy(to + len - 8, from + len - 8, 8);
	} else if (len >= 4) {
		memcpy(to, from, 4);
		memcpy(to + len - 4, from + len - 4, 4);
	} else if (len) {
		to[0] = from[0];
		to[len / 2] = from[len / 2];
		to[len - 1] = from[len - 1];
	}
}

bool weft_shm_inject(struct weft_link *base, uint64_t first, uint64_t second,
		     const void *rest, size_t len)
{
	struct weft_shm_link *link = weft_shm_link(base);
	const size_t head = sizeof(first) + sizeof(second);
	char *to = weft_ring_reserve_line(&link->out);

	_Static_assert(sizeof(struct weft_ring_record) + 16 + WEFT_INJECT_MAX ==
			       WEFT_LINE,
		       "one line");
	if (weft_unlikely(!to))
		return false;
	memcpy(to, &first, sizeof(first));
	memcpy(to + sizeof(first), &second, sizeof(second));
	copy_short(to + head, rest, len);
	weft_ring_publish(&link->out, link->out.position + WEFT_LINE,
			  head + len, 0);
	return weft_likely(!needs_notice(link)) || after_inject(link);
}

bool weft_shm_has_caught_up(struct weft_link *base)
{
	struct weft_ring_writer *out = &weft_shm_link(base)->out;

	return weft_ring_refresh(out) == out->position;
}

void weft_shm_describe(const struct weft_link *base, struct weft_text *text)
{
	const struct weft_ring_writer *out = &weft_shm_link(base)->out;

	weft_text_add(text, ", credits %" PRIu64 " of %u bytes",
		      WEFT_RING_BYTES -
			      (out->position - atomic_load(&out->ring->read)),
		      WEFT_RING_BYTES);
}
