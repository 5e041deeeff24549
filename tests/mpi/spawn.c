// SPDX-License-Identifier: BSD-3-Clause
/*
 * Jobs that come and go: spawn, connect, merge and disconnect. A child is this
 * program again, and its first argument names its role.
 */
#include "tests/mpi/message.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define CONNECTIONS 3

/* The role and arguments of a child. */
#define ARGS(...) ((char *[]){ __VA_ARGS__, NULL })

static char *program(void)
{
	static char path[PATH_MAX];

	CHECK(realpath("/proc/self/exe", path));
	return path;
}

/* @key is an info key, which is left out if @value is NULL. */
static MPI_Comm spawn_with(MPI_Comm parents, int count, char **args,
			   const char *key, const char *value)
{
	MPI_Comm children;
	MPI_Info info;
	int size;

	MPI_Info_create(&info);
	if (value)
		MPI_Info_set(info, key, value);
	MPI_Comm_spawn(program(), args, count, info, 0, parents, &children,
		       MPI_ERRCODES_IGNORE);
	MPI_Info_free(&info);
	MPI_Comm_remote_size(children, &size);
	CHECK_EQ(size, count);
	return children;
}

static MPI_Comm spawn(MPI_Comm parents, int count, char **args)
{
	return spawn_with(parents, count, args, NULL, NULL);
}

static MPI_Comm merge(MPI_Comm inter, bool child)
{
	MPI_Comm merged;

	MPI_Intercomm_merge(inter, child, &merged);
	return merged;
}

static void all_to_all(MPI_Comm comm, int len, int salt)
{
	int me = rank_in(comm), size = size_of(comm);

	note("%d bytes between all", len);
	for (int step = 1; step < size; step++) {
		int to = (me + step) % size, from = (me + size - step) % size;
		struct message out = message_isend(len, to, salt + me, comm);

		message_recv(len, from, salt + from, comm);
		message_wait(&out);
	}
}

/* Each cycle has its own tags, so a message of an earlier one cannot pass. */
static void merge_and_exchange(MPI_Comm inter, bool child, int cycle)
{
	MPI_Comm merged = merge(inter, child);

	MPI_Bcast(&cycle, 1, MPI_INT, 0, merged);
	all_to_all(merged, SMALL, cycle % 10000);
	all_to_all(merged, MIB, cycle % 10000);
	MPI_Comm_free(&merged);
	MPI_Comm_disconnect(&inter);
}

static void child_cycle(MPI_Comm parent, char **args)
{
	(void)args;
	merge_and_exchange(parent, true, 0);
}

/* loop N [HOST] */
static void loop(char **args)
{
	char *end = NULL;
	long cycles = args[0] ? strtol(args[0], &end, 10) : 0;

	if (cycles < 1 || cycles > INT_MAX || *end)
		FAIL("usage: loop N [HOST]");
	for (int cycle = 0; cycle < cycles; cycle++)
		merge_and_exchange(
			spawn_with(WORLD, 1, ARGS("cycle"), "host", args[1]),
			false, cycle);
}

/* added KEY VALUE: spawn with add-host or add-hostfile. */
static void added(char **args)
{
	if (!args[0] || !args[1])
		FAIL("usage: added KEY VALUE");
	merge_and_exchange(
		spawn_with(WORLD, 1, ARGS("cycle"), args[0], args[1]), false,
		0);
}

static void short_loop(void)
{
	loop(ARGS("3"));
}

static void leave_merged(MPI_Comm inter, bool child, const char *how)
{
	MPI_Comm merged = merge(inter, child);

	all_to_all(merged, LARGE, 0);
	if (strcmp(how, "free") == 0)
		MPI_Comm_free(&merged);
	else
		MPI_Comm_disconnect(&merged);
	MPI_Comm_disconnect(&inter);
}

static void child_leaver(MPI_Comm parent, char **args)
{
	leave_merged(parent, true, args[0]);
	if (rank == strtol(args[1], NULL, 10))
		pause_ms(50);
}

static void leave_in_either_order(char *how)
{
	leave_merged(spawn(WORLD, 2, ARGS("leaver", how, "0")), false, how);
	leave_merged(spawn(WORLD, 2, ARGS("leaver", how, "1")), false, how);
}

static void merged_freed(void)
{
	leave_in_either_order("free");
}

/* Under other PMLs, Open MPI 4.1 hangs here in its own PMIx fence. */
static void merged_disconnected(void)
{
	leave_in_either_order("disconnect");
}

static void child_numbered(MPI_Comm parent, char **args)
{
	CHECK_EQ(ranks, 2);
	CHECK_EQ(strtol(args[0], NULL, 10), rank);
	merge_and_exchange(parent, true, 0);
}

static void spawn_multiple(void)
{
	char *programs[] = { program(), program() };
	char **args[] = { ARGS("numbered", "0"), ARGS("numbered", "1") };
	const MPI_Info infos[] = { MPI_INFO_NULL, MPI_INFO_NULL };
	const int counts[] = { 1, 1 };
	MPI_Comm children;

	MPI_Comm_spawn_multiple(2, programs, args, counts, infos, 0, WORLD,
				&children, MPI_ERRCODES_IGNORE);
	merge_and_exchange(children, false, 0);
}

/* The server's port name reaches the client through their parent. */
static void child_endpoint(MPI_Comm parent, char **args)
{
	bool server = strcmp(args[0], "server") == 0;
	char port[MPI_MAX_PORT_NAME] = "";

	if (server) {
		MPI_Open_port(MPI_INFO_NULL, port);
		MPI_Send(port, sizeof(port), MPI_CHAR, 0, 0, parent);
	} else {
		MPI_Recv(port, sizeof(port), MPI_CHAR, 0, 0, parent,
			 MPI_STATUS_IGNORE);
	}
	for (int i = 0; i < CONNECTIONS; i++) {
		MPI_Comm other;

		(server ? MPI_Comm_accept : MPI_Comm_connect)(
			port, MPI_INFO_NULL, 0, WORLD, &other);
		message_swap(SMALL, 0, i, other);
		message_swap(LARGE, 0, i, other);
		MPI_Comm_disconnect(&other);
	}
	if (server)
		MPI_Close_port(port);
	message_send(SMALL, 0, 1, parent);
	MPI_Comm_disconnect(&parent);
}

static void connect_and_accept(void)
{
	char port[MPI_MAX_PORT_NAME];
	MPI_Comm jobs[2];

	if (rank != 0)
		return;
	jobs[0] = spawn(MPI_COMM_SELF, 1, ARGS("endpoint", "server"));
	jobs[1] = spawn(MPI_COMM_SELF, 1, ARGS("endpoint", "client"));
	MPI_Recv(port, sizeof(port), MPI_CHAR, 0, 0, jobs[0],
		 MPI_STATUS_IGNORE);
	MPI_Send(port, sizeof(port), MPI_CHAR, 0, 0, jobs[1]);
	for (int i = 0; i < COUNT(jobs); i++) {
		message_recv(SMALL, 0, 1, jobs[i]);
		MPI_Comm_disconnect(&jobs[i]);
	}
}

/* Its last sends are short, so they may complete before they have left. */
static void child_hasty(MPI_Comm parent, char **args)
{
	(void)args;
	message_send(LARGE, 0, 0, parent);
	for (int tag = 1; tag <= 300; tag++)
		message_send(tag, 0, tag, parent);
	MPI_Comm_disconnect(&parent);
}

static void child_exits_at_once(void)
{
	for (int delay = 0; delay <= 50; delay += 50) {
		MPI_Comm child = spawn(WORLD, 1, ARGS("hasty"));

		if (rank == 0) {
			message_recv(LARGE, 0, 0, child);
			pause_ms(delay);
			for (int tag = 1; tag <= 300; tag++)
				message_recv(tag, 0, tag, child);
		}
		MPI_Comm_disconnect(&child);
	}
}

static void exchange_many_sizes(MPI_Comm inter, bool child)
{
	MPI_Comm merged = merge(inter, child);

	for (int len = 0; len < MIB; len += len / 2 + 1)
		all_to_all(merged, len, 0);
	for (int len = 99; len <= 101; len++)
		all_to_all(merged, len, 0);
	MPI_Comm_free(&merged);
	MPI_Comm_disconnect(&inter);
}

/* Check that the variable args[0] has the value args[1]. */
static void child_configured(MPI_Comm parent, char **args)
{
	const char *value = getenv(args[0]);

	if (!value || strcmp(value, args[1]) != 0)
		FAIL("%s is '%s', not '%s'", args[0], value ? value : "(unset)",
		     args[1]);
	exchange_many_sizes(parent, true);
}

static void different_eager_limits(void)
{
	char **args = ARGS("configured", "WEFT_EAGER_LIMIT", "100");

	exchange_many_sizes(
		spawn_with(WORLD, 1, args, "env", "WEFT_EAGER_LIMIT=100"),
		false);
}

/* environment NAME VALUE [HOST] */
static void environment(char **args)
{
	if (!args[0] || !args[1])
		FAIL("usage: environment NAME VALUE [HOST]");
	exchange_many_sizes(spawn_with(WORLD, 1,
				       ARGS("configured", args[0], args[1]),
				       "host", args[2]),
			    false);
}

static void *run_pool(void *turn)
{
	merge_and_exchange(spawn(MPI_COMM_SELF, 1, ARGS("cycle")), false,
			   *(int *)turn);
	return NULL;
}

/* As in mpi4py's pools, the spawning thread is not the main one. */
static void pools_in_turn(void)
{
	for (int turn = 0; turn < 4; turn++) {
		pthread_t thread;

		if (rank == turn % 2 % ranks) {
			CHECK_EQ(pthread_create(&thread, NULL, run_pool, &turn),
				 0);
			CHECK_EQ(pthread_join(thread, NULL), 0);
		}
		MPI_Barrier(WORLD);
	}
}

static void child_lingering(MPI_Comm parent, char **args)
{
	(void)args;
	message_swap(LARGE, 0, 0, parent);
}

/* The child waits in MPI_Finalize for its parents, so this case comes last. */
static void finalize_while_connected(void)
{
	MPI_Comm child = spawn(WORLD, 1, ARGS("lingering"));

	if (rank == 0)
		message_swap(LARGE, 0, 0, child);
}

static void play_role(MPI_Comm parent, char **args)
{
	static const struct {
		const char *name;
		void (*play)(MPI_Comm parent, char **args);
	} roles[] = {
		{ "cycle", child_cycle },
		{ "leaver", child_leaver },
		{ "numbered", child_numbered },
		{ "endpoint", child_endpoint },
		{ "hasty", child_hasty },
		{ "configured", child_configured },
		{ "lingering", child_lingering },
	};

	for (int i = 0; i < COUNT(roles); i++) {
		if (strcmp(args[0], roles[i].name) == 0) {
			roles[i].play(parent, args + 1);
			return;
		}
	}
	FAIL("no role '%s'", args[0]);
}

static const struct test_case cases[] = {
	CASE(short_loop),
	CASE(merged_freed),
	CASE(merged_disconnected),
	CASE(spawn_multiple),
	CASE(connect_and_accept),
	CASE(child_exits_at_once),
	CASE(different_eager_limits),
	CASE(pools_in_turn),
	CASE(finalize_while_connected),
	CASE_WITH_ARGS(loop),
	CASE_WITH_ARGS(added),
	CASE_WITH_ARGS(environment),
	{ 0 },
};

const struct suite suite = {
	.min_ranks = 1,
	.threaded = true,
	.child = play_role,
	.cases = cases,
};
