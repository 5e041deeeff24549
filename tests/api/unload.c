// SPDX-License-Identifier: BSD-3-Clause
/* Loading and unloading libweft, to which this program is not linked. */
#include <dlfcn.h>
#include <weft.h>

#include "census.h"
#include "process.h"

#define CALL(function, ...) \
	((__typeof__(function) *)symbol(#function))(__VA_ARGS__)

static void *library;

static void *symbol(const char *name)
{
	void *found = dlsym(library, name);

	if (!found)
		FAIL("%s", dlerror());
	return found;
}

/* Long enough to be registered, which starts the unmap monitor on verbs. */
static void send_between(struct weft_worker *workers[2])
{
	static char out[100 * KIB] = "woven", in[sizeof(out)];
	struct weft_completion result;
	const void *address;
	weft_peer_t peer;
	size_t len;

	in[0] = '\0';
	CHECK_EQ(CALL(weft_worker_address, workers[1], &address, &len), 0);
	CHECK_EQ(CALL(weft_peer_add, workers[0], address, len, &peer), 0);
	CHECK_EQ(CALL(weft_send, workers[0], peer, 1, out, sizeof(out), NULL),
		 WEFT_PENDING);
	CHECK_EQ(CALL(weft_recv, workers[1], WEFT_ANY_PEER, 1, in, sizeof(in),
		      NULL),
		 WEFT_PENDING);
	for (int i = 0; i < 2; i++) {
		CHECK_EQ(CALL(weft_wait, workers[i], &result, 1, PATIENCE_MS),
			 1);
		CHECK_EQ(result.status, 0);
	}
	CHECK(!memcmp(in, out, sizeof(in)));
}

static void load_use_and_unload(void)
{
	struct weft_worker *workers[2];

	library = dlopen(LIBRARY_PATH, RTLD_NOW);
	if (!library)
		FAIL("%s", dlerror());
	for (int i = 0; i < 2; i++)
		CHECK_EQ(CALL(weft_worker_open, NULL, &workers[i]), 0);
	send_between(workers);
	for (int i = 0; i < 2; i++)
		CALL(weft_worker_close, workers[i]);
	CHECK(!dlclose(library));
	CHECK(!dlopen(LIBRARY_PATH, RTLD_NOW | RTLD_NOLOAD));
}

static void dlclose_leaves_nothing_behind(void)
{
	const size_t rounds = 5;
	struct census baseline;
	struct process child;

	for (int i = 0; i < 2; i++)
		load_use_and_unload();
	baseline = take_census();
	for (size_t i = 0; i < rounds; i++)
		load_use_and_unload();
	excuse_provider(&baseline, 3 * rounds);
	await_baseline(&baseline);
	/* A fork handler that was left would now jump into nothing. */
	if (!split(&child))
		await_exit(&child);
}

static const struct test tests[] = {
	TEST(dlclose_leaves_nothing_behind, ALL),
	{ 0 },
};

int main(int argc, char **argv)
{
	return run_tables(argc > 1 ? argv[1] : NULL, NULL,
			  (const struct test *[]){ tests, NULL });
}
