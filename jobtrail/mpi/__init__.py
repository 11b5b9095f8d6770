"""The servers through which the tasks of a step find each other and become one MPI world.

MPICH and its derivatives speak PMI-1 (`pmi`). Open MPI speaks PMIx: `pmix` is a node's side, and `pmix_hub` joins the
nodes. None knows how its bytes travel, and all need only the standard library.
"""
