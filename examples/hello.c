// SPDX-License-Identifier: BSD-3-Clause
/*
 * Two workers in one process exchange a message. Between processes, the
 * address would travel through your launcher, a file or a socket.
 *
 *	cc hello.c $(pkg-config --cflags --libs weft)
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

enum {
	GREETING = 1
};

static int must(int result)
{
	if (result < 0) {
		fprintf(stderr, "%s\n", weft_last_error());
		exit(EXIT_FAILURE);
	}
	return result;
}

static struct weft_completion finish(struct weft_worker *worker)
{
	struct weft_completion done;

	must(weft_wait(worker, &done, 1, WEFT_FOREVER));
	if (done.status) {
		fprintf(stderr, "%s\n", strerror(-done.status));
		exit(EXIT_FAILURE);
	}
	return done;
}

int main(void)
{
	struct weft_peer_info sender = { .size = sizeof(sender) };
	struct weft_worker *client, *server;
	const void *address;
	weft_peer_t peer;
	char text[16];
	size_t len;

	must(weft_worker_open(NULL, &server));
	must(weft_worker_address(server, &address, &len));
	must(weft_recv(server, WEFT_ANY_PEER, GREETING, text, sizeof(text),
		       NULL));

	must(weft_worker_open(NULL, &client));
	must(weft_peer_add(client, address, len, &peer));
	if (must(weft_send(client, peer, GREETING, "hello", 6, NULL)) ==
	    WEFT_PENDING)
		finish(client);

	must(weft_peer_info(server, finish(server).peer, &sender));
	printf("%s, from %s over %s\n", text, sender.name, sender.path);
	weft_worker_close(client);
	weft_worker_close(server);
	return EXIT_SUCCESS;
}
