/* SPDX-License-Identifier: BSD-3-Clause */
/* The parts of a staged message, each on its way through the pinned pool. */
#ifndef WEFT_NET_CHUNK_H
#define WEFT_NET_CHUNK_H

#include "net/stage.h"

struct weft_chunk {
	struct weft_list in_stage;
	struct weft_list in_pool;
	struct weft_stage *stage;
	size_t offset;
	size_t len; /* zero for a fetch */
	char *bytes;
	bool pinned;
	uint8_t slot; /* if so */
	bool moving;  /* counted in its operation's copies */
	unsigned int batches;
	int status;
};

/* Return: the next chunk of the message, or NULL if that failed the stage. */
struct weft_chunk *weft_chunk_next(struct weft_stage *stage);

/* Hand @chunk to the device, at once or when there is a slot. */
void weft_chunk_submit(struct weft_chunk *chunk);

/* Bytes that arrive cannot wait, so without a slot they go to the heap. */
struct weft_chunk *weft_chunk_to_fill(struct weft_stage *stage);

void weft_chunk_free(struct weft_chunk *chunk);

static inline struct weft_chunk *
weft_chunk_first(const struct weft_stage *stage)
{
	return weft_list_empty(&stage->chunks)
		       ? NULL
		       : weft_container(stage->chunks.next, struct weft_chunk,
					in_stage);
}

static inline void weft_stage_fail(struct weft_stage *stage, int status)
{
	if (!stage->status)
		stage->status = status;
}

#endif
