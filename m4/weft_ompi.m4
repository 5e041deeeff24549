dnl SPDX-License-Identifier: BSD-3-Clause
dnl WEFT_OMPI: find Open MPI through the wrappers on PATH.
dnl Sets have_mpi (enough for plain MPI programs) and have_pml (internal
dnl headers of a version that the components are written for).
AC_DEFUN([WEFT_OMPI], [
AC_ARG_WITH([ompi],
	[AS_HELP_STRING([--without-ompi], [leave out the Open MPI components])],
	[], [with_ompi=auto])
AC_ARG_VAR([MPICC], [Open MPI's compiler wrapper])
have_mpi=no
have_pml=no
ompi_note="left out"
AS_IF([test "$with_ompi" != no], [
	AC_PATH_PROGS([MPICC], [mpicc.openmpi mpicc])
	ompi_note="no mpicc from Open MPI on PATH"
	AS_IF([test -n "$MPICC" && "$MPICC" --showme:version >/dev/null 2>&1],
		[have_mpi=yes])
])
AS_IF([test $have_mpi = yes], [
	ompi_bin=`AS_DIRNAME(["$MPICC"])`
	AC_PATH_PROGS([MPIRUN], [mpirun.openmpi mpirun], [mpirun], [$ompi_bin])
	AC_PATH_PROG([OMPI_INFO], [ompi_info], [ompi_info], [$ompi_bin])
	for dir in `"$MPICC" --showme:incdirs`; do
		MPI_CFLAGS="$MPI_CFLAGS -isystem $dir"
	done
	MPI_LIBS=`"$MPICC" --showme:link`
	ompi_paths=`"$OMPI_INFO" --path all --parsable`
	OMPI_COMPONENTS=`echo "$ompi_paths" |
		sed -n 's/^path:pkglibdir://p' | sed 1q`
	OMPI_SYSCONFDIR=`echo "$ompi_paths" | sed -n 's/^path:sysconfdir://p'`
	ompi_version=`"$MPICC" --showme:version 2>&1 |
		sed -n 's/.*Open MPI \([[^ ]]*\).*/\1/p'`

	saved_CPPFLAGS=$CPPFLAGS
	CPPFLAGS="$CPPFLAGS $MPI_CFLAGS"
	AC_CHECK_HEADER([mpi.h], [], [have_mpi=no], [ ])
	AS_CASE([$ompi_version],
		[4.1.*], [AC_CHECK_HEADER([ompi/mca/pml/pml.h],
			[have_pml=yes ompi_note=$ompi_version],
			[ompi_note="$ompi_version lacks its internal headers"],
			[[#include "ompi_config.h"]])],
		[ompi_note="found $ompi_version, and need 4.1"])
	dnl Its inline free lists use a 16-byte compare-and-swap on x86.
	AS_CASE([$host_cpu], [x86_64], [MPI_CFLAGS="$MPI_CFLAGS -mcx16"])
	CPPFLAGS=$saved_CPPFLAGS
])
AS_IF([test "$with_ompi$have_pml" = yesno],
	[AC_MSG_ERROR([cannot build for Open MPI: $ompi_note])])
AC_SUBST([MPI_CFLAGS])
AC_SUBST([MPI_LIBS])
AC_SUBST([OMPI_COMPONENTS])
AC_SUBST([OMPI_SYSCONFDIR])
AM_CONDITIONAL([HAVE_MPI], [test $have_mpi = yes])
AM_CONDITIONAL([HAVE_PML], [test $have_pml = yes])
])
