// SPDX-License-Identifier: BSD-3-Clause
/* Public structs that carry their size. */
#include "core/sized.h"

#include <errno.h>
#include <string.h>

#include "core/log.h"

/* No struct will grow past this, so more means an uninitialised field. */
enum {
	LARGEST = 4096
};

static int size_of(const void *theirs, size_t *size)
{
	if (!theirs)
		return weft_fail(-EINVAL, "a struct argument is NULL");
	memcpy(size, theirs, sizeof(*size));
	if (*size <= sizeof(*size) || *size > LARGEST)
		return weft_fail(-EINVAL,
				 "a struct's size field is %zu; set it to the "
				 "sizeof of that struct",
				 *size);
	return 0;
}

int weft_sized_read(void *to, size_t size, const void *from)
{
	const char *byte = from;
	size_t theirs;
	const int err = size_of(from, &theirs);

	if (err)
		return err;
	for (size_t i = size; i < theirs; i++)
		if (byte[i])
			return weft_fail(-E2BIG,
					 "the program sets a field that weft "
					 "%s lacks; run it with a newer weft",
					 PACKAGE_VERSION);
	memset(to, 0, size);
	memcpy(to, from, weft_min(size, theirs));
	return 0;
}

int weft_sized_write(void *to, const void *from, size_t size)
{
	const size_t skip = sizeof(size_t);
	size_t theirs;
	const int err = size_of(to, &theirs);

	if (err)
		return err;
	memset((char *)to + skip, 0, theirs - skip);
	memcpy((char *)to + skip, (const char *)from + skip,
	       weft_min(size, theirs) - skip);
	return 0;
}
