# SPDX-License-Identifier: BSD-3-Clause
"""Inputs for the real programs, so small that messages decide their time."""

# The particles repel only when they touch, which leaves little to compute.
MELT = """\
units lj
lattice fcc 0.8
region cell block 0 3 0 3 0 3
create_box 1 cell
create_atoms 1 box
mass 1 1.0
velocity all create 1.5 20251 loop geom
pair_style lj/cut 1.122462
pair_modify shift yes
pair_coeff 1 1 1.0 1.0
neighbor 0.3 bin
neigh_modify every 1 delay 0 check yes
timestep 0.002
fix move all nve
thermo_style custom step atoms etotal
run 5000
"""

# Long-range forces add the transposes of 3-D FFTs to each step.
SALT = """\
units lj
atom_style charge
lattice fcc 0.35
region cell block 0 2 0 2 0 2
create_box 2 cell
create_atoms 1 box
lattice fcc 0.35 origin 0.5 0 0
create_atoms 2 box
mass * 1.0
set type 1 charge 0.5
set type 2 charge -0.5
velocity all create 1.5 20251 loop geom
pair_style lj/cut/coul/long 1.122462 1.8
pair_modify shift yes table 0
pair_coeff * * 1.0 1.0
kspace_style pppm 1e-2
kspace_modify mesh 8 8 8 order 3 gewald 1.3
neighbor 0.3 bin
neigh_modify every 1 delay 0 check yes
timestep 0.002
fix move all nve
thermo_style custom step atoms etotal
run 1000
"""

LU_SYSTEMS = 20  # the most that the program takes
LU_ORDER = 200
HPL_ORDER = 368  # it sets the sizes of the other parts too


def lu(ranks: int) -> str:
    """One column of ranks, so that each pivot takes a search among them."""
    orders = " ".join([str(LU_ORDER)] * LU_SYSTEMS)
    return f"""\
'weft-compare'
'MPI'
'unused'
6 stdout
{LU_SYSTEMS} systems
{orders}
{orders}
1 block size
2
1 count of right-hand sides
1
1 block size for those
1
1 grid
{ranks} rows
1 column
1.0 largest scaled residual
F no refinement
"""


def hpcc(ranks: int) -> str:
    """The program goes by line numbers, and ignores the words."""
    return f"""\
weft-compare
HPC Challenge
unused
8 results to a file
1 order
{HPL_ORDER}
1 block size
4
0 ranks by row
1 grid
{ranks} rows
1 column
16.0 largest scaled residual
1 panel factorisation
2 right-looking
1 end of recursion
4 columns
1 split
2 panels
1 recursive factorisation
1 Crout
1 broadcast
1 modified ring
1 look-ahead
1 panel
2 mixed swapping
64 its threshold
0 L transposed
0 U transposed
1 equilibrate
8 alignment
PTRANS
0 more orders
0
0 more block sizes
0
"""
