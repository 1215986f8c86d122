from benchmarks.graph import build_graph
from benchmarks.mesh.handlers import charge, review
from recibo import delegate, perform

graph = build_graph(lambda order: delegate(review, order), lambda order: perform(charge, order))
