// SPDX-License-Identifier: BSD-3-Clause
/* Examining one port: its state, speed, partition and GIDs. */
#include <arpa/inet.h>
#include <errno.h>

#include "net/path/verbs/verbs.h"

enum {
	FULL_MEMBER = 0x8000,
	DEFAULT_PKEY = 0xffff,
	MAX_PRIORITY = 7,
	NDR_GBPS = 400,
	/* DSCP 26 with ECN, which RoCE fabrics usually keep lossless. */
	ROCE_TRAFFIC_CLASS = 106,
};

static unsigned int speed_in_gbps(const struct ibv_port_attr *attr)
{
	/* Each field has one bit set, whose position indexes these tables. */
	static const unsigned int lanes[8] = { 1, 4, 8, 12, 2 };
	static const unsigned int tenths[8] = { 25,  50,  100, 100,
						140, 250, 500, 1000 };

	if (!attr->active_width || !attr->active_speed)
		return 0;
	return lanes[__builtin_ctz(attr->active_width)] *
	       tenths[__builtin_ctz(attr->active_speed)] / 10;
}

/* Return: zero for an empty slot. */
static uint16_t pkey_at(const struct weft_port *port, int index)
{
	__be16 pkey;

	if (ibv_query_pkey(port->context, port->number, index, &pkey))
		return 0;
	return ntohs(pkey) & ~FULL_MEMBER ? ntohs(pkey) : 0;
}

/*
 * Choose the P_Key by value, since table order differs between nodes: the one
 * in WEFT_PKEY, or else the default partition, or else the lowest. Only full
 * membership counts, since two limited members cannot communicate.
 */
static int choose_pkey(struct weft_port *port, int entries, uint64_t setting)
{
	const bool any = setting == WEFT_SETTING_AUTO;
	const uint16_t wanted =
		any ? DEFAULT_PKEY : (uint16_t)(setting | FULL_MEMBER);
	uint16_t *const best = &port->address.pkey;
	char keys[100] = "";
	struct weft_text text = WEFT_TEXT(keys);

	for (int i = 0; i < entries && *best != wanted; i++) {
		const uint16_t pkey = pkey_at(port, i);

		if (pkey)
			weft_text_add(&text, " 0x%04x", pkey);
		if (pkey == wanted ||
		    (any && pkey & FULL_MEMBER && (!*best || pkey < *best))) {
			*best = pkey;
			port->pkey_index = (uint16_t)i;
		}
	}
	if (*best)
		return 0;
	if (any)
		return weft_fail(-ENETDOWN,
				 "a full member of no partition, with keys%s",
				 keys);
	return weft_fail(-EADDRNOTAVAIL,
			 "no full member of WEFT_PKEY=%#x, with keys%s", wanted,
			 keys);
}

/* Return: a GID of kind WEFT_GID_NONE if the entry is empty. */
static struct weft_gid gid_at(const struct weft_port *port, unsigned int index)
{
	struct ibv_gid_entry entry;

	if (ibv_query_gid_ex(port->context, port->number, index, &entry, 0))
		return (struct weft_gid){ 0 };
	return weft_gid_of(&entry);
}

/*
 * Add the GID at @index to the port's list, which keeps the best few by kind.
 */
static void insert_gid(struct weft_port *port, uint8_t index)
{
	const struct weft_gid gid = gid_at(port, index);
	struct weft_gid *const kept = port->address.gids;

	for (size_t at = WEFT_PORT_GIDS; at-- && kept[at].kind < gid.kind;) {
		if (at + 1 < WEFT_PORT_GIDS) {
			kept[at + 1] = kept[at];
			port->gid_indexes[at + 1] = port->gid_indexes[at];
		}
		kept[at] = gid;
		port->gid_indexes[at] = index;
	}
}

/* Which of a RoCE port's GIDs is the right one depends on the peer. */
static int choose_gids(struct weft_port *port, int entries, uint64_t setting)
{
	const bool roce = port->address.flags & WEFT_PORT_ETHERNET;

	if (setting != WEFT_SETTING_AUTO) {
		if (setting < (uint64_t)entries)
			insert_gid(port, (uint8_t)setting);
		if (port->address.gids[0].kind)
			return 0;
		return weft_fail(-EADDRNOTAVAIL,
				 "no GID at WEFT_GID_INDEX=%u, see "
				 "'ibv_devinfo -v'",
				 (unsigned int)setting);
	}
	for (int i = 0; i < entries && i <= (roce ? UINT8_MAX : 0); i++)
		insert_gid(port, (uint8_t)i);
	return port->address.gids[0].kind ? 0 : weft_fail(-ENETDOWN, "no GID");
}

static uint8_t choose_traffic_class(const struct ibv_port_attr *attr,
				    const struct weft_settings *settings)
{
	if (settings->traffic_class != WEFT_SETTING_AUTO)
		return (uint8_t)settings->traffic_class;
	return attr->link_layer == IBV_LINK_LAYER_ETHERNET ? ROCE_TRAFFIC_CLASS
							   : 0;
}

/*
 * One queue pair reads at most some 300 Gb/s, and uses one member of a bond.
 * The driver names a bond's device as such.
 */
static bool needs_two_qps(const struct weft_port *port,
			  const struct ibv_port_attr *attr)
{
	return speed_in_gbps(attr) >= NDR_GBPS || strstr(port->name, "bond");
}

int weft_verbs_query_port(struct weft_port *port,
			  const struct weft_settings *settings)
{
	struct ibv_port_attr attr;
	int err;

	if (ibv_query_port(port->context, port->number, &attr))
		return weft_fail(-ENETDOWN, "cannot be queried");
	if (attr.state != IBV_PORT_ACTIVE)
		return weft_fail(-ENETDOWN, "not active, %s",
				 attr.state == IBV_PORT_DOWN
					 ? "its link is down"
					 : "it waits for a subnet manager");
	if (attr.active_mtu < IBV_MTU_512)
		return weft_fail(-ENETDOWN, "its MTU is under 512 bytes");
	port->service_level = (uint8_t)settings->service_level;
	port->traffic_class = choose_traffic_class(&attr, settings);
	port->address.lid = attr.lid;
	port->address.sm_lid = attr.sm_lid;
	port->address.mtu = (uint8_t)attr.active_mtu;
	if (attr.flags & IBV_QPF_GRH_REQUIRED)
		port->address.flags |= WEFT_PORT_NEEDS_GRH;
	if (attr.link_layer == IBV_LINK_LAYER_ETHERNET)
		port->address.flags |= WEFT_PORT_ETHERNET;
	if (port->address.flags & WEFT_PORT_ETHERNET &&
	    port->service_level > MAX_PRIORITY)
		return weft_fail(-EADDRNOTAVAIL,
				 "RoCE takes a WEFT_SERVICE_LEVEL up to %d",
				 MAX_PRIORITY);
	err = choose_pkey(port, attr.pkey_tbl_len, settings->pkey);
	if (!err)
		err = choose_gids(port, attr.gid_tbl_len, settings->gid_index);
	port->read_qps = needs_two_qps(port, &attr) ? 2 : 1;
	return err ? err : (int)speed_in_gbps(&attr);
}

void weft_verbs_describe_port(const struct weft_port *port, unsigned int gbps,
			      struct weft_text *text)
{
	const struct weft_port_address *address = &port->address;
	const bool roce = address->flags & WEFT_PORT_ETHERNET;

	weft_text_add(text, "%s: active, %s, %u Gb/s, MTU %u", port->name,
		      roce ? "RoCE" : "InfiniBand", gbps, 128u << address->mtu);
	if (!roce)
		weft_text_add(text, ", LID %u, P_Key %#x at index %u",
			      address->lid, address->pkey, port->pkey_index);
	for (size_t i = 0; i < WEFT_PORT_GIDS && address->gids[i].kind; i++) {
		weft_text_add(text, "%s GID index %u: ", i ? "  or" : ",",
			      port->gid_indexes[i]);
		weft_gid_describe(&address->gids[i], text);
		weft_text_add(text, "\n");
	}
}

const char *weft_verbs_port_change(const struct weft_port *port)
{
	const struct weft_gid gid = gid_at(port, port->gid_indexes[0]);
	struct ibv_port_attr attr;

	/*
	 * A port that is down loses its addresses, and is reported separately.
	 */
	if (ibv_query_port(port->context, port->number, &attr) ||
	    attr.state != IBV_PORT_ACTIVE)
		return NULL;
	if (attr.lid != port->address.lid)
		return "LID";
	if (pkey_at(port, port->pkey_index) != port->address.pkey)
		return "P_Key";
	return memcmp(&gid, port->address.gids, sizeof(gid)) ? "GID" : NULL;
}
