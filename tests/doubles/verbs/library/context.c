// SPDX-License-Identifier: BSD-3-Clause
/* Opening devices, talking to the fabric, and keeping count of objects. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "library.h"

/* Sparse, and so large that no offset is ever used twice. */
#define QUEUE_MEMORY (INT64_C(1) << 44)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct weft_list contexts = { &contexts, &contexts };
static uint64_t pinned;

void breach(const char *format, ...)
{
	struct hca_request request = { .command = HCA_BREACH };
	int socket = hca_connect(), answer;
	va_list args;

	va_start(args, format);
	vsnprintf(request.text, sizeof(request.text), format, args);
	va_end(args);
	/* The fabric says it, so that it counts whoever reaps this process. */
	if (!hca_tell(socket, &request, sizeof(request), -1) ||
	    hca_hear(socket, &answer, sizeof(answer), NULL) <= 0)
		fprintf(stderr, "hca: breach in process %d: %s\n",
			(int)getpid(), request.text);
	abort();
}

void forbid(const char *flaw)
{
	REQUIRE(!flaw, "%s", flaw);
}

void lock(void)
{
	pthread_mutex_lock(&mutex);
}

void unlock(void)
{
	pthread_mutex_unlock(&mutex);
}

void *allocate(size_t bytes)
{
	void *memory = calloc(1, bytes);

	REQUIRE(memory, "out of memory");
	return memory;
}

/* A child keeps cmd_fd, and with it the device, as it would a real one. */
static void in_child(void)
{
	weft_list_for_each_safe(node, &contexts) {
		struct context *context =
			weft_container(node, struct context, node);

		close(context->memory);
		close(context->pins);
		weft_list_remove(node);
	}
	pinned = 0;
	unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(lock, unlock, in_child);
}

int command(struct context *context, const struct hca_request *request, int fd)
{
	const int socket = context->ibv.cmd_fd;
	int answer = 0;
	bool heard;

	REQUIRE(context->pid == getpid(),
		"a forked child uses its parent's device");
	lock();
	heard = hca_tell(socket, request, sizeof(*request), fd) &&
		hca_hear(socket, &answer, sizeof(answer), NULL) > 0;
	unlock();
	REQUIRE(heard, "cmd_fd is closed, or the process outlives hca-run");

	return answer;
}

void ring_doorbell(struct qp *qp)
{
	const uint32_t request[] = { HCA_DOORBELL, qp->object.id };

	if (!atomic_exchange(&qp->sends.ring->signal, 1))
		hca_tell(qp->ibv.context->cmd_fd, request, sizeof(request), -1);
}

bool charge(struct context *context, struct object *object, size_t bytes)
{
	uint64_t limit = context->is->pin;
	struct rlimit memlock;

	if (geteuid() && !getrlimit(RLIMIT_MEMLOCK, &memlock))
		limit = weft_min(limit, memlock.rlim_cur);
	bytes = weft_round_up(bytes, getpagesize());
	lock();
	if (pinned + bytes <= limit)
		object->pinned = bytes;
	pinned += object->pinned;
	unlock();
	return object->pinned == bytes;
}

void refund(struct object *object)
{
	lock();
	pinned -= object->pinned;
	unlock();
}

struct hca_usage hca_usage(void)
{
	struct hca_usage usage = { 0 };

	lock();
	usage.pinned_bytes = (int64_t)pinned;
	weft_list_for_each(node, &contexts)
		usage.queue_pairs +=
			weft_container(node, struct context, node)->qp_count;
	unlock();
	return usage;
}

void adopt(struct context *context, struct object *object, const char *kind,
	   void *ibv)
{
	object->context = context;
	object->kind = kind;
	object->ibv = ibv;
	lock();
	object->id = ++context->last_id;
	weft_list_append(&context->objects, &object->node);
	unlock();
}

static void withdraw(struct object *object)
{
	lock();
	weft_list_remove(&object->node);
	unlock();
	REQUIRE(!object->users, "%s is destroyed while in use", object->kind);
	REQUIRE(!object->events,
		"%s is destroyed with %d events unacknowledged, which blocks "
		"for ever",
		object->kind, object->events);
	refund(object);
}

void disown(struct object *object)
{
	withdraw(object);
	free(object->ibv);
}

void destroy(struct object *object, struct queue *queue)
{
	withdraw(object);
	command(object->context,
		&(struct hca_request){ .command = HCA_DESTROY,
				       .id = object->id },
		-1);
	if (queue)
		close_queue(object, queue);
	free(object->ibv);
}

void *find_object(struct context *context, uint32_t id, int events)
{
	void *found = NULL;

	lock();
	weft_list_for_each(node, &context->objects) {
		struct object *object =
			weft_container(node, struct object, node);

		if (object->id != id)
			continue;
		object->events += events;
		found = object->ibv;
		break;
	}
	unlock();
	return found;
}

/* Its providers look behind a device for the real library's private parts. */
static bool in_libfabric(const void *code)
{
	Dl_info info;

	return dladdr(code, &info) && strstr(info.dli_fname, "/libfabric.so");
}

struct ibv_device **(ibv_get_device_list)(int *count)
{
	const char *value = in_libfabric(__builtin_return_address(0))
				    ? ""
				    : getenv("HCA_DEVICES");
	const size_t len = strlen(value ? value : (value = "hca0")) + 1;
	struct ibv_device **list = allocate(len * sizeof(*list));
	char *copy = memcpy(allocate(len), value, len), *rest = copy;
	int found = 0;

	for (char *text; (text = strsep(&rest, ";"));) {
		struct device *device;

		if (!text[strspn(text, " \t\n")])
			continue;
		device = allocate(sizeof(*device));
		device->users = 1;
		describe(device, text);
		snprintf(device->ibv.dev_name, sizeof(device->ibv.dev_name),
			 "uverbs%d", found);
		list[found++] = &device->ibv;
	}
	free(copy);
	if (count)
		*count = found;
	return list;
}

static void put_device(struct ibv_device *device)
{
	if (!--((struct device *)device)->users)
		free(device);
}

void ibv_free_device_list(struct ibv_device **list)
{
	for (size_t i = 0; list[i]; i++)
		put_device(list[i]);
	free(list);
}

static void free_context(struct context *context)
{
	const int fds[] = { context->ibv.cmd_fd, context->ibv.async_fd,
			    context->memory, context->pins };

	for (size_t i = 0; i < WEFT_COUNT(fds); i++)
		if (fds[i] >= 0)
			close(fds[i]);
	put_device(context->ibv.device);
	free(context);
}

static int attach(struct context *context)
{
	struct hca_request request = { .command = HCA_OPEN,
				       .open.device = *context->is };

	context->ibv.cmd_fd = hca_connect();
	if (context->ibv.cmd_fd < 0) {
		REQUIRE(errno != ECONNREFUSED && errno != ENOENT,
			"there is no fabric; start the program with hca-run");
		return errno;
	}
	context->memory = memfd_create("hca-queues", MFD_CLOEXEC);
	if (context->memory < 0 || ftruncate(context->memory, QUEUE_MEMORY))
		return errno;
	if (!open_pins(context, &request.open.params))
		return errno;
	request.open.pins = context->pins;
	command(context, &request, context->memory);
	context->ibv.async_fd = open_events(context, 0);
	return context->ibv.async_fd < 0 ? errno : 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *ibv)
{
	struct device *device = (struct device *)ibv;
	struct context *context = allocate(sizeof(*context));
	int err;

	device->users++;
	context->ibv.device = ibv;
	context->ibv.ops = data_ops;
	context->ibv.num_comp_vectors = (int)device->is.vectors;
	context->ibv.async_fd = context->memory = context->pins = -1;
	context->is = &device->is;
	context->pid = getpid();
	weft_list_init(&context->objects);
	err = attach(context);
	if (err) {
		free_context(context);
		return refuse(err);
	}
	lock();
	weft_list_append(&contexts, &context->node);
	unlock();
	return &context->ibv;
}

int ibv_close_device(struct ibv_context *ibv)
{
	struct context *context = CONTEXT(ibv);

	REQUIRE(context->pid == getpid(),
		"a forked child closes its parent's device");
	REQUIRE(weft_list_empty(&context->objects),
		"%s is closed, and %s is leaked", context->is->name,
		weft_container(context->objects.prev, struct object, node)
			->kind);
	lock();
	weft_list_remove(&context->node);
	unlock();
	free_context(context);
	return 0;
}
