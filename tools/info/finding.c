// SPDX-License-Identifier: BSD-3-Clause
/* Lists of findings, and packing them to send to another node. */
#include "tools/info/finding.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

/* Followed by the strings, each with its NUL. */
struct packed {
	uint64_t grade;
	uint32_t node;
	uint32_t peer;
	struct speed speed;
};

#define STRINGS_OF(f)                                                \
	{                                                            \
		&(f)->check, &(f)->path, &(f)->remedy, &(f)->message \
	}

void findings_add(struct findings *list, struct finding finding,
		  const char *format, ...)
{
	const char **const strings[] = STRINGS_OF(&finding);
	char message[2048];
	va_list args;
	size_t len;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	len = strlen(message);
	if (len && message[len - 1] == '\n')
		message[len - 1] = '\0';
	finding.message = message;
	for (size_t i = 0; i < COUNT(strings); i++)
		*strings[i] = must(strdup(*strings[i] ? *strings[i] : ""));
	if (list->count == list->capacity) {
		list->capacity = 2 * list->capacity + 16;
		list->all = must(reallocarray(list->all, list->capacity,
					      sizeof(finding)));
	}
	list->all[list->count++] = finding;
}

size_t findings_count(const struct findings *list, enum grade grade)
{
	size_t count = 0;

	for (size_t i = 0; i < list->count; i++)
		count += list->all[i].grade == grade;
	return count;
}

void findings_free(struct findings *list)
{
	for (size_t i = 0; i < list->count; i++) {
		const char **const strings[] = STRINGS_OF(&list->all[i]);

		for (size_t j = 0; j < COUNT(strings); j++)
			free((char *)*strings[j]);
	}
	free(list->all);
	*list = (struct findings){ 0 };
}

char *findings_pack(const struct findings *list, size_t *len)
{
	char *bytes = NULL;
	FILE *out = must(open_memstream(&bytes, len));

	for (size_t i = 0; i < list->count; i++) {
		const struct finding *finding = &list->all[i];
		const char *const *const strings[] = STRINGS_OF(finding);
		const struct packed head = { finding->grade, finding->node,
					     finding->peer, finding->speed };

		fwrite(&head, sizeof(head), 1, out);
		for (size_t j = 0; j < COUNT(strings); j++)
			fwrite(*strings[j], strlen(*strings[j]) + 1, 1, out);
	}
	return must(fclose(out) ? NULL : bytes);
}

bool findings_unpack(struct findings *list, const char *bytes, size_t len)
{
	for (size_t at = 0; at < len;) {
		struct finding finding = { 0 };
		const char **const strings[] = STRINGS_OF(&finding);
		struct packed head;

		if (len - at < sizeof(head))
			return false;
		memcpy(&head, bytes + at, sizeof(head));
		at += sizeof(head);
		for (size_t i = 0; i < COUNT(strings); i++) {
			if (!memchr(bytes + at, '\0', len - at))
				return false;
			*strings[i] = bytes + at;
			at += strlen(bytes + at) + 1;
		}
		if (head.grade > FAILURE)
			return false;
		finding.grade = (enum grade)head.grade;
		finding.node = head.node;
		finding.peer = head.peer;
		finding.speed = head.speed;
		findings_add(list, finding, "%s", finding.message);
	}
	return true;
}
