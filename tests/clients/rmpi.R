# SPDX-License-Identifier: BSD-3-Clause
# Rmpi spawns its workers with no settings of its own.
library(Rmpi)
mpi.spawn.Rslaves(nslaves = 2, needlog = FALSE, quiet = TRUE)

pids <- unlist(mpi.remote.exec(Sys.getpid()))
stopifnot(length(setdiff(pids, Sys.getpid())) == 2)

sums <- mpi.parSapply(1:8, function(n) sum(as.numeric(seq_len(n * 1000))))
stopifnot(identical(sums, (1:8 * 1000) * (1:8 * 1000 + 1) / 2))

long <- list(runif(300001), runif(70001))
stopifnot(identical(mpi.apply(long, rev), lapply(long, rev)))

invisible(mpi.close.Rslaves(dellog = FALSE))
cat("all results are right\n")
mpi.quit()
