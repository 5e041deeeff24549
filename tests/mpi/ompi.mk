# Tests of what differs between installations of Open MPI.

if HAVE_PML
check_LTLIBRARIES += tests/doubles/other_ompi.la
tests_doubles_other_ompi_la_LDFLAGS = -module -avoid-version -rpath $(libdir)
tests_doubles_other_ompi_la_LIBADD = $(MPI_LIBS)
endif
