"""The backend of `torch.compile(model, backend="hipdnn")`. Importing this imports PyTorch."""

from hipdnn_frontend.pytorch.compiler import backend
from hipdnn_frontend.pytorch.report import Leftover, LeftoverError, Report

__all__ = ["Leftover", "LeftoverError", "Report", "backend"]
