// SPDX-License-Identifier: BSD-3-Clause
/* The GPU double: one piece of memory, mapped twice. */
#include "tests/doubles/gpu.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct fake_gpu *fake_of(struct weft_gpu *gpu)
{
	return weft_container(gpu, struct fake_gpu, gpu);
}

static bool is_inside(const struct fake_gpu *gpu, const void *address)
{
	return (uintptr_t)address - (uintptr_t)gpu->memory < FAKE_GPU_BYTES;
}

static char *reachable(const struct fake_gpu *gpu, const void *address)
{
	if (!is_inside(gpu, address))
		return (char *)address;
	return gpu->mirror + ((const char *)address - gpu->memory);
}

static bool owns(struct weft_gpu *gpu, const void *address)
{
	fake_of(gpu)->last_asked = address;
	return is_inside(fake_of(gpu), address);
}

static int start_copy(struct weft_gpu *base, const struct weft_gpu_copy *copy)
{
	struct fake_gpu *gpu = fake_of(base);

	/* The interface promises one end on each side. */
	if (is_inside(gpu, copy->to) == is_inside(gpu, copy->from))
		return -EINVAL;
	if (++gpu->started == gpu->refused_copy ||
	    gpu->in_flight == FAKE_GPU_COPIES)
		return -ENOSPC;
	gpu->copies[gpu->in_flight++] = (struct fake_gpu_copy){
		*copy, gpu->started == gpu->failed_copy ? -EIO : 0
	};
	return 0;
}

static struct weft_gpu_result finish_one(struct fake_gpu *gpu)
{
	struct fake_gpu_copy *slot =
		&gpu->copies[gpu->newest_first ? gpu->in_flight - 1 : 0];
	const struct weft_gpu_result result = { slot->copy.cookie,
						slot->status };

	if (!slot->status)
		memcpy(reachable(gpu, slot->copy.to),
		       reachable(gpu, slot->copy.from), slot->copy.len);
	gpu->allowed--;
	gpu->in_flight--;
	if (!gpu->newest_first)
		memmove(slot, slot + 1, gpu->in_flight * sizeof(*slot));
	return result;
}

static unsigned int poll_copies(struct weft_gpu *base,
				struct weft_gpu_result *results,
				unsigned int max)
{
	struct fake_gpu *gpu = fake_of(base);
	unsigned int count = 0;

	while (count < max && gpu->in_flight && gpu->allowed)
		results[count++] = finish_one(gpu);
	return count;
}

bool fake_gpu_open(struct fake_gpu *gpu)
{
	static const struct weft_gpu_ops ops = { owns, start_copy,
						 poll_copies };
	const int fd = memfd_create("fake-gpu", MFD_CLOEXEC);
	bool sized;

	if (fd < 0)
		return false;
	sized = !ftruncate(fd, FAKE_GPU_BYTES);
	memset(gpu, 0, sizeof(*gpu));
	gpu->gpu.ops = &ops;
	gpu->allowed = SIZE_MAX;
	gpu->memory = mmap(NULL, FAKE_GPU_BYTES, PROT_NONE, MAP_SHARED, fd, 0);
	gpu->mirror = mmap(NULL, FAKE_GPU_BYTES, PROT_READ | PROT_WRITE,
			   MAP_SHARED, fd, 0);
	close(fd);
	return sized && gpu->memory != MAP_FAILED && gpu->mirror != MAP_FAILED;
}

void fake_gpu_close(struct fake_gpu *gpu)
{
	munmap(gpu->memory, FAKE_GPU_BYTES);
	munmap(gpu->mirror, FAKE_GPU_BYTES);
}
