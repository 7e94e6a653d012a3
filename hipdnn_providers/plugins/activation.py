# hipdnn-manifest: engines=ACTIVATION_ENGINE devices=cpu,hip,cuda rank=3
from hipdnn_providers.activation import ActivationEngine

ENGINES = [ActivationEngine]
