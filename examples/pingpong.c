// SPDX-License-Identifier: BSD-3-Clause
/*
 * Two processes bounce a counter. A pipe carries the first one's address;
 * between nodes, your launcher, a file or a socket would.
 *
 *	./pingpong
 */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "must.h"

enum {
	BALL = 1, /* the tag */
	ROUNDS = 1000,
};

static void ping(struct weft_worker *worker, int pipe_in)
{
	struct weft_peer_info info = { .size = sizeof(info) };
	char address[WEFT_ADDRESS_MAX];
	const ssize_t len = read(pipe_in, address, sizeof(address));
	weft_peer_t peer;
	int count = 0;

	if (len <= 0)
		errx(EXIT_FAILURE, "the other process gave no address");
	must(weft_peer_add(worker, address, (size_t)len, &peer));
	must(weft_peer_info(worker, peer, &info));
	for (int i = 0; i < ROUNDS; i++) {
		must_send(worker, peer, BALL, &count, sizeof(count));
		must_recv(worker, peer, BALL, &count, sizeof(count));
	}
	printf("%s counted to %d\n", info.name, count);
}

static void pong(struct weft_worker *worker, int pipe_out)
{
	weft_peer_t peer = WEFT_ANY_PEER;
	const void *address;
	size_t len;
	int count;

	must(weft_worker_address(worker, &address, &len));
	if (write(pipe_out, address, len) != (ssize_t)len)
		err(EXIT_FAILURE, "write");
	for (int i = 0; i < ROUNDS; i++) {
		/* Once a receive names its peer, it fails if that one dies. */
		peer = must_recv(worker, peer, BALL, &count, sizeof(count))
			       .peer;
		count++;
		must_send(worker, peer, BALL, &count, sizeof(count));
	}
}

int main(void)
{
	struct weft_worker *worker;
	int ends[2], status = 0;
	pid_t child;

	if (pipe(ends))
		err(EXIT_FAILURE, "pipe");
	child = fork();
	if (child < 0)
		err(EXIT_FAILURE, "fork");
	close(ends[child ? 0 : 1]);

	/* A worker belongs to the process that opened it. */
	must(weft_worker_open(NULL, &worker));
	if (child)
		pong(worker, ends[1]);
	else
		ping(worker, ends[0]);
	weft_worker_close(worker);

	if (child && wait(&status) < 0)
		err(EXIT_FAILURE, "wait");
	return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
