// SPDX-License-Identifier: BSD-3-Clause
/* Fuzzes the settings: the input is a whole entry, or one setting's value. */
#include "core/settings.h"

#include "tests/fuzz/fuzz.h"

static void apply(const char *entry)
{
	struct weft_settings settings = { .connect_timeout = 1,
					  .ack_timeout = 1 };
	int err;

	weft_set_reason("none");
	err = weft_settings_apply(&settings, entry);
	if (err) {
		check(err == -EINVAL || err == -ENOENT);
		check(strstr(weft_last_error(), "is not valid: use ") ||
		      strstr(weft_last_error(), "did you mean WEFT_"));
		return;
	}
	check(settings.paths < 1u << WEFT_NPATHS);
	check(settings.log <= WEFT_LOG_DEBUG);
	check(memchr(settings.device, 0, WEFT_SETTING_MAX));
	check(memchr(settings.ofi_provider, 0, WEFT_SETTING_MAX));
	check(settings.connect_timeout && settings.ack_timeout);
	check(settings.barred_paths < 1u << WEFT_NPATHS);
	/* Times are added to the clock, and limits are doubled. */
	check(settings.connect_timeout <= INT64_MAX ||
	      settings.connect_timeout == WEFT_NEVER);
	check((settings.watchdog | settings.unexpected_limit) <= INT64_MAX);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	struct weft_setting_info info = { .size = sizeof(info) };
	const bool named = !weft_setting_info(take_byte(&input) % 16, &info);
	char *entry;

	check(asprintf(&entry, "%s%s%.*s", named ? info.name : "",
		       named ? "=" : "", (int)input.left,
		       input.left ? (const char *)input.data : "") >= 0);
	apply(entry);
	free(entry);
	return 0;
}
