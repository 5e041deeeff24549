// SPDX-License-Identifier: BSD-3-Clause
/* Fuzzes the address decoder, with the input as it is and as sections. */
#include "tests/fuzz/fuzz.h"

enum {
	LENGTH_AT = 6,
	CHECKSUM_AT = 8,
	CHECKED_AT = 16
};

static void decode(const uint8_t *data, size_t size)
{
	struct weft_address address, again;
	uint8_t bytes[WEFT_ADDRESS_ROOM];
	const int err = weft_address_decode((struct weft_bytes){ data, size },
					    &address);

	if (err) {
		check(err == -EINVAL || err == -EPROTONOSUPPORT);
		return;
	}
	check(memchr(address.name, 0, sizeof(address.name)));
	for (const char *c = address.name; *c; c++)
		check(*c >= ' ' && *c <= '~');

	/* Whatever is accepted, the encoder can say as well. */
	check(!weft_address_decode(
		(struct weft_bytes){ bytes,
				     weft_address_encode(&address, bytes) },
		&again));
	check(again.id == address.id && !strcmp(again.name, address.name));
	for (int i = 0; i < WEFT_NPATHS; i++) {
		const struct weft_bytes section = address.paths[i];

		check(again.paths[i].len == section.len);
		if (!section.len)
			continue;
		check(lies_within(section, data, size));
		check(!memcmp(again.paths[i].data, section.data, section.len));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint8_t header[WEFT_ADDRESS_ROOM];
	const size_t start =
		weft_address_encode(&(struct weft_address){ 0 }, header);
	const size_t len = start + size;
	uint8_t *sealed = malloc(len);
	uint64_t checksum;

	check(sealed);
	decode(data, size);
	memcpy(sealed, header, start);
	memcpy(sealed + start, data, size);
	checksum = weft_hash(sealed + CHECKED_AT, len - CHECKED_AT);
	memcpy(sealed + LENGTH_AT, &len, sizeof(uint16_t));
	memcpy(sealed + CHECKSUM_AT, &checksum, sizeof(checksum));
	decode(sealed, len);
	free(sealed);
	return 0;
}
