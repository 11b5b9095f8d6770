"""Each rank prints its place in the world, as world.c does."""

import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
leader = world.Split_type(MPI.COMM_TYPE_SHARED).allreduce(world.rank, MPI.MIN)
# One write, or with PYTHONUNBUFFERED the ranks' lines could mix.
sys.stdout.write(f"rank {world.rank} of {world.size}, sum {world.allreduce(world.rank)}, leader {leader}\n")
