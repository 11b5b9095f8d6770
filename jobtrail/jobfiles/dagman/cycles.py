"""Finds a cycle among the nodes of a file, in linear time."""

from jobtrail.jobfiles.dagman.model import Graph
from jobtrail.jobfiles.htcondor.places import Place

_MOST_NAMED = 20


def check(graph: Graph, places: list[Place]) -> None:
    """Raises BadJobFile, at the last line of a cycle. There is a place for each link."""
    if not (stuck := _stuck_links(graph)):
        return
    # Each stuck link has a parent that a stuck link holds up, so going backwards must come round.
    held_up_by = {child: at for at in stuck for child in graph.links[at].children}
    path: dict[int, None] = {}
    node = next(iter(held_up_by))
    while node not in path:
        path[node] = None
        node = next(parent for parent in graph.links[held_up_by[node]].parents if parent in held_up_by)
    cycle = list(path)[list(path).index(node) :][::-1]
    start = cycle.index(min(cycle))
    names = [graph.nodes[index].name for index in cycle[start:] + cycle[:start]]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED:,} more"]
    place = places[max(held_up_by[index] for index in cycle)]
    raise place.error(f"these nodes wait for each other in a cycle: {' -> '.join([*names, names[0]])}")


def _stuck_links(graph: Graph) -> list[int]:
    """Those whose parents could never all end."""
    if all(max(parents) < min(children) for parents, children in graph.links):  # as most files are written
        return []
    links_from: list[list[int]] = [[] for _ in graph.nodes]
    links_ahead = [0] * len(graph.nodes)
    for at, (parents, children) in enumerate(graph.links):
        for parent in parents:
            links_from[parent].append(at)
        for child in children:
            links_ahead[child] += 1
    parents_left = [len(link.parents) for link in graph.links]
    free = [index for index, count in enumerate(links_ahead) if not count]
    for node in free:
        for at in links_from[node]:
            parents_left[at] -= 1
            if not parents_left[at]:
                for child in graph.links[at].children:
                    links_ahead[child] -= 1
                    if not links_ahead[child]:
                        free.append(child)
    return [at for at, count in enumerate(parents_left) if count]
