/* SPDX-License-Identifier: BSD-3-Clause */
/* GCC's macros for a sanitized build, which Clang lacks. */
#ifndef TESTS_SANITIZER_H
#define TESTS_SANITIZER_H

#ifdef __has_feature
#if __has_feature(address_sanitizer) && !defined(__SANITIZE_ADDRESS__)
#define __SANITIZE_ADDRESS__
#endif
#if __has_feature(thread_sanitizer) && !defined(__SANITIZE_THREAD__)
#define __SANITIZE_THREAD__
#endif
#endif

#endif
