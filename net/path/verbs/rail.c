// SPDX-License-Identifier: BSD-3-Clause
/*
 * Connecting a link's rails, by messages on the link itself. Each side sends a
 * struct rail_setup that lists the QPs it has created, and sends it with
 * @joined set once it has connected them to the peer's. A rail carries reads
 * only after a zero-length write over it has succeeded.
 */
#include <weft.h>

#include "net/path/verbs/verbs.h"

struct rail_setup {
	struct weft_port_address addresses[WEFT_VERBS_RAILS];
	struct weft_link_params params[WEFT_VERBS_RAILS];
	uint8_t open[WEFT_VERBS_RAILS];
	uint8_t joined;
};

_Static_assert(sizeof(struct rail_setup) == 292, "wire format");

void weft_verbs_close_rail(struct weft_verbs_link *rail, const char *why)
{
	const struct weft_verbs *verbs = weft_verbs_of(rail->link.path);

	if (why)
		weft_log(&verbs->path.ctx->log, WEFT_LOG_INFO,
			 "no longer stripes over %s to a peer: %s",
			 verbs->port.name, why);
	for (size_t i = 0; i < WEFT_VERBS_RAILS; i++)
		if (rail->main->rails[i] == rail)
			rail->main->rails[i] = NULL;
	rail->main = NULL;
	rail->link.conn = NULL;
	weft_verbs_close_link(&rail->link);
}

static void open_rails(struct weft_verbs_link *link)
{
	const struct weft_verbs *verbs = weft_verbs_of(link->link.path);

	for (size_t i = 0; i < verbs->rail_count; i++) {
		struct weft_link *rail = NULL;

		if (verbs->rails[i]->down)
			continue;
		if (weft_verbs_open_link(&verbs->rails[i]->path,
					 (struct weft_bytes){ 0 }, NULL,
					 &rail)) {
			weft_log(&verbs->path.ctx->log, WEFT_LOG_INFO, "%s",
				 weft_last_error());
			continue;
		}
		rail->conn = link->link.conn;
		link->rails[i] = weft_verbs_link(rail);
		link->rails[i]->main = link;
		weft_verbs_trace(link->rails[i], "is rail %zu of QP %#x", i,
				 link->qp->qp_num);
	}
	link->rail_state = WEFT_VERBS_RAILS_OPEN;
}

void weft_verbs_send_rail_setup(struct weft_verbs_link *link)
{
	struct weft_verbs *verbs = weft_verbs_of(link->link.path);
	struct rail_setup setup = { .joined = link->rail_state ==
					      WEFT_VERBS_RAILS_JOINED };
	size_t room = sizeof(setup);
	void *to;

	if (link->rail_state == WEFT_VERBS_RAILS_UNUSED)
		open_rails(link);
	to = weft_verbs_reserve(&link->link, &room);
	link->rail_setup_due = !to;
	if (!to) {
		/*
		 * Retry from weft_verbs_release(). That may be our caller,
		 * walking the list, so do not move a link that is already on
		 * it.
		 */
		if (!weft_list_linked(&link->owing))
			weft_list_append(&verbs->owing, &link->owing);
		return;
	}
	for (size_t i = 0; i < verbs->rail_count; i++) {
		setup.addresses[i] = verbs->rails[i]->port.address;
		setup.open[i] = link->rails[i] != NULL;
		if (link->rails[i])
			setup.params[i] = link->rails[i]->link.params;
	}
	memcpy(to, &setup, sizeof(setup));
	weft_verbs_trace(link, "sending rail set-up: open %u%u%u, joined %u",
			 setup.open[0], setup.open[1], setup.open[2],
			 setup.joined);
	/* commit() sends @owed as immediate data, and this flag with it. */
	link->owed |= WEFT_VERBS_RAIL_SETUP;
	weft_verbs_commit(&link->link, sizeof(setup), false);
}

/*
 * Ports on one network pair up first, then the rest in order. Both sides
 * prefer low indexes, so they arrive at the same pairs.
 */
static void pair_rails(const struct weft_verbs *verbs,
		       const struct rail_setup *setup, int *partners)
{
	bool taken[WEFT_VERBS_RAILS] = { false };

	for (size_t i = 0; i < WEFT_VERBS_RAILS; i++)
		partners[i] = -1;
	for (size_t step = 0; step < 2 * verbs->rail_count; step++) {
		const size_t i = step % verbs->rail_count;
		const struct weft_port *ours = &verbs->rails[i]->port;

		for (int j = 0; j < WEFT_VERBS_RAILS && partners[i] < 0; j++) {
			const struct weft_port_address *theirs =
				&setup->addresses[j];

			if (taken[j] || !weft_port_reaches(ours, theirs) ||
			    (step < verbs->rail_count &&
			     !weft_port_same_network(&ours->address, theirs)))
				continue;
			partners[i] = j;
			taken[j] = true;
		}
	}
}

static void join_rails(struct weft_verbs_link *link,
		       const struct rail_setup *setup)
{
	int partners[WEFT_VERBS_RAILS];

	pair_rails(weft_verbs_of(link->link.path), setup, partners);
	for (size_t i = 0; i < WEFT_VERBS_RAILS; i++) {
		struct weft_verbs_link *rail = link->rails[i];
		const int partner = partners[i];

		if (!rail)
			continue;
		if (partner < 0 || !setup->open[partner]) {
			weft_verbs_close_rail(rail, "it has no port to match");
			continue;
		}
		rail->partner = (uint8_t)partner;
		rail->peer = setup->addresses[partner];
		if (weft_verbs_join_link(&rail->link, &setup->params[partner]))
			weft_verbs_close_rail(rail, "no route leads there");
	}
	link->rail_state = WEFT_VERBS_RAILS_JOINED;
}

void weft_verbs_on_rail_setup(struct weft_verbs_link *link,
			      struct weft_bytes bytes)
{
	struct rail_setup setup;

	if (bytes.len != sizeof(setup))
		weft_verbs_fault(link, "it sent a malformed packet");
	if (link->fault)
		return;
	memcpy(&setup, bytes.data, sizeof(setup));
	weft_verbs_trace(link, "received rail set-up: open %u%u%u, joined %u",
			 setup.open[0], setup.open[1], setup.open[2],
			 setup.joined);
	if (link->rail_state == WEFT_VERBS_RAILS_UNUSED)
		open_rails(link);
	if (link->rail_state == WEFT_VERBS_RAILS_OPEN) {
		join_rails(link, &setup);
		weft_verbs_send_rail_setup(link);
	}
	for (size_t i = 0; setup.joined && i < WEFT_VERBS_RAILS; i++) {
		struct weft_verbs_link *rail = link->rails[i];

		if (rail && setup.open[rail->partner])
			weft_verbs_probe(&rail->link);
		else if (rail)
			weft_verbs_close_rail(rail, "it has no route back");
	}
}

bool weft_verbs_on_rail_event(const struct weft_event *event)
{
	struct weft_verbs_link *rail;

	if (event->kind == WEFT_EVENT_READ)
		return false;
	rail = weft_verbs_link(event->link);
	if (rail->main && event->kind == WEFT_EVENT_BROKEN)
		weft_verbs_close_rail(rail, rail->fault);
	rail->verified = event->kind == WEFT_EVENT_FLUSHED;
	if (rail->verified)
		weft_verbs_trace(
			rail,
			"probe reached the peer's rail %u; ready for stripes",
			rail->partner);
	return true;
}
