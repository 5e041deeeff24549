/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the CUDA double offers beside the driver's own calls, to tests and to
 * the other doubles. Nobody links to it, so these are looked up by name.
 */
#ifndef TESTS_DOUBLES_CUDA_DOUBLE_H
#define TESTS_DOUBLES_CUDA_DOUBLE_H

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stddef.h>
#include <string.h>

/*
 * What weft has done: its calls to the function @name; or "calls", to any;
 * "objects" that it holds now; "imports" among them; "stale" uses of a stream
 * or event whose context is gone; "bytes" that it had copied.
 */
long cuda_double_count(const char *name);

/* Treat every later call as weft's, to test the double itself. */
void cuda_double_suspect_all(void);

/*
 * Pin device memory, as a NIC's driver does.
 *
 * Return: a descriptor like a dmabuf of the double's, or -ENOENT for host
 * memory, or -EFAULT for memory that no NIC can reach.
 *
 * Such a descriptor can be mapped. Its file position is that of the first
 * page, and the memory is not free until it is closed and unmapped.
 */
int cuda_double_pin(const void *address, size_t len);

/*
 * Return: where the CPU can reach the byte at @address, and its device in
 * *@ordinal; or NULL for memory that the CPU may touch anyway.
 */
void *device_double_alias(const void *address, int *ordinal);

static inline int is_cuda(struct dl_phdr_info *object, size_t size,
			  void *unused)
{
	(void)size, (void)unused;
	return strstr(object->dlpi_name, "/libcuda.so") != NULL;
}

/* Return: NULL unless the process has loaded the double. */
static inline void *cuda_double_symbol(const char *name)
{
	/* A dlopen() that fails searches the disk, and keeps its message. */
	void *library =
		dl_iterate_phdr(is_cuda, NULL)
			? dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD)
			: NULL;
	void *symbol = library ? dlsym(library, name) : NULL;

	if (library)
		dlclose(library);
	return symbol;
}

#define CUDA_DOUBLE(function) \
	((__typeof__(&(function)))cuda_double_symbol(#function))

/* cuda_double_pin(), in a process that may not have the double. */
static inline int pin_if_on_gpu(const void *address, size_t len)
{
	__typeof__(cuda_double_pin) *pin = CUDA_DOUBLE(cuda_double_pin);

	return pin ? pin(address, len) : -ENOENT;
}

#endif
