// SPDX-License-Identifier: BSD-3-Clause
/* What peers cost a worker: heap, system calls, latency and shared memory. */
#include "bench/peers/meter.h"
#include "bench/peers/node.h"
#include "bench/peers/procs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define EXIT_USAGE 2
#define MAX_COUNT 1000000
#define BATCHES 9
#define BATCH_SECONDS 0.02

static const char usage[] =
	"Usage: " PROGRAM " [MEASURE [COUNT...]]\n"
	"  added      peers that are never used (0 100 1000 10000)\n"
	"  connected  peers that got one message and then idle (0 64 1000)\n"
	"  node       shared memory after an all-to-all of processes (128)\n"
	"Without a measure it runs all. WEFT_PATHS chooses the path.\n";

/* The worker that is measured, and the peer that it plays ping-pong with. */
struct subject {
	struct weft_worker *worker;
	weft_peer_t echo;
	uint64_t word;
};

struct measure {
	const char *name;
	const char *columns[4];
	char *defaults[5];
	int least;
	void (*row)(int count);
};

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static weft_peer_t add_peer(const struct subject *subject,
			    const struct address *address)
{
	weft_peer_t peer;

	must(weft_peer_add(subject->worker, address->bytes, address->len,
			   &peer));
	return peer;
}

static void ping_pong(struct subject *subject)
{
	const struct weft_send_args ping = {
		.size = sizeof(ping),
		.peer = subject->echo,
		.flags = WEFT_BLOCKING,
		.buf = &subject->word,
		.len = sizeof(subject->word),
	};
	uint64_t reply = subject->word++;
	int pending = must(weft_send_ex(subject->worker, &ping));

	pending += must(weft_recv(subject->worker, subject->echo, 0, &reply,
				  sizeof(reply), NULL));
	procs_await(subject->worker, pending);
	if (reply != subject->word)
		die("wrong data came back");
}

static int compare_doubles(const void *left, const void *right)
{
	const double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

/* Half a round trip in microseconds: the median of some batches. */
static double latency(struct subject *subject)
{
	double times[BATCHES];

	for (int batch = 0; batch < BATCHES; batch++) {
		const double start = now();
		long trips = 0;

		do {
			/* Enough to make reading the clock negligible. */
			for (int i = 0; i < 32; i++, trips++)
				ping_pong(subject);
			times[batch] = now() - start;
		} while (times[batch] < BATCH_SECONDS);
		times[batch] *= 1e6 / 2 / (double)trips;
	}
	qsort(times, BATCHES, sizeof(*times), compare_doubles);
	return times[BATCHES / 2];
}

/* Connects to the echo peer now, so that one-time costs are not counted. */
static struct subject open_subject(void)
{
	const struct address *echo = procs_echo_peer();
	struct address own;
	struct subject subject = { .worker = procs_open_worker(0, &own) };

	procs_bind(0);
	subject.echo = add_peer(&subject, echo);
	ping_pong(&subject);
	return subject;
}

static double per_peer(long total, int count)
{
	return count ? (double)total / count : 0;
}

static void measure_added(int count)
{
	const struct address *absent = procs_closed_peers(count);
	struct subject subject;
	long heap, calls;

	meter_trace();
	subject = open_subject();
	heap = meter_heap();
	meter_calls_begin();
	for (int i = 0; i < count; i++)
		add_peer(&subject, &absent[i]);
	calls = meter_calls_end();
	heap = meter_heap() - heap;
	printf("%-12d%16.0f%16ld%16.3f\n", count, per_peer(heap, count), calls,
	       latency(&subject));
	weft_worker_close(subject.worker);
}

static void measure_connected(int count)
{
	const struct address *idle = procs_idle_peers(count);
	struct subject subject = open_subject();
	struct weft_peer_info info = { .size = sizeof(info) };
	struct weft_send_args greeting = {
		.size = sizeof(greeting),
		.peer = subject.echo,
		.flags = WEFT_SEND_SYNC | WEFT_BLOCKING,
	};
	long heap = meter_heap();

	for (int i = 0; i < count; i++) {
		greeting.peer = add_peer(&subject, &idle[i]);
		procs_await(subject.worker,
			    must(weft_send_ex(subject.worker, &greeting)));
	}
	heap = meter_heap() - heap;
	must(weft_peer_info(subject.worker, greeting.peer, &info));
	printf("%-12d%16.0f%16s%16.3f\n", count, per_peer(heap, count),
	       info.path, latency(&subject));
	weft_worker_close(subject.worker);
}

static const struct measure measures[] = {
	{ "added",
	  { "# Added", "Heap each (B)", "Calls in all", "Latency (us)" },
	  { "0", "100", "1000", "10000" },
	  0,
	  measure_added },
	{ "connected",
	  { "# Connected", "Heap each (B)", "Path", "Latency (us)" },
	  { "0", "64", "1000" },
	  0,
	  measure_connected },
	{ "node",
	  { "# Processes", "Mapped (MiB)", "Resident (MiB)" },
	  { "128" },
	  2,
	  node_measure },
	{ 0 },
};

static int count_of(const struct measure *measure, const char *text)
{
	char *end;
	const long count = strtol(text, &end, 10);

	if (end != text && !*end && count >= measure->least &&
	    count <= MAX_COUNT)
		return (int)count;
	fprintf(stderr, PROGRAM ": bad count '%s'; give one from %d to %d\n",
		text, measure->least, MAX_COUNT);
	exit(EXIT_USAGE);
}

/* Each row has a process of its own, so none sees the heap of another. */
static void run(const struct measure *measure, char *const *counts)
{
	if (!*counts)
		counts = measure->defaults;
	for (int i = 0; counts[i]; i++)
		count_of(measure, counts[i]);
	printf("%-12s", measure->columns[0]);
	for (int i = 1; i < 4 && measure->columns[i]; i++)
		printf("%16s", measure->columns[i]);
	putchar('\n');
	for (; *counts; counts++) {
		if (!procs_fork()) {
			measure->row(count_of(measure, *counts));
			_exit(EXIT_SUCCESS);
		}
		procs_reap();
	}
}

int main(int argc, char **argv)
{
	struct rlimit files;

	if (argc > 1 && strcmp(argv[1], "--help") == 0)
		return fputs(usage, stdout) < 0;
	if (argc > 1 && strcmp(argv[1], "--version") == 0)
		return printf(PROGRAM " %s\n", weft_version()) < 0;
	setvbuf(stdout, NULL, _IOLBF, 0);
	/* A connection may take several descriptors. */
	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	for (const struct measure *measure = measures; measure->name;
	     measure++) {
		if (argc < 2) {
			run(measure, &argv[argc]);
		} else if (strcmp(argv[1], measure->name) == 0) {
			run(measure, &argv[2]);
			return EXIT_SUCCESS;
		}
	}
	if (argc < 2)
		return EXIT_SUCCESS;
	fputs(usage, stderr);
	return EXIT_USAGE;
}
