/* SPDX-License-Identifier: BSD-3-Clause */
/* What all parts of weft-info use. */
#ifndef TOOLS_INFO_UTIL_H
#define TOOLS_INFO_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define PRINTF(string, first) __attribute__((format(printf, string, first)))
#define SET_TEXT(array, ...) set_text(array, sizeof(array), __VA_ARGS__)

enum {
	EXIT_USAGE = 2,
	EXIT_WARNINGS = 3,
};

_Noreturn void die(const char *format, ...) PRINTF(1, 2);

/* Return: @memory, which was just allocated. Dies if it is NULL. */
void *must(void *memory);

/* As snprintf(): text that does not fit is cut off. */
void set_text(char *to, size_t size, const char *format, ...) PRINTF(3, 4);

/* Print @text, and indent every line but the first. */
void print_hanging(int indent, const char *text);

void sort_numbers(double *numbers, size_t count);

/* Return: a setting as the environment has it, or NULL. */
const char *setting_value(const char *name);

/* In seconds. */
double now(void);
int ms_until(double deadline);
bool readable_by(int fd, double deadline);

/* A fork() whose child does not outlive us. */
pid_t start_child(void);

/*
 * Wait for @child, and kill it at @deadline. Return: its wait status, or -1 if
 * it had to be killed.
 */
int end_child(pid_t child, double deadline);

#endif
