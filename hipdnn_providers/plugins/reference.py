# hipdnn-manifest: engines=REFERENCE_ENGINE devices=cpu,hip,cuda rank=100
from hipdnn_providers.reference import ReferenceEngine

ENGINES = [ReferenceEngine]
