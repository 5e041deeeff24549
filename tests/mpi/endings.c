// SPDX-License-Identifier: BSD-3-Clause
/*
 * Jobs that end without disconnecting. Each case is a run of its own, which
 * must print nothing. Its argument says who exits first: "parents", "children"
 * or "any". A child is this program again, with its role and that argument.
 */
#include <dlfcn.h>
#include <limits.h>
#include <weft.h>

#include "tests/mpi/message.h"
#include "tests/mpi/probes.h"

enum {
	PID_TAG = 1,
	UNUSED_TAG,
	PORT_TAG,
};

static MPI_Comm spawn(MPI_Comm parents, int count, char *role, char *first)
{
	char program[PATH_MAX], *args[] = { role, first, NULL };
	MPI_Comm children;

	CHECK(first && realpath("/proc/self/exe", program));
	MPI_Comm_spawn(program, args, count, MPI_INFO_NULL, 0, parents,
		       &children, MPI_ERRCODES_IGNORE);
	return children;
}

/* Return: the process id of rank 0 on the other side. */
static pid_t greet(MPI_Comm inter)
{
	int pid = getpid();

	MPI_Sendrecv_replace(&pid, 1, MPI_INT, 0, PID_TAG, 0, PID_TAG, inter,
			     MPI_STATUS_IGNORE);
	return pid;
}

static void outlive(const pid_t *pids, int count, const char *first,
		    const char *they)
{
	for (int i = 0; !strcmp(first, they) && i < count; i++)
		task_await_end(pids[i]);
}

static void two_children(char *role, char *first)
{
	pid_t pids[2];

	for (int i = 0; i < COUNT(pids); i++)
		pids[i] = greet(spawn(MPI_COMM_SELF, 1, role, first));
	outlive(pids, COUNT(pids), first, "children");
}

static void siblings(char **args)
{
	two_children("leaf", args[0]);
}

/* The middle one has three communicators, and its parent only one. */
static void grandchildren(char **args)
{
	const pid_t pid = greet(spawn(MPI_COMM_SELF, 1, "middle", args[0]));

	outlive(&pid, 1, args[0], "children");
}

static void merge_and_duplicate(MPI_Comm inter, bool child)
{
	MPI_Comm merged, copy;

	MPI_Intercomm_merge(inter, child, &merged);
	MPI_Comm_dup(inter, &copy);
	MPI_Barrier(merged);
	MPI_Barrier(copy);
	/* So the two sides are left with different communicators. */
	if (child)
		MPI_Comm_free(&copy);
}

static void merged(char **args)
{
	MPI_Comm inter = spawn(WORLD, 2, "merging", args[0]);
	pid_t pid = rank ? 0 : greet(inter);

	merge_and_duplicate(inter, false);
	outlive(&pid, !rank, args[0], "children");
}

static void connected(char **args)
{
	MPI_Comm server = spawn(MPI_COMM_SELF, 1, "server", args[0]);
	MPI_Comm client = spawn(MPI_COMM_SELF, 1, "client", args[0]);
	const pid_t pids[] = { greet(server), greet(client) };
	char port[MPI_MAX_PORT_NAME];

	MPI_Recv(port, sizeof(port), MPI_CHAR, 0, PORT_TAG, server,
		 MPI_STATUS_IGNORE);
	MPI_Send(port, sizeof(port), MPI_CHAR, 0, PORT_TAG, client);
	outlive(pids, COUNT(pids), args[0], "children");
}

static void meet(MPI_Comm parent, bool serving)
{
	char port[MPI_MAX_PORT_NAME] = "";
	MPI_Comm other;

	if (serving) {
		MPI_Open_port(MPI_INFO_NULL, port);
		MPI_Send(port, sizeof(port), MPI_CHAR, 0, PORT_TAG, parent);
	} else {
		MPI_Recv(port, sizeof(port), MPI_CHAR, 0, PORT_TAG, parent,
			 MPI_STATUS_IGNORE);
	}
	(serving ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0,
						       WORLD, &other);
	message_swap(LARGE, 0, 0, other);
}

/* Receives and probes may name a rank that has ended, until one blocks. */
static void listeners(void)
{
	MPI_Comm child = spawn(MPI_COMM_SELF, 1, "leaf", "any");
	MPI_Request requests[4];
	MPI_Status status;
	int flag, index;

	counters_start();
	MPI_Irecv(NULL, 0, MPI_BYTE, 0, UNUSED_TAG, child, &requests[0]);
	MPI_Irecv(NULL, 0, MPI_BYTE, 0, UNUSED_TAG, child, &requests[1]);
	task_await_end(greet(child));
	while (!counter("disconnects"))
		CHECK(!is_complete(requests[0]));
	MPI_Irecv(NULL, 0, MPI_BYTE, 0, MPI_ANY_TAG, child, &requests[2]);
	MPI_Iprobe(0, UNUSED_TAG, child, &flag, MPI_STATUS_IGNORE);
	CHECK(!flag);
	MPI_Irecv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF, &requests[3]);
	MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF);
	MPI_Waitany(COUNT(requests), requests, &index, MPI_STATUS_IGNORE);
	CHECK_EQ(index, 3);
	for (int i = 0; i < 3; i++) {
		CHECK(!is_complete(requests[i]));
		MPI_Cancel(&requests[i]);
		MPI_Wait(&requests[i], &status);
		CHECK(was_cancelled(&status));
	}
}

static long sends;

/* In front of the library's, to count how often Open MPI tries. */
int weft_send_ex(struct weft_worker *worker, const struct weft_send_args *args)
{
	static __typeof__(weft_send_ex) *real;

	if (!real)
		real = dlsym(RTLD_NEXT, "weft_send_ex");
	sends++;
	return real(worker, args);
}

/* Each call needs a rank that has ended. They print one line between them. */
static void needs_the_departed(void)
{
	MPI_Comm child = spawn(MPI_COMM_SELF, 1, "leaf", "any"), copy;
	MPI_Request request;
	MPI_Status status;
	int index;

	MPI_Comm_set_errhandler(child, MPI_ERRORS_RETURN);
	task_await_end(greet(child));
	for (int i = 0; i < 100; i++) {
		CHECK(MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, child, &status));
		MPI_Irecv(NULL, 0, MPI_BYTE, 0, 0, child, &request);
		CHECK(MPI_Wait(&request, &status));
		MPI_Irecv(NULL, 0, MPI_BYTE, 0, 0, child, &request);
		CHECK(MPI_Waitany(1, &request, &index, &status));
		MPI_Irecv(NULL, 0, MPI_BYTE, 0, 0, child, &request);
		CHECK(MPI_Waitall(1, &request, &status));
	}
	CHECK(MPI_Comm_dup(child, &copy));
	CHECK(sends < 1000);
}

static void child(MPI_Comm parent, char **args)
{
	const pid_t pid = rank ? 0 : greet(parent);

	if (!strcmp(args[0], "middle"))
		two_children("leaf", args[1]);
	else if (!strcmp(args[0], "merging"))
		merge_and_duplicate(parent, true);
	else if (strcmp(args[0], "leaf") != 0)
		meet(parent, !strcmp(args[0], "server"));
	outlive(&pid, !rank, args[1], "parents");
}

static const struct test_case cases[] = {
	CASE_WITH_ARGS(siblings),
	CASE_WITH_ARGS(grandchildren),
	CASE_WITH_ARGS(merged),
	CASE_WITH_ARGS(connected),
	CASE_BY_NAME(listeners),
	CASE_BY_NAME(needs_the_departed),
	{ 0 },
};

const struct suite suite = { .min_ranks = 1, .child = child, .cases = cases };
