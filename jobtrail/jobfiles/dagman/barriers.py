"""From the links of a DAG to numbered barriers, of which no step has many."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain

from jobtrail.events.dags import StepRow
from jobtrail.jobfiles.dagman.model import Graph, Link

_MOST_OF_A_STEP = 2000


def step_rows(graph: Graph) -> list[StepRow]:
    """One for each node."""
    links = _merged(graph.links)
    if len(links) < len(graph.links):  # every pair of two layers, written on a line of its own, takes two rounds
        links = _merged(links)
    links = _relieved(links, side=0)
    links = _relieved(links, side=1)
    after: list[list[int]] = [[] for _ in graph.nodes]
    before: list[list[int]] = [[] for _ in graph.nodes]
    for barrier, (parents, children) in enumerate(links):
        for parent in set(parents):
            before[parent].append(barrier)
        for child in set(children):
            after[child].append(barrier)
    return list(map(StepRow, (node.name for node in graph.nodes), map(tuple, after), map(tuple, before)))


def _merged(links: list[Link]) -> list[Link]:
    """Each link joins those with the same parents, or those with the same children if they are more."""
    with_parents, with_children = Counter(link.parents for link in links), Counter(link.children for link in links)
    alone: list[Link] = []
    children_of: dict[tuple[int, ...], list[int]] = defaultdict(list)
    parents_of: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for link in links:
        parents, children = link
        if with_children[children] > with_parents[parents]:
            parents_of[children] += parents
        elif with_parents[parents] > 1:
            children_of[parents] += children
        else:
            alone.append(link)
    return [
        *alone,
        *(Link(parents, _distinct(children)) for parents, children in children_of.items()),
        *(Link(_distinct(parents), children) for children, parents in parents_of.items()),
    ]


def _relieved(links: list[Link], side: int) -> list[Link]:
    """Takes the nodes that are on this side of too many links out of them, into one link with all their partners."""
    counts = Counter(chain.from_iterable(link[side] for link in links))
    crowded: dict[int, list[int]] = {node: [] for node, count in counts.items() if count > _MOST_OF_A_STEP}
    if not crowded:
        return links
    pairs = []
    for at, link in enumerate(links):
        for node in crowded.keys() & link[side]:
            crowded[node].append(at)
        pairs.append((tuple(node for node in link[side] if node not in crowded), link[1 - side]))
    alike: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for node, its_links in crowded.items():
        alike[tuple(its_links)].append(node)
    for shared, nodes in alike.items():
        pairs.append((tuple(nodes), _distinct(partner for at in shared for partner in links[at][1 - side])))
    return [Link(partners, own) if side else Link(own, partners) for own, partners in pairs if own]


def _distinct(nodes: Iterable[int]) -> tuple[int, ...]:
    return tuple(sorted(set(nodes)))
