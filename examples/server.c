// SPDX-License-Identifier: BSD-3-Clause
/*
 * A server inside the program's own libevent loop. It answers each request in
 * capitals, outlives its clients, and ends at SIGINT or SIGTERM.
 *
 *	./server ADDRESS_FILE
 */
#include <ctype.h>
#include <event2/event.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "must.h"
#include "service.h"

enum {
	SLOTS = 16
};

/* Each has one operation pending, and is that operation's context. */
struct slot {
	bool replying;
	unsigned char text[TEXT_MAX];
};

static void await_request(struct weft_worker *worker, struct slot *slot)
{
	slot->replying = false;
	must(weft_recv(worker, WEFT_ANY_PEER, REQUEST, slot->text,
		       sizeof(slot->text), slot));
}

static void handle_completion(struct weft_worker *worker,
			      const struct weft_completion *done)
{
	struct slot *slot = done->context;
	int result = done->status;

	if (!result && !slot->replying) {
		for (size_t i = 0; i < done->len; i++)
			slot->text[i] = (unsigned char)toupper(slot->text[i]);
		slot->replying = true;
		result = weft_send(worker, done->peer, REPLY, slot->text,
				   done->len, slot);
	}
	if (result < 0)
		warnx("dropped a request: %s", strerror(-result));
	if (result != WEFT_PENDING)
		await_request(worker, slot);
}

/* One batch at a time, so that the loop's other events get their turn. */
static void on_weft(evutil_socket_t fd, short what, void *worker)
{
	struct weft_completion done[SLOTS];
	const int count = must(weft_poll(worker, done, SLOTS));

	for (int i = 0; i < count; i++)
		handle_completion(worker, &done[i]);
}

static void on_signal(evutil_socket_t number, short what, void *base)
{
	event_base_loopbreak(base);
}

/*
 * The address holds a secret, so the file has mkstemp()'s mode 0600. It is
 * renamed into place, so that a client never reads half of it.
 */
static void publish(struct weft_worker *worker, const char *path)
{
	const void *address;
	char draft[4096];
	size_t len;
	int fd;

	must(weft_worker_address(worker, &address, &len));
	snprintf(draft, sizeof(draft), "%s.XXXXXX", path);
	fd = mkstemp(draft);
	if (fd < 0 || write(fd, address, len) != (ssize_t)len || close(fd) ||
	    rename(draft, path))
		err(EXIT_FAILURE, "%s", path);
}

int main(int argc, char **argv)
{
	static struct slot slots[SLOTS];
	struct weft_worker *worker;
	struct event_base *base;
	struct event *events[3];

	if (argc != 2 || argv[1][0] == '-')
		errx(EXIT_FAILURE, "give a file for the address");
	must(weft_worker_open(NULL, &worker));
	for (int i = 0; i < SLOTS; i++)
		await_request(worker, &slots[i]);

	base = event_base_new();
	if (!base)
		errx(EXIT_FAILURE, "libevent cannot start");
	events[0] = event_new(base, must(weft_worker_fd(worker)),
			      EV_READ | EV_PERSIST, on_weft, worker);
	events[1] = evsignal_new(base, SIGINT, on_signal, base);
	events[2] = evsignal_new(base, SIGTERM, on_signal, base);
	for (int i = 0; i < 3; i++)
		if (!events[i] || event_add(events[i], NULL))
			errx(EXIT_FAILURE, "libevent cannot add an event");

	publish(worker, argv[1]);
	do
		must(weft_arm(worker));
	while (!event_base_loop(base, EVLOOP_ONCE) &&
	       !event_base_got_break(base));
	unlink(argv[1]);

	/*
	 * Closing the worker closes its descriptor, so free the events first.
	 */
	for (int i = 0; i < 3; i++)
		event_free(events[i]);
	event_base_free(base);
	weft_worker_close(worker);
	return EXIT_SUCCESS;
}
