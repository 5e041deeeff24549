// SPDX-License-Identifier: BSD-3-Clause
/* What all the processes on one physical adapter share, and its counters. */
#include <stdio.h>

#include "fabric.h"

static struct weft_list cards = { &cards, &cards };

static struct card *card_at(struct weft_list *node)
{
	return weft_container(node, struct card, node);
}

bool is_target(const struct hca_device *is, const struct hca_target *target)
{
	return (!*target->name || !strcmp(is->name, target->name)) &&
	       (target->node == HCA_ANY || target->node == is->node) &&
	       target->port <= is->port_count;
}

struct card *card_for(const struct hca_device *is)
{
	struct card *card;

	weft_list_for_each(node, &cards)
		if (card_at(node)->is.node == is->node &&
		    !strcmp(card_at(node)->is.name, is->name))
			return card_at(node);
	card = allocate(sizeof(*card));
	card->is = *is;
	weft_list_append(&cards, &card->node);
	return card;
}

struct hca_tally tally(const struct hca_target *target)
{
	struct hca_tally sum = { 0 };

	weft_list_for_each(node, &cards) {
		const struct card *card = card_at(node);
		const struct hca_counters before = sum.counters;

		if (!is_target(&card->is, target))
			continue;
		sum.cards++;
#define ADD(name) sum.counters.name += card->counters.name;
		HCA_COUNTERS(ADD)
#undef ADD
		sum.counters.peak_queue_pairs =
			weft_max(before.peak_queue_pairs,
				 card->counters.peak_queue_pairs);
		sum.counters.vectors = before.vectors | card->counters.vectors;
	}
	return sum;
}

void print_counters(int fd, const struct hca_counters *counters)
{
#define PRINT(name) dprintf(fd, " " #name "=%zu", (size_t)counters->name);
	HCA_COUNTERS(PRINT)
#undef PRINT
	dprintf(fd, "\n");
}

void record_cards(int fd)
{
	weft_list_for_each(node, &cards) {
		const struct card *card = card_at(node);

		dprintf(fd, "counters %s@%zu", card->is.name,
			(size_t)card->is.node);
		print_counters(fd, &card->counters);
	}
}
