/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory on the first GPU. A failure leaves its reason in device_failure(). */
#ifndef TOOLS_INFO_DEVICE_H
#define TOOLS_INFO_DEVICE_H

#include "tools/info/util.h"

bool device_start(void);
void *device_alloc(size_t size);
bool device_copy(void *to, const void *from, size_t size);
const char *device_failure(void);

#endif
