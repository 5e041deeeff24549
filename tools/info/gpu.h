/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory on the first GPU. A failure leaves its reason in gpu_failure(). */
#ifndef TOOLS_INFO_GPU_H
#define TOOLS_INFO_GPU_H

#include "tools/info/util.h"

bool gpu_start(void);
void *gpu_alloc(size_t size);
bool gpu_copy(void *to, const void *from, size_t size);
const char *gpu_failure(void);

#endif
