/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How near devices are to the processors that this process is bound to. Asking
 * loads hwloc and reads the machine's topology, so ask only given a choice.
 */
#ifndef WEFT_CORE_NEAR_H
#define WEFT_CORE_NEAR_H

#include <stddef.h>

struct weft_place {
	char pci[20]; /* as 0000:3b:00.0; empty if the device has none */
	/*
	 * The number of CPUs in the smallest topology object that contains both
	 * the device and this process's binding. Lower is nearer.
	 */
	unsigned int distance;
	void *device; /* the caller's */
};

/* Set @place's PCI address from a folder such as /sys/class/cxi/cxi0. */
void weft_near_locate(struct weft_place *place, const char *sysfs_folder);

/*
 * Set each place's distance. Also set *@turn, a round-robin index that differs
 * between the ranks near the same devices: of n equally good devices, use
 * number *@turn % n.
 *
 * Return: NULL, or why the distances are unknown; they are then all zero.
 */
const char *weft_near_measure(struct weft_place *places, size_t count,
			      unsigned int *turn);

/* Keep only the nearest of @places, in their order. Return: how many. */
size_t weft_near_keep_nearest(struct weft_place *places, size_t count);

#endif
