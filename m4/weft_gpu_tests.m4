dnl SPDX-License-Identifier: BSD-3-Clause
dnl WEFT_GPU_TESTS: the GPU tests need a newer cuda.h than the library does.
AC_DEFUN([WEFT_GPU_TESTS], [
saved_CPPFLAGS=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $CUDA_CFLAGS"
AS_IF([test $have_cuda = yes],
	[AC_CHECK_DECL([CU_CTX_SYNC_MEMOPS], [have_gpu_tests=yes], [],
		[#include <cuda.h>])])
CPPFLAGS=$saved_CPPFLAGS
AM_CONDITIONAL([HAVE_GPU_TESTS], [test "$have_gpu_tests" = yes])
])
