// SPDX-License-Identifier: BSD-3-Clause
/* An all-to-all among many processes, and the shared memory that it leaves. */
#include "bench/peers/node.h"

#include "bench/pattern.h"
#include "bench/peers/meter.h"
#include "bench/peers/procs.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIB 1048576.0
#define BLOCK 4096
/* Room for the mappings of one process, for each process on the node. */
#define MAPPINGS_PER_PEER 8

struct node {
	int count;
	size_t room;
	pthread_barrier_t *barrier;
	struct address *addresses;
	struct mapping *mappings; /* @room for each process */
};

/* Sleeps at once, since there may be many processes to a core. */
static void collect(struct weft_worker *worker, int pending)
{
	struct weft_completion done;

	for (; pending; pending--) {
		must(weft_wait(worker, &done, 1, WEFT_FOREVER));
		if (done.status)
			die("the all-to-all failed: %s",
			    strerror(-done.status));
	}
}

static void all_to_all(const struct node *node, struct weft_worker *worker,
		       int rank)
{
	const int count = node->count;
	char(*in)[BLOCK] = procs_shared_alloc(count, BLOCK);
	char(*out)[BLOCK] = procs_shared_alloc(count, BLOCK);
	int pending = 0;

	for (int step = 1; step < count; step++) {
		const int other = (rank + step) % count;
		const struct address *address = &node->addresses[other];
		weft_peer_t peer;

		must(weft_peer_add(worker, address->bytes, address->len,
				   &peer));
		pattern_fill(out[other], BLOCK,
			     pattern_mix(0, rank * count + other));
		pending += must(
			weft_recv(worker, peer, 0, in[other], BLOCK, NULL));
		pending += must(
			weft_send(worker, peer, 0, out[other], BLOCK, NULL));
	}
	collect(worker, pending);
	for (int other = 0; other < count; other++)
		if (other != rank &&
		    pattern_verify(in[other], BLOCK,
				   pattern_mix(0, other * count + rank)) !=
			    BLOCK)
			die("wrong data from process %d to %d", other, rank);
}

__attribute__((noreturn)) static void take_part(const struct node *node,
						int rank)
{
	struct weft_worker *worker =
		procs_open_worker(rank, &node->addresses[rank]);

	pthread_barrier_wait(node->barrier);
	all_to_all(node, worker, rank);
	/*
	 * Pss divides a page among the processes that map it. The sum is right
	 * only if none maps or unmaps while the others read theirs.
	 */
	pthread_barrier_wait(node->barrier);
	meter_mappings(&node->mappings[rank * node->room], node->room);
	pthread_barrier_wait(node->barrier);
	/* Skip closing: thousands of disconnects would take seconds. */
	_exit(EXIT_SUCCESS);
}

/* By file, and for each file the longest mapping first. */
static int compare_mappings(const void *left, const void *right)
{
	const struct mapping *a = left, *b = right;

	if (a->device != b->device)
		return a->device < b->device ? -1 : 1;
	if (a->inode != b->inode)
		return a->inode < b->inode ? -1 : 1;
	return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

static void print_totals(const struct node *node)
{
	const size_t total = node->count * node->room;
	struct mapping *all = node->mappings;
	unsigned long mapped = 0, resident = 0;

	qsort(all, total, sizeof(*all), compare_mappings);
	for (size_t i = 0; i < total; i++) {
		resident += all[i].resident;
		if (!i || all[i].device != all[i - 1].device ||
		    all[i].inode != all[i - 1].inode)
			mapped += all[i].bytes;
	}
	printf("%-12d%16.1f%16.1f\n", node->count, mapped / MIB,
	       resident / MIB);
}

void node_measure(int count)
{
	const size_t room = (size_t)count * MAPPINGS_PER_PEER;
	const struct node node = {
		.count = count,
		.room = room,
		.barrier = procs_shared_alloc(1, sizeof(*node.barrier)),
		.addresses = procs_shared_alloc(count, sizeof(*node.addresses)),
		.mappings = procs_shared_alloc(count * room,
					       sizeof(*node.mappings)),
	};
	pthread_barrierattr_t shared;

	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(node.barrier, &shared, count);
	pthread_barrierattr_destroy(&shared);
	for (int rank = 0; rank < count; rank++)
		if (!procs_fork())
			take_part(&node, rank);
	for (int rank = 0; rank < count; rank++)
		procs_reap();
	print_totals(&node);
}
