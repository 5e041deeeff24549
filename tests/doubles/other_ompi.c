// SPDX-License-Identifier: BSD-3-Clause
/*
 * Preloaded, it makes Open MPI look like another installation: one of release
 * OTHER_OMPI_VERSION, or else one that was configured with larger requests.
 */
#include "ompi_config.h"

#include <stdio.h>

#include "ompi/request/request.h"

int PMPI_Get_library_version(char *version, int *len)
{
	const char *other = getenv("OTHER_OMPI_VERSION");

	*len = other ? sprintf(version, "Open MPI v%.20s, package: x", other)
		     : sprintf(version, "Open MPI v%d.%d.%d",
			       OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
			       OMPI_RELEASE_VERSION);
	return MPI_SUCCESS;
}

__attribute__((constructor)) static void grow_requests(void)
{
	if (!getenv("OTHER_OMPI_VERSION"))
		ompi_request_t_class.cls_sizeof += 16;
}
