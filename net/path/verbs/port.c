// SPDX-License-Identifier: BSD-3-Clause
/* Finding the verbs port to use, and its GID. */
#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <strings.h>

#include "net/path/verbs/verbs.h"

struct candidate {
	struct ibv_device *device;
	struct weft_ud_port port;
	unsigned int gbps;
};

static unsigned int speed_in_gbps(const struct ibv_port_attr *attr)
{
	/* Both fields hold one bit, whose place indexes these. */
	static const unsigned int lanes[8] = { 1, 4, 8, 12, 2 };
	static const unsigned int tenths[8] = { 25,  50,  100, 100,
						140, 250, 500, 1000 };

	if (!attr->active_width || !attr->active_speed)
		return 0;
	return lanes[__builtin_ctz(attr->active_width)] *
	       tenths[__builtin_ctz(attr->active_speed)] / 10;
}

/* RoCE v2 can be routed, and IPv4 is what most fabrics route. */
static int gid_rank(const struct ibv_gid_entry *entry)
{
	struct in6_addr address;

	memcpy(&address, entry->gid.raw, sizeof(address));
	if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
		return 1;
	if (IN6_IS_ADDR_V4MAPPED(&address))
		return 4;
	return IN6_IS_ADDR_LINKLOCAL(&address) ? 2 : 3;
}

static bool choose_gid(struct weft_ud_port *port,
		       const struct ibv_port_attr *attr)
{
	const int entries = port->address.flags & WEFT_UD_ETHERNET
				    ? (int)weft_min(attr->gid_tbl_len, 256)
				    : 1;
	int best = 0;

	for (int i = 0; i < entries; i++) {
		struct ibv_gid_entry entry;

		/* Tables have holes. */
		if (ibv_query_gid_ex(port->context, port->number, i, &entry,
				     0) ||
		    gid_rank(&entry) <= best)
			continue;
		best = gid_rank(&entry);
		port->gid_index = (uint8_t)i;
		memcpy(port->address.gid, entry.gid.raw, sizeof(entry.gid.raw));
	}
	return best;
}

/* Return: why the port is of no use, or NULL. */
static const char *examine(struct candidate *candidate)
{
	struct weft_ud_port *port = &candidate->port;
	struct ibv_port_attr attr;

	if (ibv_query_port(port->context, port->number, &attr))
		return "cannot be queried";
	if (attr.state != IBV_PORT_ACTIVE)
		return "not active";
	if (attr.active_mtu < IBV_MTU_512)
		return "its MTU is under 512 bytes";
	port->address.lid = attr.lid;
	port->address.mtu = (uint8_t)attr.active_mtu;
	if (attr.link_layer == IBV_LINK_LAYER_ETHERNET)
		port->address.flags |= WEFT_UD_ETHERNET;
	if (attr.flags & IBV_QPF_GRH_REQUIRED)
		port->address.flags |= WEFT_UD_NEEDS_GRH;
	candidate->gbps = speed_in_gbps(&attr);
	return choose_gid(port, &attr) ? NULL : "it has no GID";
}

static void consider(struct candidate *best, struct candidate *candidate,
		     const char *wanted, struct weft_text *report)
{
	const char *device = ibv_get_device_name(candidate->device);
	const struct weft_ud_port *port = &candidate->port;
	const char *flaw = examine(candidate);
	char name[IBV_SYSFS_NAME_MAX + 8];

	snprintf(name, sizeof(name), "%s:%u", device, port->number);
	if (flaw) {
		weft_text_add(report, "%s: %s\n", name, flaw);
		return;
	}
	weft_text_add(
		report,
		"%s: active, %s, %u Gb/s, MTU %u, LID %u, GID index %u\n", name,
		port->address.flags & WEFT_UD_ETHERNET ? "RoCE" : "InfiniBand",
		candidate->gbps, 128u << port->address.mtu, port->address.lid,
		port->gid_index);
	if (*wanted && strcasecmp(wanted, name) != 0 &&
	    strcasecmp(wanted, device) != 0)
		return;
	if (!best->device || candidate->gbps > best->gbps)
		*best = *candidate;
}

static void survey(struct candidate *best, struct ibv_device *device,
		   const char *wanted, struct weft_text *report)
{
	struct ibv_context *const before = best->port.context;
	struct ibv_context *context;
	struct ibv_device_attr attr = { 0 };
	const char *flaw = NULL;

	context = ibv_open_device(device);
	if (!context || ibv_query_device(context, &attr))
		flaw = strerror(errno);
	else if (device->transport_type != IBV_TRANSPORT_IB || !attr.max_srq)
		flaw = "it lacks UD or shared receive queues";
	if (flaw)
		weft_text_add(report, "%s: %s\n", ibv_get_device_name(device),
			      flaw);
	for (unsigned int i = 1; !flaw && i <= attr.phys_port_cnt; i++) {
		struct candidate candidate = {
			.device = device,
			.port = { .context = context, .number = (uint8_t)i },
		};

		consider(best, &candidate, wanted, report);
	}
	if (context && best->port.context != context)
		ibv_close_device(context);
	else if (context && before)
		ibv_close_device(before);
}

static int fail_no_port(const char *wanted, const struct weft_text *report)
{
	char found[400];

	if (!report->len)
		return weft_fail(-ENODEV,
				 "this node has no RDMA device; load its "
				 "driver, or choose other paths, as with "
				 "WEFT_PATHS=shm,ofi");
	snprintf(found, sizeof(found), "%.*s", (int)report->len - 1,
		 report->data);
	for (char *end; (end = strchr(found, '\n'));)
		*end = '|';
	if (*wanted)
		return weft_fail(-ENODEV,
				 "WEFT_DEVICE=%s is no active port here (%s); "
				 "name one that is, or unset it",
				 wanted, found);
	return weft_fail(
		-ENODEV,
		"no port is usable (%s); check the cable and the "
		"subnet manager, or choose other paths with WEFT_PATHS",
		found);
}

int weft_verbs_choose_port(const char *wanted, struct weft_ud_port *port,
			   struct weft_text *report)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct candidate best = { 0 };

	for (size_t i = 0; devices && devices[i]; i++)
		survey(&best, devices[i], wanted, report);
	if (best.device)
		weft_text_add(
			report, "chose %s:%u: %s\n",
			ibv_get_device_name(best.device), best.port.number,
			*wanted ? "WEFT_DEVICE names it"
				: "the first of the fastest active ports");
	if (devices)
		ibv_free_device_list(devices);
	if (!best.device)
		return fail_no_port(wanted, report);
	*port = best.port;
	return 0;
}
