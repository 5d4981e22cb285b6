import itertools
from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st

from untildone.diagram import END, START, Edge, Graph, agent_graph, to_mermaid, to_svg
from untildone.diagram.layout import lay_out

SVG = "{http://www.w3.org/2000/svg}"


def test_conditional_edges_are_dotted():
    graph = agent_graph()
    dotted = sum(edge.conditional for edge in graph.edges)
    paths = list(ElementTree.fromstring(to_svg(graph)).iter(f"{SVG}path"))
    assert to_mermaid(graph).count("-.->") == dotted == 4
    assert ["stroke-dasharray" in p.attrib for p in paths] == [e.conditional for e in graph.edges]


def test_label_stays_text():
    label = '"]<script>|&'
    graph = Graph((START, END), (Edge(START, END, True, label),))
    assert label in [text.text for text in ElementTree.fromstring(to_svg(graph)).iter(f"{SVG}text")]
    assert "<" not in to_mermaid(graph) and to_mermaid(graph).count("|") == 2


@given(st.lists(st.tuples(st.sampled_from("abcde"), st.sampled_from("abcde")), max_size=12))
def test_nothing_overlaps_in_any_graph(pairs):
    nodes = (START, *"abcde", END)
    edges = {Edge(*pair) for pair in [*pairs, *((START, n) for n in "abcde"), ("e", END)]}
    layout = lay_out(Graph(nodes, tuple(sorted(edges, key=repr))))
    spots = {spot for route in layout.routes.values() for spot in route}
    for one, other in itertools.combinations(spots, 2):
        assert one.row != other.row or abs(one.x - other.x) >= (one.width + other.width) / 2
