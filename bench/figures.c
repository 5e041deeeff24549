// SPDX-License-Identifier: BSD-3-Clause
/* Turn a sweep's times into the columns that several tests print. */
#include "bench/sweep.h"

#define MEGABYTE 1e6

void sweep_throughput(const struct link *link, double seconds,
		      double figures[MAX_COLUMNS])
{
	double messages_per_second = link->window / seconds * link->pairs;

	figures[0] = messages_per_second * link->size / MEGABYTE;
	figures[1] = messages_per_second;
}

void sweep_microseconds(const struct link *link, double seconds,
			double figures[MAX_COLUMNS])
{
	figures[0] = seconds / link->window * 1e6;
}

void sweep_median_and_mean(const struct link *link, double seconds,
			   double figures[MAX_COLUMNS])
{
	figures[0] = link->median * 1e6;
	figures[1] = seconds * 1e6;
}
