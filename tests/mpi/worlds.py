"""What programs/world.c prints."""


def one_world(*nodes_of_ranks):
    """A rank's leader is the first rank with which it shares memory."""
    size = len(nodes_of_ranks)
    return sorted(
        f"rank {rank} of {size}, sum {sum(range(size))}, leader {nodes_of_ranks.index(node)}"
        for rank, node in enumerate(nodes_of_ranks)
    )
