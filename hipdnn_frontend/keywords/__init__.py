"""cuDNN's keyword calls, which `Graph` has beside hipDNN's. They keep cuDNN's meanings."""

from hipdnn_frontend.keywords.attention import AttentionCalls
from hipdnn_frontend.keywords.instance_norms import InstanceNormCalls
from hipdnn_frontend.keywords.norms import NormCalls
from hipdnn_frontend.keywords.products import ProductCalls


class KeywordCalls(AttentionCalls, InstanceNormCalls, NormCalls, ProductCalls):
    pass
