"""Each rank prints its place in the world, as world.c does."""

from mpi4py import MPI

world = MPI.COMM_WORLD
leader = world.Split_type(MPI.COMM_TYPE_SHARED).allreduce(world.rank, MPI.MIN)
print(f"rank {world.rank} of {world.size}, sum {world.allreduce(world.rank)}, leader {leader}")
