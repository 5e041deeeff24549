// SPDX-License-Identifier: BSD-3-Clause
/*
 * The devices in sysfs and /dev. Each process has a tree of its own, since each
 * has its own HCA_DEVICES. A device that it no longer lists stays in the tree
 * and loses its node in /dev, which makes libibverbs pass it over.
 */
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "kernel.h"

#define NODE_PREFIX "/dev/infiniband/uverbs"
#define VERBS "%d/class/infiniband_verbs"
/* A ConnectX-6, by which libmlx5 knows the device for its own. */
#define MODALIAS "pci:v000015B3d0000101Bsv000015B3sd00000007bc02sc07i00"

struct known {
	struct weft_list node;
	struct device *device;
	unsigned int number;
	unsigned int listing; /* the last that it was in */
};

static struct weft_list known_devices = { &known_devices, &known_devices };
static char setting[PATH_MAX];
static int tree;
static unsigned int listings;

static struct known *known_at(struct weft_list *node)
{
	return weft_container(node, struct known, node);
}

/* libibverbs reads this once, so a child that is forked later shares the tree.
 */
static void name_tree(void)
{
	if (listings)
		return;
	tree = getpid();
	snprintf(setting, sizeof(setting), "SYSFS_PATH=%s/%d", hca_folder(),
		 tree);
}

__attribute__((constructor)) static void set_sysfs_path(void)
{
	name_tree();
	putenv(setting);
	pthread_atfork(NULL, NULL, name_tree);
}

static void format_groups(char *text, const uint8_t *bytes, size_t len)
{
	for (size_t i = 0; i < len; i += 2)
		text += sprintf(text, "%s%02x%02x", i ? ":" : "", bytes[i],
				bytes[i + 1]);
}

static void publish_port(const struct hca_port *port, const char *folder)
{
	char text[64];

	for (int i = 0; i < HCA_GIDS; i++) {
		const struct hca_gid *entry = &port->gids[i];

		format_groups(text, entry->gid.raw, sizeof(entry->gid));
		sysfs_file(text, "%s/gids/%d", folder, i);
		if (port->roce)
			sysfs_file(entry->type == IBV_GID_TYPE_ROCE_V2
					   ? "RoCE v2"
					   : "IB/RoCE v1",
				   "%s/gid_attrs/types/%d", folder, i);
	}
	for (int i = 0; i < (port->roce ? 1 : HCA_PKEYS); i++) {
		snprintf(text, sizeof(text), "0x%04x", port->pkeys[i]);
		sysfs_file(text, "%s/pkeys/%d", folder, i);
	}
}

static void publish(const struct known *known)
{
	const struct device *device = known->device;
	const __be64 guid = ibv_get_device_guid(&known->device->ibv);
	char folder[128], text[160];

	snprintf(folder, sizeof(folder), "%d/class/infiniband/%s", tree,
		 device->is.name);
	if (*device->pci) {
		snprintf(text, sizeof(text), "../../../../%s", device->pci);
		sysfs_link(text, "%s/device", folder);
	}
	sysfs_file(MODALIAS, "%s/device/modalias", folder);
	sysfs_file("1: CA", "%s/node_type", folder);
	format_groups(text, (const uint8_t *)&guid, sizeof(guid));
	sysfs_file(text, "%s/node_guid", folder);
	for (unsigned int i = 0; i < device->is.port_count; i++) {
		snprintf(text, sizeof(text), "%s/ports/%u", folder, i + 1);
		publish_port(&device->is.ports[i], text);
	}
	sysfs_file(device->is.name, VERBS "/uverbs%u/ibdev", tree,
		   known->number);
	sysfs_file("1:5", VERBS "/uverbs%u/dev", tree, known->number);
	sysfs_file("1", VERBS "/uverbs%u/abi_version", tree, known->number);
}

static struct known *learn(struct device *device)
{
	static unsigned int count;
	struct known *known;

	/* The driver decides how much fits in a WQE. */
	device->is.max_inline = HCA_INLINE;
	weft_list_for_each(node, &known_devices)
		if (!memcmp(&known_at(node)->device->is, &device->is,
			    sizeof(device->is)))
			return known_at(node);
	known = allocate(sizeof(*known));
	known->device = device;
	known->number = count++;
	device->users++;
	weft_list_append(&known_devices, &known->node);
	return known;
}

void publish_devices(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	lock();
	if (!listings++)
		sysfs_file("6", VERBS "/abi_version", tree);
	for (size_t i = 0; list[i]; i++) {
		struct known *known = learn((struct device *)list[i]);

		/* Another device may have had its name meanwhile. */
		if (!known->listing || known->listing != listings - 1)
			publish(known);
		known->listing = listings;
	}
	unlock();
	ibv_free_device_list(list);
}

struct device *device_at(const char *path)
{
	struct device *device = NULL;
	unsigned long number;

	if (strncmp(path, NODE_PREFIX, strlen(NODE_PREFIX)) != 0)
		return NULL;
	number = strtoul(path + strlen(NODE_PREFIX), NULL, 10);
	lock();
	weft_list_for_each(node, &known_devices)
		if (known_at(node)->number == number &&
		    known_at(node)->listing == listings)
			device = known_at(node)->device;
	unlock();
	return device;
}
