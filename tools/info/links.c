// SPDX-License-Identifier: BSD-3-Clause
/* Trying every pair of nodes, and telling which links are slow or dead. */
#include <stdlib.h>

#include "tools/info/advice.h"
#include "tools/info/check.h"
#include "tools/info/launcher.h"

/* Latency grows with every switch on the way, so it gets more leeway. */
enum {
	SLOW_BANDWIDTH_FACTOR = 2,
	SLOW_LATENCY_FACTOR = 5,
};

#define SLOW_REMEDY                                                          \
	"run the check again on idle nodes; if it repeats, compare the two " \
	"ports' speeds and error counters, and those of the switches between"

/*
 * Round-robin pairing of an even number of @slots: in each of @slots - 1 rounds
 * every node has one partner, and each pair occurs once. With an odd number of
 * nodes, the last slot is empty.
 */
static uint32_t partner_in(uint32_t round, uint32_t slots, uint32_t node)
{
	const uint32_t last = slots - 1;
	const uint32_t partner = (round + last - node) % last;

	if (node == last)
		return (uint32_t)((uint64_t)round * (slots / 2) % last);
	return partner == node ? last : partner;
}

static bool takes_part(const struct cluster *cluster, uint32_t node)
{
	return node < cluster->count && cluster->nodes[node].address.len;
}

/* Connect to all other nodes. @numbers gets each one's partner number. */
static void connect_all(const struct cluster *cluster, struct agent *agent,
			uint32_t *numbers)
{
	uint32_t met = 0;

	for (uint32_t node = 0; node < cluster->count; node++) {
		if (node == cluster->self || !takes_part(cluster, node))
			continue;
		numbers[node] = met++;
		agent_connect(agent, &cluster->nodes[node].address);
		agent_await(agent);
	}
	agent_await_connections(agent);
	agent_await(agent);
}

/* Both ends report a failure, but only the lower-numbered one a success. */
static void try_link(struct cluster *cluster, struct agent *agent,
		     uint32_t peer, uint32_t number)
{
	const struct outcome *outcome = &agent->outcome;
	const uint32_t self = cluster->self;
	struct finding finding = { OK, .check = "link", .path = outcome->path };

	agent_run_trial(agent, number);
	if (!agent_await(agent))
		finding = advise_on_outcome(finding.check, outcome);
	finding.speed = outcome->speed;
	finding.node = self < peer ? self : peer;
	finding.peer = self < peer ? peer : self;
	if (finding.grade != OK)
		findings_add(&cluster->of_links, finding,
			     "%s, as %s sees it: %s",
			     outcome->verdict == CORRUPT ? "faulty" : "dead",
			     cluster->nodes[self].name, outcome->reason);
	else if (self < peer)
		findings_add(&cluster->of_links, finding, SPEED_FORMAT,
			     finding.speed.latency_us,
			     finding.speed.bandwidth_mb_s);
}

void try_links(struct cluster *cluster, struct agent *agent)
{
	const uint32_t slots = cluster->count + cluster->count % 2;
	const bool active = takes_part(cluster, cluster->self);
	uint32_t *numbers = must(calloc(slots, sizeof(*numbers)));

	if (active)
		connect_all(cluster, agent, numbers);
	for (uint32_t round = 0; round < slots - 1; round++) {
		const uint32_t peer =
			active ? partner_in(round, slots, cluster->self)
			       : NO_NODE;

		launcher_barrier();
		if (takes_part(cluster, peer))
			try_link(cluster, agent, peer, numbers[peer]);
	}
	free(numbers);
	if (active) {
		char *log = agent_take_log(agent);

		advise_on_log(&cluster->of_nodes, log, false);
		free(log);
	}
}

/* By link, and for each link the worst grade first. */
static int compare_links(const void *first, const void *second)
{
	const struct finding *a = first, *b = second;

	if (a->node != b->node)
		return a->node < b->node ? -1 : 1;
	if (a->peer != b->peer)
		return a->peer < b->peer ? -1 : 1;
	return (int)b->grade - (int)a->grade;
}

static bool is_repeat(const struct findings *links, size_t i)
{
	return i && links->all[i].node == links->all[i - 1].node &&
	       links->all[i].peer == links->all[i - 1].peer;
}

/*
 * A link is compared with the median of the other links. Only links in the
 * worse half can be slow, and for each of those that median is the same: the
 * middle value of all, or the better of the middle two. Return: how many links
 * work.
 */
static size_t find_median(const struct findings *links, struct speed *median)
{
	double *latencies = must(calloc(links->count + 1, 2 * sizeof(double)));
	double *bandwidths = latencies + links->count;
	size_t count = 0;

	for (size_t i = 0; i < links->count; i++) {
		if (links->all[i].grade != OK || is_repeat(links, i))
			continue;
		latencies[count] = links->all[i].speed.latency_us;
		bandwidths[count++] = links->all[i].speed.bandwidth_mb_s;
	}
	sort_numbers(latencies, count);
	sort_numbers(bandwidths, count);
	if (count)
		*median = (struct speed){ latencies[(count - 1) / 2],
					  bandwidths[count / 2] };
	free(latencies);
	return count;
}

static void add_graded(struct findings *graded, struct finding link,
		       struct speed median)
{
	if (link.grade != OK ||
	    (link.speed.latency_us <= SLOW_LATENCY_FACTOR * median.latency_us &&
	     link.speed.bandwidth_mb_s * SLOW_BANDWIDTH_FACTOR >=
		     median.bandwidth_mb_s)) {
		findings_add(graded, link, "%s", link.message);
		return;
	}
	link.grade = WARNING;
	link.remedy = SLOW_REMEDY;
	findings_add(graded, link,
		     "slow: %s, against a median of " SPEED_FORMAT,
		     link.message, median.latency_us, median.bandwidth_mb_s);
}

/*
 * Report a node that has several links and no good one. Called only if some
 * link works, so the fault is likely in that node.
 */
static void report_bad_nodes(struct cluster *cluster)
{
	const struct findings *links = &cluster->of_links;
	struct tally {
		uint32_t by_grade[FAILURE + 1];
	} *tallies = must(calloc(cluster->count, sizeof(*tallies)));

	for (size_t i = 0; i < links->count; i++) {
		tallies[links->all[i].node].by_grade[links->all[i].grade]++;
		tallies[links->all[i].peer].by_grade[links->all[i].grade]++;
	}
	for (uint32_t node = 0; node < cluster->count; node++) {
		const uint32_t *has = tallies[node].by_grade;

		if (has[OK] || has[WARNING] + has[FAILURE] < 2)
			continue;
		findings_add(&cluster->overall,
			     FOUND(has[FAILURE] ? FAILURE : WARNING,
				   .check = "links",
				   .remedy = "look at that node's adapter, "
					     "cable and switch port first"),
			     "%s has no good link: %u failed, %u slow",
			     cluster->nodes[node].name, has[FAILURE],
			     has[WARNING]);
	}
	free(tallies);
}

void grade_links(struct cluster *cluster)
{
	const size_t pairs = (size_t)cluster->count * (cluster->count - 1) / 2;
	struct findings seen = cluster->of_links;
	struct speed median = { 0 };
	size_t working;

	if (seen.count)
		qsort(seen.all, seen.count, sizeof(*seen.all), compare_links);
	working = find_median(&seen, &median);
	cluster->of_links = (struct findings){ 0 };
	for (size_t i = 0; i < seen.count; i++)
		if (!is_repeat(&seen, i))
			add_graded(&cluster->of_links, seen.all[i], median);
	findings_free(&seen);
	if (working) {
		findings_add(&cluster->overall,
			     FOUND(OK, .check = "links", .speed = median),
			     "%zu of %zu work, with a median of " SPEED_FORMAT,
			     working, pairs, median.latency_us,
			     median.bandwidth_mb_s);
		report_bad_nodes(cluster);
	}
	if (cluster->of_links.count < pairs)
		findings_add(&cluster->overall,
			     FOUND(SKIPPED, .check = "links"),
			     "%zu of %zu not tried, as a node has no worker",
			     pairs - cluster->of_links.count, pairs);
}
