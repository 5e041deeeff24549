dnl SPDX-License-Identifier: BSD-3-Clause
dnl WEFT_OPTIONAL(name, NAME, module, Debian package): an optional library.
dnl Sets have_name, name_note, NAME_CFLAGS, NAME_LIBS and HAVE_NAME.
AC_DEFUN([WEFT_OPTIONAL], [
AC_ARG_WITH([$1], [AS_HELP_STRING([--without-$1], [leave out $1 support])],
	[], [with_$1=auto])
have_$1=no
$1_note="left out"
AS_IF([test "$with_$1" != no], [
	PKG_CHECK_MODULES([$2], [$3],
		[have_$1=yes $1_note=`$PKG_CONFIG --modversion "$3" 2>/dev/null | sed 1q`],
		[$1_note="needs $3, as in $4"])
])
AS_IF([test "$with_$1$have_$1" = yesno],
	[AC_MSG_ERROR([$1 support $$1_note])])
AS_IF([test $have_$1 = yes],
	[AC_DEFINE([HAVE_$2], [1], [Build with $1.])])
AM_CONDITIONAL([HAVE_$2], [test $have_$1 = yes])
])
