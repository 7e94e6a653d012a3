"""REFERENCE_ENGINE: every operation in NumPy and float64, the oracle for the other engines."""

from hipdnn_providers.reference.engine import ReferenceEngine

__all__ = ["ReferenceEngine"]
