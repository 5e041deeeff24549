/* SPDX-License-Identifier: BSD-3-Clause */
/* For programs that end at their first error. */
#ifndef MUST_H
#define MUST_H

#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

static inline int must(int result)
{
	if (result < 0)
		errx(EXIT_FAILURE, "%s", weft_last_error());
	return result;
}

/* Wait for the worker's only pending operation. */
static inline struct weft_completion must_finish(struct weft_worker *worker)
{
	struct weft_completion done;

	must(weft_wait(worker, &done, 1, WEFT_FOREVER));
	if (done.status)
		errx(EXIT_FAILURE, "%s", strerror(-done.status));
	return done;
}

/* A short send usually returns WEFT_DONE, and then has no completion. */
static inline void must_send(struct weft_worker *worker, weft_peer_t peer,
			     uint64_t tag, const void *buf, size_t len)
{
	if (must(weft_send(worker, peer, tag, buf, len, NULL)) == WEFT_PENDING)
		must_finish(worker);
}

static inline struct weft_completion must_recv(struct weft_worker *worker,
					       weft_peer_t peer, uint64_t tag,
					       void *buf, size_t len)
{
	must(weft_recv(worker, peer, tag, buf, len, NULL));
	return must_finish(worker);
}

#endif
