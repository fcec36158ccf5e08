"""CTR-GCN (Chen et al., 2021), and by its switches TE-STGCN and MA-STGCN (section 3.2 of the paper)."""

from torch import nn

from harness.config import Model
from harness.models.backbone import GraphNetwork, Place, sparing_the_seed
from harness.models.graph import GraphUnit
from harness.models.temporal import TemporalUnit
from harness.models.topology import MultiRangeAttention, StaticSpatialRelationEncoding


class CtrGcn(GraphNetwork):
    def units(self, place: Place, settings: Model) -> tuple[nn.Module, nn.Module]:
        graph = GraphUnit(place.inputs, place.outputs, place.layout, place.norm)
        temporal = TemporalUnit(place.outputs, place.stride, place.norm, place.gain)
        with sparing_the_seed():
            if settings.ssre:
                graph.ssre = StaticSpatialRelationEncoding(place.layout, len(graph.adjacency))
            if settings.mra:
                graph.mra = MultiRangeAttention(place.layout, place.inputs, graph.hidden)
        return graph, temporal
