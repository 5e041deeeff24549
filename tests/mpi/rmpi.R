# SPDX-License-Identifier: BSD-3-Clause
# Rmpi spawns its workers with no settings of its own.
library(Rmpi)
mpi.spawn.Rslaves(nslaves = 2, needlog = FALSE, quiet = TRUE)
sums <- mpi.parSapply(1:8, function(n) sum(as.numeric(seq_len(n * 1000))))
stopifnot(sums == (1:8 * 1000) * (1:8 * 1000 + 1) / 2)
invisible(mpi.close.Rslaves(dellog = FALSE))
cat("all sums are right\n")
mpi.quit()
