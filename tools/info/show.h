/* SPDX-License-Identifier: BSD-3-Clause */
/* weft-info without --check. Each returns the exit status. */
#ifndef TOOLS_INFO_SHOW_H
#define TOOLS_INFO_SHOW_H

#include "tools/info/util.h"

int show_text(bool settings_only);
int show_json(bool settings_only);
int show_process(pid_t pid);

#endif
