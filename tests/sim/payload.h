/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An operation's buffer, in any layout. Every byte that is not part of a live
 * message holds poison: a late or stray write spoils that, and a late read
 * carries it to a receiver.
 */
#ifndef SIM_PAYLOAD_H
#define SIM_PAYLOAD_H

#include <weft.h>

#include "core/util.h"

enum shape {
	SHAPE_CONTIGUOUS,
	SHAPE_IOV,
	SHAPE_STRIDED,
	SHAPE_STREAM,
	NSHAPES,
};

struct payload {
	char *memory;
	size_t size;
	bool paged; /* @memory is from pages_new() */
	char *base;
	struct weft_layout layout;
	struct iovec iov[4];
	size_t streamed;
	bool broke; /* its stream has failed */
};

struct op;

/* Make the buffer that @op's order asks for, and fill it if @op is a send. */
void payload_make(struct op *op);
const struct weft_layout *payload_layout(const struct op *op);

/* Check that the buffer starts with @len bytes of @message. */
void payload_verify(struct op *op, const struct op *message, size_t len);

/* Take back the first @len bytes, which are all that may have been used. */
void payload_poison(struct op *op, size_t len);

/* Check that only poison is left. */
void payload_free(struct op *op);

#endif
