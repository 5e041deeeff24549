// SPDX-License-Identifier: BSD-3-Clause
/* Named cases of one-sided access. */
#include "tests/sim/fabric.h"
#include "tests/sim/rma.h"
#include "tests/sim/runs.h"
#include "tests/sim/settle.h"

enum {
	FLOOD = 8 * WEFT_RMA_WINDOW
};

static const struct order quiet = { .flags = WEFT_ACCESS_QUIET };

/* Return: a region of the first worker, which the second has reached. */
static struct zone *start_two(uint64_t right, size_t len)
{
	struct traits traits = plain_traits;
	struct zone *zone;

	traits.window = ONE_OF(1, 16);
	traits.max_read = ONE_OF(0, WEFT_MIB);
	zone = zone_open(node_start(&traits), right, len);
	rma_start(node_start(&traits), zone, quiet, false);
	expect(!await(rma_flush(nodes[1], nodes[0]), WEFT_SECOND));
	run_for(WEFT_MS);
	return zone;
}

static void flood(struct node *node, struct zone *zone, size_t count)
{
	while (count--)
		rma_start(node, zone, quiet, false);
}

static void flood_of_gets_leaves_the_target_small(void)
{
	struct zone *zone = start_two(WEFT_REGION_GET, ONE_OF(8, 3000, 20000));
	const size_t before = nodes[0]->bytes;
	const size_t each = sizeof(struct weft_op) + sizeof(struct weft_mr);

	nodes[0]->refusals = 4 * FLOOD;
	flood(nodes[1], zone, FLOOD);
	expect(!await(rma_flush(nodes[1], nodes[0]), 10 * WEFT_SECOND));
	expect(nodes[0]->peak_bytes - before <= WEFT_RMA_WINDOW * each);
}

/* Accesses that wait must not stand before the answers that they wait for. */
static void two_floods_cross(void)
{
	const uint64_t right = ONE_OF(WEFT_REGION_GET, WEFT_REGION_PUT);
	struct zone *zone = start_two(right, ONE_OF(8, 20000));
	struct op *flush;

	flood(nodes[0], zone_open(nodes[1], right, 8), FLOOD);
	flood(nodes[1], zone, FLOOD);
	flush = rma_flush(nodes[0], nodes[1]);
	expect(!await(rma_flush(nodes[1], nodes[0]), 10 * WEFT_SECOND));
	expect(!await(flush, 10 * WEFT_SECOND));
}

static void origin_that_ignores_the_window_is_dropped(void)
{
	struct zone *zone = start_two(WEFT_REGION_GET, 8);
	struct weft_conn *conn =
		weft_peer_find(&nodes[1]->worker->transport, nodes[0]->id)
			->conn;

	nodes[1]->shunned = true;
	nodes[0]->refusals = UINT32_MAX;
	flood(nodes[1], zone, WEFT_RMA_WINDOW);
	run_for(100 * WEFT_MS);
	expect(!node_counter(nodes[0], WEFT_COUNTER_BAD_PACKETS));
	weft_rma_conn(conn)->begun--;
	flood(nodes[1], zone, 1);
	weft_rma_conn(conn)->begun++;
	expect(await(rma_flush(nodes[1], nodes[0]), 20 * WEFT_SECOND));
	expect(node_counter(nodes[0], WEFT_COUNTER_BAD_PACKETS) == 1);
	nodes[0]->refusals = 0;
}

static void rma_requests_are_coalesced(void)
{
	struct zone *zone;

	fabric.coalesces = true;
	fabric.roomy = 100;
	zone = start_two(
		ONE_OF(WEFT_REGION_GET, WEFT_REGION_PUT, WEFT_REGION_ATOMIC),
		8);
	nodes[0]->packets = nodes[1]->packets = 0;
	flood(nodes[1], zone, 50);
	expect(!await(rma_flush(nodes[1], nodes[0]), WEFT_SECOND));
	/* At most the first travels alone, each way. */
	expect(nodes[0]->packets <= 2 && nodes[1]->packets <= 2);
}

const struct scenario rma_scenarios[] = {
	{ "flood-of-gets-leaves-the-target-small",
	  flood_of_gets_leaves_the_target_small, 8 },
	{ "two-floods-cross", two_floods_cross, 8 },
	{ "origin-that-ignores-the-window-is-dropped",
	  origin_that_ignores_the_window_is_dropped, 4 },
	{ "rma-requests-are-coalesced", rma_requests_are_coalesced, 12 },
	{ 0 },
};
