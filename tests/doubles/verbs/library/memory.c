// SPDX-License-Identifier: BSD-3-Clause
/*
 * Protection domains and registration. Pages are pinned as fixed buffers of an
 * io_uring that the fabric shares, so a key keeps the pages that it was made
 * for, whatever is mapped at their address later.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "library.h"
#include "tests/doubles/cuda/double.h"

#define REMOTE_CHANGE (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

static atomic_bool ever_registered, hiding;
static struct weft_list hidden_regions = { &hidden_regions, &hidden_regions };

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct pd *pd = allocate(sizeof(*pd));

	pd->ibv.context = context;
	adopt(CONTEXT(context), &pd->object, "a protection domain", pd);
	return &pd->ibv;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	disown(OBJECT(pd, pd));
	return 0;
}

/* A recent kernel copies pinned pages at a fork, io_uring's as a NIC's. */
enum ibv_fork_status ibv_is_fork_initialized(void)
{
	if (!getenv("HCA_OLD_KERNEL"))
		return IBV_FORK_UNNEEDED;
	return hiding ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;
}

int ibv_fork_init(void)
{
	if (ibv_is_fork_initialized() != IBV_FORK_DISABLED)
		return 0;
	if (ever_registered)
		return EINVAL;
	hiding = true;
	return 0;
}

static int advise_pages(char *start, size_t len, int advice)
{
	const size_t skip = (uintptr_t)start % getpagesize();

	return madvise(start - skip, skip + len, advice);
}

/* Keep whole pages from children for as long as any region covers them. */
static void hide(struct mr *mr, bool hidden)
{
	lock();
	if (hidden) {
		weft_list_append(&hidden_regions, &mr->hidden);
	} else {
		weft_list_remove(&mr->hidden);
		advise_pages(mr->ibv.addr, mr->ibv.length, MADV_DOFORK);
	}
	weft_list_for_each(node, &hidden_regions) {
		const struct mr *each = weft_container(node, struct mr, hidden);

		advise_pages(each->ibv.addr, each->ibv.length, MADV_DONTFORK);
	}
	unlock();
}

/* Root of a user namespace is not exempt from the limit on locked memory. */
static bool is_real_root(void)
{
	/* PROC_USER_INIT_INO, which is the same on every Linux. */
	const ino_t first_namespace = 0xeffffffd;
	struct stat status;

	return !geteuid() && (stat("/proc/self/ns/user", &status) ||
			      status.st_ino == first_namespace);
}

/* For anyone but root, the kernel would count all of a user's pins as one. */
bool open_pins(struct context *context, struct io_uring_params *params)
{
	struct io_uring_rsrc_register table = {
		.nr = HCA_PIN_SLOTS,
		.flags = IORING_RSRC_REGISTER_SPARSE,
	};

	if (!is_real_root())
		return true;
	context->pins = (int)syscall(SYS_io_uring_setup, 1, params);
	if (context->pins < 0 && errno == EMFILE)
		return false;
	REQUIRE(context->pins >= 0 &&
			!syscall(SYS_io_uring_register, context->pins,
				 IORING_REGISTER_BUFFERS2, &table,
				 sizeof(table)),
		"cannot use io_uring: %m");
	return true;
}

/* Without pinning, fail where it would. Return: 0 or an errno. */
static int touch(char *start, size_t len, bool writing)
{
	const int advice = writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

	return advise_pages(start, len, advice) ? EFAULT : 0;
}

/* Return: 0 or an errno. A null @start unpins. */
static int set_pins(const struct mr *mr, char *start, size_t len)
{
	for (uint32_t i = 0; i < mr->slots; i++) {
		const size_t done = i * HCA_SLOT_BYTES;
		struct iovec part = { 0 };
		struct io_uring_rsrc_update2 update = {
			.offset = mr->slot + i,
			.data = (uintptr_t)&part,
			.nr = 1,
		};

		if (start)
			part = (struct iovec){ start + done,
					       weft_min(len - done,
							HCA_SLOT_BYTES) };
		if (syscall(SYS_io_uring_register, mr->object.context->pins,
			    IORING_REGISTER_BUFFERS_UPDATE, &update,
			    sizeof(update)) < 0)
			return errno;
	}
	return 0;
}

static bool take_slots(struct context *context, struct mr *mr, uint32_t count)
{
	uint32_t run = 0, end = 0;

	lock();
	while (run < count && end < context->is->max_mr)
		run = context->slot_used[end++] ? 0 : run + 1;
	if (run == count) {
		mr->slot = end - count;
		mr->slots = count;
		memset(context->slot_used + mr->slot, true, count);
	}
	unlock();
	return mr->slots;
}

static void free_mr(struct mr *mr)
{
	if (mr->hidden.next)
		hide(mr, false);
	if (mr->object.context->pins >= 0)
		set_pins(mr, NULL, 0);
	lock();
	memset(mr->object.context->slot_used + mr->slot, false, mr->slots);
	unlock();
	OBJECT(pd, mr->ibv.pd)->users--;
	disown(&mr->object);
}

static struct mr *new_mr(struct ibv_pd *pd, size_t len, size_t pinned,
			 unsigned int access)
{
	struct context *context = CONTEXT(pd->context);
	struct mr *mr;

	if (access & (IBV_ACCESS_ON_DEMAND | IBV_ACCESS_ZERO_BASED))
		return refuse(EOPNOTSUPP);
	REQUIRE(!(access & REMOTE_CHANGE) || access & IBV_ACCESS_LOCAL_WRITE,
		"remote write or atomic access lacks LOCAL_WRITE");
	if (!len)
		return refuse(EINVAL);
	mr = allocate(sizeof(*mr));
	mr->ibv = (struct ibv_mr){ .context = pd->context,
				   .pd = pd,
				   .length = len };
	OBJECT(pd, pd)->users++;
	adopt(context, &mr->object, "a memory region", mr);
	if (charge(context, &mr->object, pinned) &&
	    take_slots(context, mr, 1 + (len - 1) / HCA_SLOT_BYTES))
		return mr;
	free_mr(mr);
	return refuse(ENOMEM);
}

/* By default no key fits another use of the slot, another device or the other
 * end. */
static struct ibv_mr *publish(struct mr *mr, uint64_t iova, uint64_t start,
			      unsigned int access, int fd)
{
	static atomic_uint count;
	const uint32_t serial =
		(mr->object.context->is->reuse_keys ? 0 : ++count) +
		(uint32_t)getpid() * 4099;
	const uint32_t key =
		(1 + serial / 256 % 1023) << 20 | mr->slot << 8 | serial % 256;
	const struct hca_request request = {
		.command = HCA_REGISTER,
		.region = { .iova = iova,
			    .len = mr->ibv.length,
			    .start = start,
			    .pd = OBJECT(pd, mr->ibv.pd)->id,
			    .access = access,
			    .lkey = key,
			    .rkey = key | 1u << 31 },
	};
	const int err = -command(mr->object.context, &request, fd);

	if (err) {
		free_mr(mr);
		return refuse(err);
	}
	mr->ibv.lkey = request.region.lkey;
	mr->ibv.rkey = request.region.rkey;
	return &mr->ibv;
}

/* io_uring pins only for writing, so read-only pages are kept as a copy. */
static int copy_pages(const char *start, size_t len)
{
	const int fd = memfd_create("hca-read-only", MFD_CLOEXEC);

	for (ssize_t done; fd >= 0 && len; start += done, len -= done) {
		done = write(fd, start, len);
		if (done < 0) {
			close(fd);
			return -1;
		}
	}
	return fd;
}

/* @fd is the answer of cuda_double_pin(). */
static struct ibv_mr *register_peer_memory(struct ibv_pd *pd, void *start,
					   size_t len, uint64_t iova,
					   unsigned int access, int fd)
{
	const bool reached = fd >= 0 && CONTEXT(pd->context)->is->peermem;
	struct mr *mr = reached ? new_mr(pd, len, 0, access) : refuse(EFAULT);
	const uint64_t offset = (uintptr_t)start % getpagesize();
	struct ibv_mr *result = NULL;

	if (mr) {
		mr->ibv.addr = start;
		result = publish(mr, iova, lseek(fd, 0, SEEK_CUR) + offset,
				 access, fd);
	}
	if (fd >= 0)
		close(fd);
	return result;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t len,
				uint64_t iova, unsigned int access)
{
	int err, fd = pin_if_on_gpu(start, len);
	struct ibv_mr *result;
	struct mr *mr;

	if (fd != -ENOENT)
		return register_peer_memory(pd, start, len, iova, access, fd);
	mr = new_mr(pd, len, (uintptr_t)start % getpagesize() + len, access);
	if (!mr)
		return NULL;
	mr->ibv.addr = start;
	ever_registered = true;
	if (hiding)
		hide(mr, true);
	if (start && mr->object.context->pins >= 0)
		err = set_pins(mr, start, len);
	else
		err = touch(start, len, access & IBV_ACCESS_LOCAL_WRITE);
	if (!err)
		return publish(mr, iova, (uintptr_t)start, access, -1);
	REQUIRE(err == EFAULT,
		"io_uring cannot pin %zu bytes: %s; root needs CAP_IPC_LOCK",
		len, strerror(err));
	fd = access & IBV_ACCESS_LOCAL_WRITE ? -1 : copy_pages(start, len);
	if (fd < 0) {
		free_mr(mr);
		return refuse(EFAULT);
	}
	result = publish(mr, iova, 0, access, fd);
	close(fd);
	return result;
}

struct ibv_mr *(ibv_reg_mr_iova)(struct ibv_pd *pd, void *start, size_t len,
				 uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, start, len, iova, access);
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *start, size_t len,
			    int access)
{
	return ibv_reg_mr_iova2(pd, start, len, (uintptr_t)start, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t len,
				 uint64_t iova, int fd, int access)
{
	struct mr *mr;

	if (!CONTEXT(pd->context)->is->dmabuf)
		return refuse(EOPNOTSUPP);
	if (fcntl(fd, F_GETFD) < 0)
		return refuse(EBADF);
	REQUIRE((iova ^ offset) % getpagesize() == 0,
		"a dmabuf's iova and offset differ within the page");
	mr = new_mr(pd, len, 0, access);
	if (!mr)
		return NULL;
	mr->ibv.addr = (void *)(uintptr_t)offset;
	return publish(mr, iova, lseek(fd, 0, SEEK_CUR) + offset, access, fd);
}

int ibv_dereg_mr(struct ibv_mr *ibv)
{
	struct mr *mr = (struct mr *)ibv;

	command(mr->object.context,
		&(struct hca_request){ .command = HCA_DEREGISTER,
				       .id = mr->slot },
		-1);
	free_mr(mr);
	return 0;
}
