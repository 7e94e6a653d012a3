# hipdnn-manifest: engines=LLVM_ENGINE devices=cpu rank=2
from hipdnn_providers.cpu.engine import LlvmEngine

ENGINES = [LlvmEngine]
