dnl SPDX-License-Identifier: BSD-3-Clause
dnl WEFT_SPEED_FLAG(flags): add them to SPEED_CFLAGS if a program links.
AC_DEFUN([WEFT_SPEED_FLAG], [
AC_MSG_CHECKING([whether $CC takes $1])
saved_CFLAGS=$CFLAGS
CFLAGS="$CFLAGS -Werror $1"
AC_LINK_IFELSE([AC_LANG_SOURCE([[int main(void) { return 0; }]])],
	[AC_MSG_RESULT([yes])
	 SPEED_CFLAGS="$SPEED_CFLAGS $1"],
	[AC_MSG_RESULT([no])])
CFLAGS=$saved_CFLAGS
AC_SUBST([SPEED_CFLAGS])
])
