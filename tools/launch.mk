# SPDX-License-Identifier: BSD-3-Clause
# What makes weft the default under plain mpirun and srun.

EXTRA_DIST += tools/modulefile.in

if HAVE_PML
noinst_DATA = modulefiles/weft
modulefiledir = $(datadir)/modulefiles
modulefile_DATA = installed/modulefiles/weft
CLEANFILES += modulefiles/weft installed/modulefiles/weft

modulefiles/weft: tools/modulefile.in Makefile
	$(make_weftrun) -e 's|@bindir[@]|$(abs_builddir)|' \
		-e 's|@libdir[@]|$(abs_builddir)/.libs|' \
		$(srcdir)/tools/modulefile.in >$@

installed/modulefiles/weft: tools/modulefile.in Makefile
	$(make_weftrun) -e 's|@bindir[@]|$(bindir)|' \
		-e 's|@libdir[@]|$(libdir)|' $(srcdir)/tools/modulefile.in >$@

if !HAVE_OMPI5
component_LTLIBRARIES += mca_schizo_weft.la
mca_schizo_weft_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
mca_schizo_weft_la_LIBADD = $(MPI_LIBS:-lmpi=) -lopen-rte -lopen-pal
mca_schizo_weft_la_LDFLAGS = -module -avoid-version -no-undefined \
	-export-symbols-regex '^mca_schizo_weft_component$$'
mca_schizo_weft_la_SOURCES = mpi/schizo/component.c
endif
endif
