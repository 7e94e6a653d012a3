# hipdnn-manifest: engines=TRITON_ENGINE devices=hip,cuda rank=1
from hipdnn_providers.gpu.engine import TritonEngine

ENGINES = [TritonEngine]
