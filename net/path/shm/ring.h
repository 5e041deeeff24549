/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A ring with one writer and one reader, in shared memory.
 *
 * Each record starts on a cache line and begins with its own ready mark, so a
 * short message moves just one line between the cores. The mark is derived from
 * the position, so a mark from the previous lap is not valid and the reader
 * need not clear it. A record that starts near the end continues into spare
 * space after the ring instead of wrapping. Packing two records into one line
 * measures slower.
 */
#ifndef WEFT_NET_PATH_SHM_RING_H
#define WEFT_NET_PATH_SHM_RING_H

#include <stdatomic.h>

#include "net/path/path.h"

#define WEFT_LINE 64u
#define WEFT_RING_BYTES (16u << 10)
/*
 * How far ahead the writer prefetches. The reader prefetches half as far. More
 * is no faster, since the receiver is bound by its instructions.
 */
#define WEFT_RING_AHEAD (8 * WEFT_LINE)

struct weft_ring_record {
	_Atomic uint32_t mark;
	uint16_t len;
	uint16_t cell; /* zero if the packet follows, else its cell plus one */
};

#define WEFT_RING_RECORD_MAX (WEFT_PACKET_GUARANTEED + WEFT_LINE)

struct weft_ring {
	/*
	 * The reader's position. Each field is aligned to two lines, because
	 * CPUs prefetch lines in pairs.
	 */
	_Alignas(2 * WEFT_LINE) _Atomic uint64_t read;
	/*
	 * Unless zero, the reader may have stopped polling this ring. The
	 * writer must then set the bit of this number, less one, in its
	 * doorbell.
	 */
	_Alignas(2 * WEFT_LINE) _Atomic uint32_t unwatched;
	_Alignas(2 *
		 WEFT_LINE) char data[WEFT_RING_BYTES + WEFT_RING_RECORD_MAX];
};

struct weft_ring_writer {
	struct weft_ring *ring;
	uint64_t position;
	uint64_t read;		/* as last seen */
	uint64_t payload_until; /* lines may hold old payload up to here */
};

struct weft_ring_reader {
	struct weft_ring *ring;
	uint64_t position;
};

static inline struct weft_ring_record *weft_ring_at(struct weft_ring *ring,
						    uint64_t position)
{
	return (void *)&ring->data[position % WEFT_RING_BYTES];
}

static inline uint32_t weft_ring_mark(uint64_t position)
{
	return (uint32_t)(position / WEFT_LINE) + 1;
}

/* The position after a record with @len bytes in the ring itself. */
static inline uint64_t weft_ring_after(uint64_t position, size_t len)
{
	return position +
	       weft_min(weft_round_up(sizeof(struct weft_ring_record) + len,
				      WEFT_LINE),
			WEFT_RING_BYTES - position % WEFT_RING_BYTES);
}

static inline uint64_t weft_ring_refresh(struct weft_ring_writer *writer)
{
	writer->read =
		atomic_load_explicit(&writer->ring->read, memory_order_acquire);
	return writer->read;
}

static inline bool weft_ring_has_room(struct weft_ring_writer *writer,
				      uint64_t end)
{
	return weft_likely(end - writer->read <= WEFT_RING_BYTES) ||
	       end - weft_ring_refresh(writer) <= WEFT_RING_BYTES;
}

/* Return: the space behind the header of a record of one line, or NULL. */
static inline void *weft_ring_reserve_line(struct weft_ring_writer *writer)
{
	return weft_ring_has_room(writer, writer->position + WEFT_LINE)
		       ? weft_ring_at(writer->ring, writer->position) + 1
		       : NULL;
}

/* Return: space for @len bytes, WEFT_PACKET_GUARANTEED at most, or NULL. */
static inline void *weft_ring_reserve(struct weft_ring_writer *writer,
				      size_t len)
{
	const uint64_t end = weft_ring_after(writer->position, len);

	if (!weft_ring_has_room(writer, end))
		return NULL;
	if (end - writer->position > WEFT_LINE)
		writer->payload_until = end + WEFT_RING_BYTES;
	return weft_ring_at(writer->ring, writer->position) + 1;
}

/* Hand over the reserved record, which ends at @end. */
static inline void weft_ring_publish(struct weft_ring_writer *writer,
				     uint64_t end, size_t len, uint16_t cell)
{
	const uint64_t at = writer->position;
	struct weft_ring_record *record = weft_ring_at(writer->ring, at);
	struct weft_ring_record *next = weft_ring_at(writer->ring, end);

	/*
	 * The reader will look for the next mark at @end. If payload from the
	 * previous lap happens to hold that value, overwrite it.
	 */
	if (end < writer->payload_until &&
	    atomic_load_explicit(&next->mark, memory_order_relaxed) ==
		    weft_ring_mark(end))
		atomic_store_explicit(&next->mark, ~weft_ring_mark(end),
				      memory_order_relaxed);
	record->len = (uint16_t)len;
	record->cell = cell;
	/*
	 * Publishes the payload, the header and any overwritten mark. Pairs
	 * with the acquire load in weft_ring_peek().
	 */
	atomic_store_explicit(&record->mark, weft_ring_mark(at),
			      memory_order_release);
	writer->position = end;
	if (end + WEFT_RING_AHEAD - writer->read < WEFT_RING_BYTES)
		weft_prefetch_write(
			weft_ring_at(writer->ring, end + WEFT_RING_AHEAD));
}

static inline void weft_ring_commit(struct weft_ring_writer *writer, size_t len,
				    uint16_t cell)
{
	weft_ring_publish(writer,
			  weft_ring_after(writer->position, cell ? 0 : len),
			  len, cell);
}

/*
 * Return: the next record, or NULL. Its fields come from another process, so
 * validate them. The acquire pairs with the release in weft_ring_publish().
 */
static inline const struct weft_ring_record *
weft_ring_peek(const struct weft_ring_reader *reader)
{
	const struct weft_ring_record *record =
		weft_ring_at(reader->ring, reader->position);

	return atomic_load_explicit(&record->mark, memory_order_acquire) ==
			       weft_ring_mark(reader->position)
		       ? record
		       : NULL;
}

/*
 * Let the writer reuse the space and cells that have been read. The release
 * pairs with the acquire in weft_ring_refresh(), so our reads finish before the
 * writer overwrites them.
 */
static inline void weft_ring_release(const struct weft_ring_reader *reader)
{
	atomic_store_explicit(&reader->ring->read, reader->position,
			      memory_order_release);
}

#endif
