dnl SPDX-License-Identifier: BSD-3-Clause
dnl WEFT_CUDA: find cuda.h. The driver is taken up at run time, so nothing is
dnl linked. Sets have_cuda, cuda_note, CUDA_CFLAGS and HAVE_CUDA.
AC_DEFUN([WEFT_CUDA], [
AC_ARG_WITH([cuda], [AS_HELP_STRING([--with-cuda=DIR],
	[the CUDA Toolkit @<:@$CUDA_HOME, /usr/local/cuda or /usr@:>@])],
	[], [with_cuda=auto])
have_cuda=no
cuda_note="needs cuda.h of CUDA 11.7 or later; see --with-cuda=DIR"
AS_CASE([$with_cuda],
	[no], [cuda_dirs= cuda_note="left out"],
	[yes|auto], [cuda_dirs="$CUDA_HOME /usr/local/cuda /usr"],
	[cuda_dirs=$with_cuda])
AC_MSG_CHECKING([for cuda.h])
for cuda_dir in $cuda_dirs; do
	test -f "$cuda_dir/include/cuda.h" || continue
	AC_COMPILE_IFELSE([AC_LANG_SOURCE([[
#include "$cuda_dir/include/cuda.h"
_Static_assert(CUDA_VERSION >= 11070, "too old");]])],
		[have_cuda=yes cuda_note=$cuda_dir; break])
done
AC_MSG_RESULT([$have_cuda])
AS_CASE([$have_cuda:$with_cuda],
	[yes:*], [AC_DEFINE([HAVE_CUDA], [1], [Build the CUDA back end.])
		  test "$cuda_dir" = /usr ||
			CUDA_CFLAGS="-isystem $cuda_dir/include"],
	[no:no|no:auto], [],
	[AC_MSG_ERROR([the GPU back end $cuda_note])])
AC_SUBST([CUDA_CFLAGS])
AM_CONDITIONAL([HAVE_CUDA], [test $have_cuda = yes])
])
