// SPDX-License-Identifier: BSD-3-Clause
/*
 * Fuzzes the shared-memory path with a peer that writes what it likes into the
 * rings that they share. Packets must lie inside that peer's memory, no cell
 * may get lost, and a second peer's packets must all arrive in order.
 */
#include "net/path/shm/shm.h"
#include "tests/fuzz/fuzz.h"

static struct weft_context ctx;
static struct weft_shm shm;
static struct weft_shm_board our_board, their_board;
static struct weft_shm_link rogue, bystander;
static struct weft_ring rogue_in, rogue_out, bystander_in;
static struct weft_ring_writer bystander_writer;
static uint64_t rogue_position, sent, received;
static bool broken;

static void join(struct weft_shm_link *link, struct weft_ring *in,
		 struct weft_ring *out)
{
	memset(in, 0, sizeof(*in));
	*link = (struct weft_shm_link){
		.link.path = &shm.path,
		.in.ring = in,
		.out.ring = out,
		.peer_board = &their_board,
	};
	weft_list_init(&link->pending);
	weft_list_init(&link->unreleased);
	weft_list_append(&shm.joined, &link->node);
	weft_list_append(&shm.watched, &link->watched);
}

static void set_the_scene(void)
{
	shm = (struct weft_shm){ .path.ctx = &ctx, .board = &our_board };
	weft_list_init(&shm.joined);
	weft_list_init(&shm.watched);
	weft_list_init(&shm.pending);
	weft_list_init(&shm.unreleased);
	weft_list_init(&shm.unjoined);
	weft_list_init(&shm.closed);
	weft_list_init(&shm.offered);
	for (size_t bell = 0; bell < WEFT_SHM_BELLS; bell++)
		weft_list_init(&shm.unwatched[bell]);
	for (int cell = 0; cell < WEFT_SHM_CELLS; cell++)
		shm.free_cells[shm.free_count++] = (uint16_t)cell;
	memset(&rogue_out, 0, sizeof(rogue_out));
	join(&rogue, &rogue_in, &rogue_out);
	join(&bystander, &bystander_in, NULL);
	bystander_writer = (struct weft_ring_writer){ .ring = &bystander_in };
	rogue_position = sent = received = 0;
	broken = false;
}

static void examine(const struct weft_event *event)
{
	if (event->link == &bystander.link) {
		check(event->kind == WEFT_EVENT_PACKET);
		check(event->bytes.len == sizeof(received));
		check(!memcmp(event->bytes.data, &received, sizeof(received)));
		received++;
		return;
	}
	check(event->link == &rogue.link && !broken);
	broken = event->kind == WEFT_EVENT_BROKEN;
	if (broken)
		return;
	check(event->kind == WEFT_EVENT_PACKET);
	check(lies_within(event->bytes, rogue_in.data, sizeof(rogue_in.data)) ||
	      lies_within(event->bytes, their_board.cells,
			  sizeof(their_board.cells)));
}

static void poll_path(unsigned int max)
{
	struct weft_event events[8];
	const unsigned int count = weft_shm_poll(&shm.path, events, max);

	check(count <= max);
	for (unsigned int i = 0; i < count; i++)
		examine(&events[i]);
	if (count)
		weft_shm_release(&shm.path);
}

/* A record with the right mark and any fields, even over unread ones. */
static void forge(struct input *input, bool in_cell)
{
	struct weft_ring_record *record =
		weft_ring_at(&rogue_in, rogue_position);

	record->len = (uint16_t)take_number(input, 2);
	record->cell = in_cell ? (uint16_t)take_small(input) : 0;
	record->mark = weft_ring_mark(rogue_position);
	rogue_position =
		weft_ring_after(rogue_position, record->cell ? 0 : record->len);
}

/* Our sends depend on how far the peer claims to have read. */
static void send_to_rogue(struct input *input)
{
	size_t room = take_number(input, 2) % (WEFT_SHM_MAX_PACKET + 1);
	const void *to = weft_shm_reserve(&rogue.link, &room);
	const struct weft_bytes space = { to, room };

	if (!to)
		return;
	check(lies_within(space, rogue_out.data, sizeof(rogue_out.data)) ||
	      lies_within(space, our_board.cells, sizeof(our_board.cells)));
	weft_shm_commit(&rogue.link, room, false);
	check(rogue.cell_count <= WEFT_SHM_CELLS_PER_LINK);
	check(shm.free_count + rogue.cell_count == WEFT_SHM_CELLS);
}

static void take_from_rogue(void)
{
	const struct weft_bytes packet = weft_shm_peek(&rogue.link);

	if (!packet.len)
		return;
	check(lies_within(packet, rogue_in.data, sizeof(rogue_in.data)));
	weft_shm_pop(&rogue.link, packet.len);
}

static void bystander_sends(void)
{
	void *to = weft_ring_reserve(&bystander_writer, sizeof(sent));

	if (!to)
		return;
	memcpy(to, &sent, sizeof(sent));
	weft_ring_commit(&bystander_writer, sizeof(sent), 0);
	sent++;
}

static void step(struct input *input)
{
	const unsigned int byte = take_byte(input), rest = byte / 8;

	switch (byte % 8) {
	case 0:
	case 1:
		forge(input, byte % 2);
		break;
	case 2:
		take(input,
		     weft_ring_at(&rogue_in, take_byte(input) * WEFT_LINE),
		     rest);
		break;
	case 3:
		rogue_out.read = rest % 2 ? rogue.out.position
					  : take_small(input) * WEFT_LINE;
		break;
	case 4:
		send_to_rogue(input);
		break;
	case 5:
		bystander_sends();
		break;
	default:
		if (rest / 8 == 3)
			take_from_rogue();
		else
			poll_path(rest % 8 + 1);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };

	set_the_scene();
	while (input.left)
		step(&input);
	/* However much the other has to say, every second turn is theirs. */
	for (uint64_t turns = 2 * (sent - received); turns; turns--)
		poll_path(1);
	check(received == sent);
	return 0;
}
