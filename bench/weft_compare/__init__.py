# SPDX-License-Identifier: BSD-3-Clause
"""weft-compare: weft against Open MPI's other transports."""
