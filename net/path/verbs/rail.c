// SPDX-License-Identifier: BSD-3-Clause
/*
 * Connecting a channel's rails, by messages on the channel itself. Each side
 * sends a struct rail_setup that lists the QPs it has created, and sends it
 * with @joined set once it has connected them to the peer's. A rail carries
 * reads only after a zero-length write over it has succeeded.
 */
#include "net/path/verbs/post.h"

struct rail_setup {
	/* By port. The channel's own port has no address here. */
	struct weft_verbs_end ends[WEFT_VERBS_PORTS];
	uint32_t joined;
};

_Static_assert(sizeof(struct rail_setup) == 404, "wire format");
_Static_assert(sizeof(struct rail_setup) <= WEFT_VERBS_SHORT_PACKET, "");

static void close_qp(struct weft_verbs_qp **qp)
{
	if (*qp)
		weft_verbs_close_qp(*qp);
	*qp = NULL;
}

void weft_verbs_close_rail(struct weft_verbs_channel *channel, size_t index,
			   const char *why)
{
	struct weft_verbs_qp **qps = channel->rails[index];

	if (why && qps[0])
		weft_log(&weft_verbs_ctx(channel->port)->log, WEFT_LOG_INFO,
			 "no longer stripes over %s to a peer: %s",
			 qps[0]->port->port.name, why);
	for (size_t lane = 0; lane < WEFT_VERBS_LANES; lane++)
		close_qp(&qps[lane]);
}

static void open_rails(struct weft_verbs_channel *channel)
{
	const struct weft_verbs *verbs = channel->port->verbs;

	for (size_t i = 0; i < verbs->port_count; i++) {
		struct weft_verbs_port *port = verbs->ports[i];
		struct weft_verbs_qp **qps = channel->rails[i];

		if (port == channel->port || port->down)
			continue;
		qps[0] = weft_verbs_open_qp(channel, port, WEFT_VERBS_SHORT);
		if (qps[0] && port->port.read_qps > 1)
			qps[1] = weft_verbs_open_qp(channel, port,
						    WEFT_VERBS_LONG);
	}
	channel->rail_state = WEFT_VERBS_RAILS_OPEN;
}

void weft_verbs_send_rail_setup(struct weft_verbs_channel *channel)
{
	struct weft_verbs *verbs = channel->port->verbs;
	struct rail_setup setup = { .joined = channel->rail_state ==
					      WEFT_VERBS_RAILS_JOINED };

	if (channel->rail_state == WEFT_VERBS_RAILS_UNUSED)
		open_rails(channel);
	for (size_t i = 0; i < verbs->port_count; i++)
		if (verbs->ports[i] != channel->port)
			setup.ends[i] = weft_verbs_end_of(
				channel, verbs->ports[i], channel->rails[i]);
	if (weft_verbs_send_setup(
		    channel, (struct weft_bytes){ &setup, sizeof(setup) })) {
		weft_list_remove(&channel->setup_due);
		weft_verbs_trace(channel->lanes[WEFT_VERBS_SHORT],
				 "sent rail set-up, joined %u", setup.joined);
	} else if (!weft_list_linked(&channel->setup_due)) {
		weft_list_append(&verbs->setups_due, &channel->setup_due);
		verbs->has_chores = true;
	}
}

/*
 * Ports on one network pair up first, then the rest in order. Both sides
 * prefer low indexes, so they arrive at the same pairs.
 */
static void pair_rails(const struct weft_verbs_channel *channel,
		       const struct rail_setup *setup, int *partners)
{
	const struct weft_verbs *verbs = channel->port->verbs;
	bool taken[WEFT_VERBS_PORTS] = { false };

	for (size_t i = 0; i < WEFT_VERBS_PORTS; i++)
		partners[i] = -1;
	for (size_t step = 0; step < 2 * (size_t)verbs->port_count; step++) {
		const size_t i = step % verbs->port_count;
		const struct weft_port_address *ours =
			&verbs->ports[i]->port.address;

		if (i == channel->port->index)
			continue;
		for (int j = 0; j < WEFT_VERBS_PORTS && partners[i] < 0; j++) {
			const struct weft_port_address *theirs =
				&setup->ends[j].address;

			if (taken[j] || !weft_port_can_pair(ours, theirs) ||
			    (step < verbs->port_count &&
			     !weft_port_same_network(ours, theirs)))
				continue;
			partners[i] = j;
			taken[j] = true;
		}
	}
}

static void probe_rails(struct weft_verbs_channel *channel)
{
	if (channel->rail_state != WEFT_VERBS_RAILS_JOINED ||
	    !channel->peer_joined_rails)
		return;
	for (size_t i = 0; i < WEFT_VERBS_PORTS; i++)
		for (size_t lane = 0; lane < WEFT_VERBS_LANES; lane++)
			if (channel->rails[i][lane])
				weft_verbs_probe(channel->rails[i][lane]);
}

static void count_joined(struct weft_verbs_channel *channel)
{
	if (--channel->joining || !channel->base.link)
		return;
	channel->rail_state = WEFT_VERBS_RAILS_JOINED;
	weft_verbs_send_rail_setup(channel);
	probe_rails(channel);
}

static void on_rail_joined(struct weft_lookup *lookup, int err)
{
	struct weft_verbs_qp *qp = weft_verbs_end_join(lookup, err);

	if (err)
		weft_verbs_fault(qp, "no route leads there", false);
	count_joined(qp->channel);
}

/* Close what the peer has no QP for. */
static void trim_rail(struct weft_verbs_channel *channel, size_t index,
		      const struct weft_verbs_end *end, const char *why)
{
	if (!end || !end->qpns[0])
		weft_verbs_close_rail(channel, index, why);
	else if (!end->qpns[1])
		close_qp(&channel->rails[index][1]);
}

static void join_rails(struct weft_verbs_channel *channel,
		       const struct rail_setup *setup)
{
	int partners[WEFT_VERBS_PORTS];

	pair_rails(channel, setup, partners);
	channel->rail_state = WEFT_VERBS_RAILS_JOINING;
	/* One for this function, since a look-up may end within its call. */
	channel->joining = 1;
	for (size_t i = 0; i < WEFT_VERBS_PORTS; i++) {
		const struct weft_verbs_end *end =
			partners[i] < 0 ? NULL : &setup->ends[partners[i]];

		trim_rail(channel, i, end, "it has no port to match");
		for (size_t lane = 0; end && lane < WEFT_VERBS_LANES; lane++) {
			struct weft_verbs_qp *qp = channel->rails[i][lane];

			if (!qp)
				continue;
			qp->partner = (uint8_t)partners[i];
			channel->joining++;
			weft_verbs_join_qp(qp, end, (enum weft_verbs_lane)lane,
					   on_rail_joined);
		}
	}
	count_joined(channel);
}

void weft_verbs_on_rail_setup(struct weft_verbs_channel *channel,
			      struct weft_bytes bytes)
{
	struct rail_setup setup;

	if (bytes.len != sizeof(setup) ||
	    channel->base.link->stage != WEFT_CHANNEL_JOINED) {
		weft_replay_fail(channel->base.link,
				 "it sent a malformed packet");
		return;
	}
	memcpy(&setup, bytes.data, sizeof(setup));
	weft_verbs_trace(channel->lanes[WEFT_VERBS_SHORT],
			 "received rail set-up, joined %u", setup.joined);
	if (channel->rail_state == WEFT_VERBS_RAILS_UNUSED)
		open_rails(channel);
	if (channel->rail_state == WEFT_VERBS_RAILS_OPEN)
		join_rails(channel, &setup);
	if (!setup.joined)
		return;
	for (size_t i = 0; i < WEFT_VERBS_PORTS; i++)
		if (channel->rails[i][0])
			trim_rail(channel, i,
				  &setup.ends[channel->rails[i][0]->partner],
				  "it has no route back");
	channel->peer_joined_rails = true;
	probe_rails(channel);
}
