// SPDX-License-Identifier: BSD-3-Clause
/* The peers run in other processes, so their memory is not counted here. */
#include "bench/peers/procs.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIMEOUT_MS 120000
/* Empty polls before a sleep: far more than a reply takes. */
#define SPINS 20000
/* Idle workers in each process, which bounds the descriptors that it needs. */
#define IDLE_PER_PROCESS 32

void die(const char *format, ...)
{
	char text[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	fprintf(stderr, PROGRAM ": %s\n", text);
	_exit(EXIT_FAILURE);
}

int must(int result)
{
	if (result < 0)
		die("%s", weft_last_error());
	return result;
}

void *procs_shared_alloc(size_t count, size_t size)
{
	void *memory = mmap(NULL, count * size + 1, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (memory == MAP_FAILED)
		die("cannot map %zu bytes: %s; ask for fewer peers",
		    count * size, strerror(errno));
	return memory;
}

pid_t procs_fork(void)
{
	const pid_t parent = getpid();
	const pid_t child = fork();

	if (child < 0)
		die("cannot fork: %s; ask for fewer peers", strerror(errno));
	if (!child && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent))
		_exit(EXIT_FAILURE);
	return child;
}

void procs_reap(void)
{
	int status;

	if (wait(&status) < 0)
		die("cannot wait for a child: %s", strerror(errno));
	if (WIFSIGNALED(status))
		die("a child ended with: %s", strsignal(WTERMSIG(status)));
	/* The child has printed the reason. */
	if (status)
		_exit(EXIT_FAILURE);
}

struct weft_worker *procs_open_worker(int number, struct address *address)
{
	char name[32];
	const struct weft_worker_options options = {
		.size = sizeof(options),
		.flags = WEFT_WORKER_ONE_NODE,
		.name = name,
	};
	struct weft_worker *worker;
	const void *bytes;

	snprintf(name, sizeof(name), "rank %d of job 1", number);
	must(weft_worker_open(&options, &worker));
	must(weft_worker_address(worker, &bytes, &address->len));
	if (address->len > sizeof(address->bytes))
		die("an address of %zu bytes is too long", address->len);
	memcpy(address->bytes, bytes, address->len);
	return worker;
}

static struct weft_completion next_completion(struct weft_worker *worker,
					      int timeout_ms)
{
	struct weft_completion done;
	int found = 0;

	for (int spin = 0; !found && spin < SPINS; spin++)
		found = must(weft_poll(worker, &done, 1));
	if (!found && !must(weft_wait(worker, &done, 1, timeout_ms)))
		die("no peer has answered in %d s", timeout_ms / 1000);
	if (done.status)
		die("an operation failed: %s", strerror(-done.status));
	return done;
}

void procs_await(struct weft_worker *worker, int count)
{
	while (count--)
		next_completion(worker, TIMEOUT_MS);
}

const struct address *procs_closed_peers(int count)
{
	struct address *addresses =
		procs_shared_alloc(count, sizeof(*addresses));

	if (!procs_fork()) {
		for (int i = 0; i < count; i++)
			weft_worker_close(procs_open_worker(i, &addresses[i]));
		_exit(EXIT_SUCCESS);
	}
	procs_reap();
	return addresses;
}

/*
 * Return true in a child. The parent returns once that has stopped itself, to
 * say that its workers are open.
 */
static bool start_child(void)
{
	const pid_t child = procs_fork();
	siginfo_t info = { 0 };

	if (!child)
		return true;
	waitid(P_PID, child, &info, WSTOPPED | WEXITED | WNOWAIT);
	if (info.si_code != CLD_STOPPED)
		procs_reap();
	kill(child, SIGCONT);
	return false;
}

/* Makes no further call: the workers' service threads accept and receive. */
__attribute__((noreturn)) static void be_idle(struct address *addresses,
					      int first, int count)
{
	for (int i = first; i < count && i < first + IDLE_PER_PROCESS; i++)
		must(weft_recv(procs_open_worker(i, &addresses[i]),
			       WEFT_ANY_PEER, 0, NULL, 0, NULL));
	raise(SIGSTOP);
	for (;;)
		pause();
}

const struct address *procs_idle_peers(int count)
{
	struct address *addresses =
		procs_shared_alloc(count, sizeof(*addresses));

	for (int first = 0; first < count; first += IDLE_PER_PROCESS)
		if (start_child())
			be_idle(addresses, first, count);
	return addresses;
}

__attribute__((noreturn)) static void be_echo(struct address *address)
{
	struct weft_worker *worker = procs_open_worker(0, address);
	uint64_t word;
	struct weft_send_args reply = {
		.size = sizeof(reply),
		.flags = WEFT_BLOCKING,
		.buf = &word,
		.len = sizeof(word),
	};

	raise(SIGSTOP);
	procs_bind(1);
	for (;;) {
		must(weft_recv(worker, WEFT_ANY_PEER, 0, &word, sizeof(word),
			       NULL));
		reply.peer = next_completion(worker, WEFT_FOREVER).peer;
		procs_await(worker, must(weft_send_ex(worker, &reply)));
	}
}

const struct address *procs_echo_peer(void)
{
	struct address *address = procs_shared_alloc(1, sizeof(*address));

	if (start_child())
		be_echo(address);
	return address;
}

void procs_bind(int index)
{
	cpu_set_t set;

	if (sched_getaffinity(0, sizeof(set), &set))
		return;
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (!CPU_ISSET(cpu, &set) || index--)
			continue;
		CPU_ZERO(&set);
		CPU_SET(cpu, &set);
		sched_setaffinity(0, sizeof(set), &set);
		return;
	}
}
