// SPDX-License-Identifier: BSD-3-Clause
/*
 * Sends each word to server.c, and prints the answers.
 *
 *	./client ADDRESS_FILE WORD...
 */
#include <stdio.h>

#include "must.h"
#include "service.h"

static weft_peer_t find_server(struct weft_worker *worker, const char *path)
{
	char address[WEFT_ADDRESS_MAX];
	FILE *file = fopen(path, "rb");
	weft_peer_t server;
	size_t len;

	if (!file)
		err(EXIT_FAILURE, "%s", path);
	len = fread(address, 1, sizeof(address), file);
	fclose(file);
	must(weft_peer_add(worker, address, len, &server));
	return server;
}

int main(int argc, char **argv)
{
	struct weft_worker *worker;
	weft_peer_t server;

	if (argc < 3)
		errx(EXIT_FAILURE, "give the server's address file and words");
	must(weft_worker_open(NULL, &worker));
	server = find_server(worker, argv[1]);
	for (int i = 2; i < argc; i++) {
		char reply[TEXT_MAX];
		size_t len = strlen(argv[i]);

		if (len > TEXT_MAX)
			errx(EXIT_FAILURE, "a word is over %d bytes", TEXT_MAX);
		must_send(worker, server, REQUEST, argv[i], len);
		len = must_recv(worker, server, REPLY, reply, TEXT_MAX).len;
		printf("%.*s\n", (int)len, reply);
	}
	weft_worker_close(worker);
	return EXIT_SUCCESS;
}
