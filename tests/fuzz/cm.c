// SPDX-License-Identifier: BSD-3-Clause
/*
 * Fuzzes a worker with connection packets, mixed with connects, disconnects,
 * faults and time. No packet does anything without the secret, and a connected
 * bystander comes to no harm.
 */
#include "tests/doubles/env.h"
#include "tests/doubles/puppet.h"
#include "tests/fuzz/fuzz.h"

#define BYSTANDER UINT64_C(0x7777777777777777)

/* Ids below and above the worker's, since the lower one wins a tie. */
static const uint64_t ids[] = { 1, 2, UINT64_MAX, BYSTANDER };

static size_t pending;

static void collect(void)
{
	struct weft_completion done;

	while (weft_poll(puppet.worker, &done, 1) == 1)
		check(pending--);
}

static void deliver(const uint8_t *bytes, size_t len)
{
	const struct weft_worker *worker = puppet.worker;
	size_t opened, links, peers;

	if (memmem(bytes, len, worker->transport.secret, WEFT_SECRET_BYTES)) {
		puppet_cm_msg(bytes, len);
		return;
	}
	/* Let it finish what it had begun, so that any change is ours. */
	for (int i = 0; i < 3; i++)
		weft_progress(puppet.worker, true);
	opened = puppet.links_opened;
	links = worker->transport.links;
	peers = worker->transport.peers_by_id.count;
	puppet.cm_msg_len = 0;
	puppet_cm_msg(bytes, len);
	check(puppet.links_opened == opened &&
	      worker->transport.links == links);
	check(worker->transport.peers_by_id.count == peers);
	check(!memmem(puppet.cm_msg, puppet.cm_msg_len,
		      worker->transport.secret, WEFT_SECRET_BYTES));
}

static void built_packet(struct input *input, uint64_t id)
{
	const unsigned int how = take_byte(input);
	const struct weft_link *link = puppet_link(id);
	struct weft_cm_packet packet = {
		.type = WEFT_CM_HELLO + how % 5,
		.refusal = how % 7,
		.from = id,
		.to = puppet.worker->transport.ctx.id + (how % 31 == 30),
		.from_session = 1,
		.address = puppet_address(id),
	};
	uint8_t bytes[WEFT_CM_PACKET_MAX];
	size_t len;

	if (link) {
		packet.from_session = weft_max(link->conn->cm.peer_session, 1);
		packet.to_session = link->conn->cm.session;
	}
	if (how % 3 == 2)
		packet.from_session = take_small(input);
	if (how % 11 == 10)
		packet.to_session = take_small(input);
	/* Whoever has the secret may speak for anyone. */
	if (how % 13 != 12 && id != BYSTANDER)
		memcpy(packet.secret, puppet.worker->transport.secret,
		       WEFT_SECRET_BYTES);
	len = weft_cm_encode(&packet, bytes);
	if (how % 17 == 16) {
		const size_t at = take_byte(input) % len;

		bytes[at] ^= take_byte(input);
	}
	if (how % 19 == 18)
		len = take_byte(input) % len;
	deliver(bytes, len);
}

static void raw_packet(struct input *input)
{
	uint8_t bytes[UINT8_MAX];
	const size_t len = take_byte(input);

	deliver(bytes, take(input, bytes, len));
}

static void call(unsigned int which, uint64_t id)
{
	const struct weft_peer *known =
		weft_peer_find(&puppet.worker->transport, id);

	if (which % 2 && known)
		check(!weft_peer_remove(puppet.worker, known->slot.id));
	else if (puppet.worker->transport.phase == WEFT_RUNNING)
		pending += weft_send(puppet.worker, puppet_add(id), 0, "", 1,
				     NULL) == WEFT_PENDING;
}

static void link_event(unsigned int which, uint64_t id)
{
	const struct weft_header bye = { .type = WEFT_RECORD_DISCONNECT,
					 .flags = which / 4 % 2 };
	struct weft_link *link = puppet_link(id);

	if (which % 4 == 0)
		puppet_report(weft_event_broken(link, -EIO, "it broke"));
	else if (which % 4 == 1)
		puppet_report((struct weft_event){ .kind = WEFT_EVENT_FLUSHED,
						   .link = link });
	else
		puppet_packet(id, &bye, which % 4 == 2 ? sizeof(bye) : 0);
}

static void step(struct input *input)
{
	const unsigned int byte = take_byte(input), rest = byte / 24;
	const uint64_t id = ids[byte / 8 % 3];

	switch (byte % 8) {
	case 0:
		raw_packet(input);
		break;
	case 1:
		call(rest, id);
		break;
	case 2:
		link_event(rest, id);
		break;
	case 3:
		fake.now += WEFT_MS << 2 * rest;
		weft_worker_tick(puppet.worker, fake.now);
		break;
	case 4:
		puppet.open_error = rest % 4 == 1 ? -ENOMEM : 0;
		puppet.join_error = rest % 4 == 2 ? -EINVAL : 0;
		fake.allowed = rest == 3 ? byte / 8 % 3 : SIZE_MAX;
		built_packet(input, id);
		fake.allowed = SIZE_MAX;
		break;
	default:
		built_packet(input, rest == 9 ? BYSTANDER : id);
	}
	collect();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const settings[] = { "WEFT_LOG=off", NULL };
	struct input input = { data, size };
	weft_peer_t bystander;

	puppet_start(settings);
	bystander = puppet_connect(BYSTANDER);
	while (input.left)
		step(&input);
	check(weft_send(puppet.worker, bystander, 0, "", 1, NULL) == WEFT_DONE);
	check(!puppet_link(BYSTANDER)->conn->suspect.status);
	weft_worker_shutdown(puppet.worker, 0);
	collect();
	check(!pending);
	puppet_stop();
	return 0;
}
