// SPDX-License-Identifier: BSD-3-Clause
/* Reading HCA_DEVICES, whose syntax is in hca.h. */
#include <arpa/inet.h>
#include <stdio.h>

#include "library.h"

#define SPACE " \t\n"
#define DEVICE(field) false, offsetof(struct hca_device, field)
#define PORT(field) true, offsetof(struct hca_port, field)

static const struct key {
	const char *name;
	bool of_port;
	size_t offset;
	uint64_t initial, max;
	const char *words[3];
} keys[] = {
	{ "inline", DEVICE(max_inline), 64, HCA_INLINE, { 0 } },
	{ "reads", DEVICE(reads), 4, 128, { 0 } },
	{ "max_msg", DEVICE(max_msg), 1 << 20, 1u << 31, { 0 } },
	{ "max_cqe", DEVICE(max_cqe), 65535, 1 << 22, { 0 } },
	{ "max_wr", DEVICE(max_wr), 8192, 1 << 15, { 0 } },
	{ "max_srq_wr", DEVICE(max_srq_wr), 8192, 1 << 15, { 0 } },
	{ "max_qp", DEVICE(max_qp), 1 << 17, 1 << 24, { 0 } },
	{ "adapter_qp", DEVICE(adapter_qp), 1 << 17, 1 << 24, { 0 } },
	{ "destroy_delay", DEVICE(destroy_delay), 0, 10000, { 0 } },
	{ "vectors", DEVICE(vectors), 16, 63, { 0 } },
	{ "bond", DEVICE(bond), 0, 8, { 0 } },
	{ "relaxed_gap", DEVICE(relaxed_gap), 0, 1000000, { 0 } },
	{ "reuse_keys", DEVICE(reuse_keys), 0, 1, { 0 } },
	{ "max_mr", DEVICE(max_mr), HCA_PIN_SLOTS, HCA_PIN_SLOTS, { 0 } },
	{ "pin", DEVICE(pin), HCA_ANY, HCA_ANY, { 0 } },
	{ "dmabuf", DEVICE(dmabuf), 1, 1, { 0 } },
	{ "peermem", DEVICE(peermem), 0, 1, { 0 } },
	{ "atomics", DEVICE(atomics), 0, 0, { "big", "host", "none" } },
	{ "lag", DEVICE(lag), 0, 10000000, { 0 } },
	{ "link", PORT(roce), 0, 0, { "ib", "roce" } },
	{ "state", PORT(state), 0, 0, { "active", "down", "init" } },
	{ "down_after", PORT(down_after), HCA_ANY, HCA_ANY, { 0 } },
	{ "cut_after", PORT(cut_after), HCA_ANY, HCA_ANY, { 0 } },
	{ "speed", PORT(speed), 100, 400, { 0 } },
	{ "mtu", PORT(mtu), HCA_MTU, HCA_MTU, { 0 } },
	{ "net", PORT(net), 0, HCA_ANY, { 0 } },
	{ "lid", PORT(lid), 0, 0xbfff, { 0 } },
	{ "subnet", PORT(subnet), 0, 0xffff, { 0 } },
	{ "grh", PORT(grh), 0, 1, { 0 } },
	{ "router", PORT(router), 0, 1, { 0 } },
	{ "sl", PORT(sl), HCA_ANY, 15, { 0 } },
	{ "tclass", PORT(tclass), HCA_ANY, 255, { 0 } },
	{ "loss", PORT(loss), 0, 100, { 0 } },
	{ "arp_loss", PORT(arp_loss), 0, 100, { 0 } },
	{ "arp_delay", PORT(arp_delay), 0, HCA_ARP_TIMEOUT_MS, { 0 } },
	{ "dup", PORT(dup), 0, 100, { 0 } },
	{ "reorder", PORT(reorder), 0, 100, { 0 } },
};

static void expect(bool holds, const char *what, const char *text)
{
	REQUIRE(holds, "HCA_DEVICES: bad %s '%s'; see hca.h", what, text);
}

bool encode_speed(uint64_t gbps, struct ibv_port_attr *attr)
{
	static const struct {
		uint16_t gbps;
		uint8_t width, speed;
	} speeds[] = { { 10, 2, 1 },   { 25, 1, 32 },  { 40, 2, 4 },
		       { 50, 16, 32 }, { 56, 2, 16 },  { 100, 2, 32 },
		       { 200, 2, 64 }, { 400, 2, 128 } };

	for (size_t i = 0; i < WEFT_COUNT(speeds); i++) {
		if (speeds[i].gbps != gbps)
			continue;
		attr->active_width = speeds[i].width;
		attr->active_speed = speeds[i].speed;
		return true;
	}
	return false;
}

static uint64_t number(const char *name, const char *text, uint64_t max)
{
	static const char units[] = "kmg";
	char *end;
	uint64_t value = strtoull(text, &end, 0);
	const char *unit = *end ? strchr(units, *end) : NULL;

	if (unit)
		value <<= 10 * (unit - units + 1);
	expect(end != text && !end[!!unit] && value <= max, name, text);
	return value;
}

static uint64_t value_of(const struct key *key, const char *text)
{
	for (size_t i = 0; i < WEFT_COUNT(key->words) && key->words[i]; i++)
		if (!strcmp(text, key->words[i]))
			return i;
	expect(!key->words[0], key->name, text);
	return number(key->name, text, key->max);
}

static void set_defaults(void *base, bool of_port)
{
	for (const struct key *key = keys; key < keys + WEFT_COUNT(keys); key++)
		if (key->of_port == of_port)
			*(uint64_t *)((char *)base + key->offset) =
				key->initial;
}

static void add_gid(struct hca_port *port, const char *text)
{
	struct hca_gid *entry = &port->gids[port->gid_count];

	expect(port->gid_count++ < HCA_GIDS, "extra GID", text);
	if (!strcmp(text, "-"))
		return;
	expect(!strncmp(text, "v1/", 3) || !strncmp(text, "v2/", 3), "GID",
	       text);
	entry->valid = true;
	entry->type =
		text[1] == '1' ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
	if (inet_pton(AF_INET, text + 3, entry->gid.raw + 12) == 1)
		memset(entry->gid.raw + 10, 0xff, 2);
	else
		expect(inet_pton(AF_INET6, text + 3, entry->gid.raw) == 1,
		       "GID", text);
}

static void set(struct device *device, struct hca_port *port, const char *name,
		char *value)
{
	for (const struct key *key = keys; key < keys + WEFT_COUNT(keys);
	     key++) {
		char *base = key->of_port ? (char *)port : (char *)&device->is;

		if (strcmp(name, key->name) != 0)
			continue;
		*(uint64_t *)(base + key->offset) = value_of(key, value);
		return;
	}
	if (!strcmp(name, "pkeys")) {
		for (char *item; (item = strsep(&value, ","));) {
			expect(port->pkey_count < HCA_PKEYS, "extra P_Key",
			       item);
			port->pkeys[port->pkey_count++] =
				number(name, item, 0xffff);
		}
	} else if (!strcmp(name, "gids")) {
		while (value)
			add_gid(port, strsep(&value, ","));
	} else if (!strcmp(name, "pci")) {
		expect(strlen(value) == sizeof(device->pci) - 1, name, value);
		memcpy(device->pci, value, sizeof(device->pci));
	} else {
		expect(!strcmp(name, "path"), "setting", name);
		snprintf(device->ibv.ibdev_path, sizeof(device->ibv.ibdev_path),
			 "%s", value);
	}
}

static void finish_port(struct hca_device *is, unsigned int index)
{
	struct hca_port *port = &is->ports[index];
	const char *name = is->name;
	uint32_t hash = 0;
	char text[64];

	expect(encode_speed(port->speed, &(struct ibv_port_attr){ 0 }),
	       "speed of", name);
	expect(port->mtu >= 256 && !(port->mtu & (port->mtu - 1)), "mtu of",
	       name);
	expect(port->roce ? !port->pkey_count : !port->gid_count,
	       "table for the link of", name);
	for (const char *at = name; *at; at++)
		hash = hash * 31 + (uint8_t)*at;
	if (!port->lid)
		port->lid = 1 + (hash + is->node * 257) % 0x2fff * HCA_PORTS +
			    index;
	if (!port->pkey_count)
		port->pkeys[port->pkey_count++] = 0xffff;
	if (!port->roce) {
		port->gids[0].gid.global.subnet_prefix =
			htobe64(UINT64_C(0xfe80) << 48 | port->subnet);
		port->gids[0].gid.global.interface_id =
			htobe64(UINT64_C(0x0002c903) << 32 | port->lid);
		port->gids[0].type = IBV_GID_TYPE_IB;
		port->gids[0].valid = true;
		return;
	}
	if (!port->gid_count) {
		snprintf(text, sizeof(text), "v1/fe80::%x", (int)port->lid);
		add_gid(port, text);
		add_gid(port, "-");
		text[1] = '2';
		add_gid(port, text);
	}
	port->lid = 0;
}

void describe(struct device *device, char *text)
{
	struct hca_device *is = &device->is;
	struct hca_port *port = is->ports;
	const char *node = getenv("HCA_NODE");
	const char *name = strtok_r(text, SPACE, &text);

	expect(!strchr(name, '=') && strlen(name) < sizeof(is->name), "name",
	       name);
	snprintf(is->name, sizeof(is->name), "%s", name);
	memcpy(device->ibv.name, is->name, sizeof(is->name));
	snprintf(device->ibv.ibdev_path, sizeof(device->ibv.ibdev_path),
		 "/sys/class/infiniband/%s", name);
	device->ibv.node_type = IBV_NODE_CA;
	device->ibv.transport_type = IBV_TRANSPORT_IB;
	is->node = node ? number("HCA_NODE", node, 4095) : 0;
	set_defaults(is, false);
	set_defaults(port, true);
	for (char *word; (word = strtok_r(NULL, SPACE, &text));) {
		const char *key = strsep(&word, "=");

		if (word) {
			set(device, port, key, word);
			continue;
		}
		expect(!strcmp(key, "port") && ++port < is->ports + HCA_PORTS,
		       "word", key);
		set_defaults(port, true);
	}
	is->port_count = port - is->ports + 1;
	for (unsigned int i = 0; i < is->port_count; i++)
		finish_port(is, i);
	expect(!is->bond || (*device->pci && is->ports->roce),
	       "bond, without pci= and link=roce, in", name);
	if (*device->pci)
		place(device);
}
