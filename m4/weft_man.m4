dnl SPDX-License-Identifier: BSD-3-Clause
dnl WEFT_MAN: the manual pages need lowdown, unless a tarball brought them.
dnl Sets have_man, man_note, LOWDOWN, HAVE_LOWDOWN and HAVE_MAN.
AC_DEFUN([WEFT_MAN], [
AC_ARG_VAR([LOWDOWN], [the converter that makes the manual pages])
AC_CHECK_PROGS([LOWDOWN], [lowdown], [no])
have_man=yes
AS_IF([test "$LOWDOWN" = no && test ! -f "$srcdir/man/weft.3"],
	[have_man=no man_note="need lowdown, or a release tarball"])
AM_CONDITIONAL([HAVE_LOWDOWN], [test "$LOWDOWN" != no])
AM_CONDITIONAL([HAVE_MAN], [test $have_man = yes])
])
