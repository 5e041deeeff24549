// SPDX-License-Identifier: BSD-3-Clause
/*
 * Messages that check themselves. The contents follow from length, tag and
 * round, so both sides know them, and guard bytes surround every buffer.
 */
#ifndef TESTS_MPI_MESSAGE_H
#define TESTS_MPI_MESSAGE_H

#include "tests/mpi/harness.h"

/* A receive may offer this much more than the length, which stays blank. */
#define GUARD 64
#define BLANK 0xee

/* TEST_LIGHT shortens the messages, for a network that is emulated or lossy. */
extern bool light;
#define MEDIUM (light ? 17 * KIB : 70 * KIB)
#define BULK (light ? 33 * KIB : MIB)

/* Safely on either side of any transport's eager limit. */
#define SMALL 100
#define LARGE (BULK + 3)

/* One length for each protocol that a transport is likely to have. */
#define LENGTHS 6
extern int lengths[LENGTHS];

/* Whether a message finds its receive posted. */
enum arrival {
	EXPECTED,
	UNEXPECTED,
	ARRIVALS,
};

extern const char *const arrival_names[ARRIVALS];

struct message {
	unsigned char *data; /* its alignment varies with the tag */
	int len;
	int tag;
	int source;
	int round; /* tells apart the messages of a persistent request */
	bool incoming;
	MPI_Request request;
	void *block;
};

/* A filled buffer to send, and a blank one that expects this envelope. */
struct message message_out(int len, int tag);
struct message message_in(int len, int source, int tag);

/* Fill or blank the buffer again, for another round. */
void message_reset(struct message *message, int round);

/* Check contents and guards and, if it was received, @status. */
void message_check(const struct message *message, const MPI_Status *status);
void message_free(struct message *message);
/* Check, then free. */
void message_finish(struct message *message, const MPI_Status *status);
/* Wait for the request, then finish. */
void message_wait(struct message *message);
void message_wait_all(struct message *messages, int count);

/* Whether the buffer and its guards are as message_in() left them. */
bool message_is_blank(const struct message *message);
bool is_blank(const void *bytes, size_t len);

/* Standard sends and exact receives. */
struct message message_isend(int len, int dest, int tag, MPI_Comm comm);
struct message message_irecv(int len, int source, int tag, MPI_Comm comm);
void message_send(int len, int dest, int tag, MPI_Comm comm);
void message_recv(int len, int source, int tag, MPI_Comm comm);

/* A message each way at once. */
void message_swap(int len, int peer, int tag, MPI_Comm comm);

/*
 * Call these just before and after posting a receive on MPI_COMM_WORLD, whose
 * sender calls await() first, and the message arrives as @arrival says.
 */
void before_receive(enum arrival arrival, int source, int tag);
void after_receive(enum arrival arrival, int source);

/* Such a receive, which offers more room than the message needs. */
void message_recv_as(enum arrival arrival, int len, int source, int tag);

#endif
