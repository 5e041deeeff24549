// SPDX-License-Identifier: BSD-3-Clause
/*
 * Checking keys and moving bytes. Pinned pages have no address here: io_uring
 * writes them into a pipe, or fills them from it.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "fabric.h"

enum {
	CHUNK = 128 << 10,
	CACHE_LINE = 64,
};

/* An io_uring of one entry. */
struct pins {
	int fd;
	struct io_uring_params params;
	char *rings;
	size_t bytes;
	struct io_uring_sqe *sqe;
};

static int wire[2];

void open_wire(void)
{
	must(!pipe2(wire, O_CLOEXEC) &&
		     fcntl(wire[0], F_SETPIPE_SZ, 2 * CHUNK) > 0,
	     "make a pipe");
}

/* A socket will not carry an io_uring. */
struct pins *open_pins(pid_t pid, int theirs,
		       const struct io_uring_params *params)
{
	const int process = pidfd_open(pid, 0);
	const int fd = process < 0 ? -1 : pidfd_getfd(process, theirs, 0);
	struct pins *pins;

	/* The process may have been killed since it asked. */
	must(fd >= 0 || errno == ESRCH || errno == EBADF, "share an io_uring");
	close(process);
	if (fd < 0)
		return NULL;
	pins = allocate(sizeof(*pins));
	pins->fd = fd;
	pins->params = *params;
	pins->bytes = pins->params.sq_off.array + sizeof(uint32_t);
	pins->rings = mmap(NULL, pins->bytes, PROT_READ | PROT_WRITE,
			   MAP_SHARED, fd, IORING_OFF_SQ_RING);
	pins->sqe = mmap(NULL, sizeof(*pins->sqe), PROT_READ | PROT_WRITE,
			 MAP_SHARED, fd, IORING_OFF_SQES);
	must(pins->rings != MAP_FAILED && pins->sqe != MAP_FAILED,
	     "map an io_uring");
	return pins;
}

void close_pins(struct pins *pins)
{
	munmap(pins->rings, pins->bytes);
	munmap(pins->sqe, sizeof(*pins->sqe));
	close(pins->fd);
	free(pins);
}

static int submit(struct pins *pins)
{
	const struct io_cqring_offsets *cq = &pins->params.cq_off;
	const struct io_uring_cqe *cqes = (void *)(pins->rings + cq->cqes);
	atomic_uint *sq_tail = (void *)(pins->rings + pins->params.sq_off.tail);
	atomic_uint *head = (void *)(pins->rings + cq->head);
	atomic_uint *tail = (void *)(pins->rings + cq->tail);

	++*sq_tail;
	while (*head == *tail)
		must(syscall(SYS_io_uring_enter, pins->fd, 1, 1,
			     IORING_ENTER_GETEVENTS, NULL, 0) >= 0 ||
			     errno == EINTR,
		     "enter io_uring");
	return cqes[(*head)++ % pins->params.cq_entries].res;
}

/* Return: how much of @segment one operation can take. */
static uint64_t span(const struct segment *segment)
{
	const uint64_t len = weft_min(segment->len, CHUNK);

	if (!segment->region)
		return len;
	return weft_min(len, HCA_SLOT_BYTES -
				     (segment->at - segment->region->is.start) %
					     HCA_SLOT_BYTES);
}

static bool move_unpinned(const struct segment *segment, void *bounce,
			  uint64_t len, bool outward)
{
	const struct iovec here = { bounce, len };
	const struct iovec there = { (void *)(uintptr_t)segment->at, len };
	const ssize_t done = (outward ? process_vm_readv : process_vm_writev)(
		segment->adapter->pid, &here, 1, &there, 1, 0);

	if (done < 0 && errno == ESRCH)
		segment->adapter->halted = true;
	else if (done != (ssize_t)len)
		breach(segment->adapter, "registered memory is gone: %m");
	return done == (ssize_t)len;
}

/* Return: false if the process is dead. The bytes cross the wire even so. */
static bool move(struct segment *segment, uint64_t len, bool outward)
{
	static char bounce[CHUNK];
	const struct region *region = segment->region;
	void *bytes = region ? bounce : (void *)(uintptr_t)segment->at;
	bool moved = true;
	ssize_t done;

	if (region && segment->adapter->pins) {
		*segment->adapter->pins->sqe = (struct io_uring_sqe){
			.opcode = outward ? IORING_OP_WRITE_FIXED
					  : IORING_OP_READ_FIXED,
			.fd = wire[outward],
			.addr = segment->at,
			.len = (uint32_t)len,
			.buf_index = hca_slot_of(region->is.lkey) +
				     (segment->at - region->is.start) /
					     HCA_SLOT_BYTES,
		};
		done = submit(segment->adapter->pins);
		errno = done < 0 ? (int)-done : 0;
	} else if (outward) {
		moved = !region || move_unpinned(segment, bytes, len, true);
		done = write(wire[1], bytes, len);
	} else {
		done = read(wire[0], bytes, len);
		moved = !region || move_unpinned(segment, bytes, len, false);
	}
	must(done == (ssize_t)len, "move registered bytes");
	segment->at += len;
	segment->len -= len;
	return moved;
}

static bool copy_in_order(struct buffer to, struct buffer from, uint64_t len)
{
	struct segment *source = from.segments, *sink = to.segments;
	bool moved = true;

	while (len && moved) {
		const uint64_t part =
			weft_min(len, weft_min(span(source), span(sink)));

		moved = move(source, part, true);
		moved &= move(sink, part, false);
		source += !source->len;
		sink += !sink->len;
		len -= part;
	}
	return moved;
}

static struct buffer skip(struct buffer buffer, uint64_t len)
{
	struct buffer rest = { 0 };

	for (int i = 0; i < buffer.count; i++) {
		struct segment segment = buffer.segments[i];
		const uint64_t part = weft_min(len, segment.len);

		len -= part;
		segment.at += part;
		segment.len -= part;
		if (segment.len)
			rest.segments[rest.count++] = segment;
	}
	return rest;
}

/* Relaxed ordering lets PCIe writes pass each other. Each is a line or more. */
bool copy(struct buffer to, struct buffer from, uint64_t len)
{
	const uint64_t half = len / 2 / CACHE_LINE * CACHE_LINE;

	if (!half || !to.segments->relaxed)
		return copy_in_order(to, from, len);
	if (!copy_in_order(skip(to, half), skip(from, half), len - half))
		return false;
	if (to.segments->adapter->is.relaxed_gap)
		usleep(to.segments->adapter->is.relaxed_gap);
	return copy_in_order(to, from, half);
}

/* Return: what is wrong with the access, or NULL. */
static const char *resolve(const struct object *queue, uint32_t key,
			   bool remote, uint64_t address, uint64_t len,
			   unsigned int access, struct segment *segment)
{
	const struct region *region = queue->adapter->regions[hca_slot_of(key)];
	uint64_t offset;

	if (!region || key != (remote ? region->is.rkey : region->is.lkey))
		return "is not registered";
	if (region->is.pd != queue->pd)
		return "is of another protection domain";
	offset = address - region->is.iova;
	if (offset > region->is.len || len > region->is.len - offset)
		return "does not cover the buffer";
	if (access & ~region->is.access)
		return "lacks the access";
	*segment = (struct segment){
		.adapter = queue->adapter,
		.region = region->mapping ? NULL : region,
		.at = (uintptr_t)region->mapping + region->is.start + offset,
		.len = len,
		.relaxed = region->is.access & IBV_ACCESS_RELAXED_ORDERING,
	};
	return NULL;
}

bool local_buffer(const struct object *queue, const struct ibv_sge *sges,
		  int count, unsigned int access, struct buffer *buffer)
{
	*buffer = (struct buffer){ .count = count };
	for (int i = 0; i < count; i++) {
		const char *flaw =
			resolve(queue, sges[i].lkey, false, sges[i].addr,
				sges[i].length, access, &buffer->segments[i]);

		if (flaw) {
			breach(queue->adapter, "lkey %#x %s", sges[i].lkey,
			       flaw);
			return false;
		}
	}
	return true;
}

bool remote_buffer(const struct qp *target, uint32_t rkey, uint64_t address,
		   uint64_t len, unsigned int access, struct buffer *buffer)
{
	*buffer = (struct buffer){ .count = 1 };
	/* The key of an empty access is not looked at. */
	return target->attr.qp_access_flags & access &&
	       (!len || !resolve(&target->sends, rkey, true, address, len,
				 access, buffer->segments));
}

bool source_of(const struct qp *qp, const struct hca_send *send,
	       struct buffer *buffer)
{
	*buffer = plain(send->data, send->len);
	return send->wr.send_flags & IBV_SEND_INLINE ||
	       local_buffer(&qp->sends, send->sges, send->wr.num_sge, 0,
			    buffer);
}
